"""Work that depends on each post alone is kept in batches, so that added posts are all that is due."""

from collections.abc import Collection
from typing import Any

from riskfold.core import storage
from riskfold.store.folder import RECORD, ResultsFolder


def batch_settings(
    folder: ResultsFolder, settings: dict[str, Any], posts: Collection[str], size: int
) -> list[dict[str, Any]]:
    """Return the settings of kept jobs that cover these posts: stored batches first, then new ones.

    `posts` are digests of the posts' texts. Each job's record must hold its `settings`.
    """
    uncovered, batches = set(posts), []
    for path in sorted(folder.store.glob(f"[!.]*/{RECORD}")):
        stored = storage.read_record(path).get("settings", {})
        its_posts = stored.get("posts", [])
        if (
            uncovered.intersection(its_posts)
            and storage.digest(settings | {"posts": its_posts}) == path.parent.name
        ):
            batches.append(its_posts)
            uncovered.difference_update(its_posts)
    new_posts = sorted(uncovered)
    batches += [new_posts[start : start + size] for start in range(0, len(new_posts), size)]
    return [settings | {"posts": batch} for batch in batches]
