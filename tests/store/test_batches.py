"""The store keeps results that no fold owns, and a study whose posts grow reads each post once."""

import random
from collections import Counter

import pytest

from riskfold.core import storage
from riskfold.store import keeping
from riskfold.store.batches import batch_settings
from riskfold.store.folder import RECORD, ResultsFolder
from riskfold.store.job import Job
from riskfold.store.store import Store


@pytest.fixture
def folder(tmp_path):
    return ResultsFolder(tmp_path)


def jobs_of(folder, posts, reader="small"):
    return [
        Job(
            settings,
            folder.root / f"states/{number}" / RECORD,
            name=f"read/{number}",
            folder=folder,
            is_kept=True,
        )
        for number, settings in enumerate(batch_settings(folder, {"reader": reader}, posts, size=4))
    ]


def run(folder, posts, reader="small"):
    """Return the posts that had to be read."""
    jobs, store, read = jobs_of(folder, posts, reader), Store(folder), []
    for job, status in [(job, store.status(job)) for job in jobs]:
        if status.is_due:
            keeping.clear(job)
            storage.write_text(states := job.output.with_name("states.txt"), " ".join(job.settings["posts"]))
            job.write_record([states], settings=job.settings)
            keeping.keep(job.result)
            read += job.settings["posts"]
    for job in jobs:
        keeping.show(folder, job)
    shown = " ".join(job.output.with_name("states.txt").read_text() for job in jobs)
    assert set(shown.split()) >= set(posts)
    return read


def test_no_post_is_read_twice_as_posts_come_and_go(folder):
    rng, read, seen = random.Random(0), Counter(), set()
    for _ in range(12):
        posts = rng.sample([f"post{number}" for number in range(60)], 10)
        read.update(run(folder, posts))
        seen.update(posts)
    assert read == Counter(seen)


def test_other_settings_read_again_and_undoing_them_does_not(folder):
    posts = list("abcdef")
    assert [run(folder, posts, reader) for reader in ("small", "large", "small")] == [posts, posts, []]


def test_only_a_damaged_batch_is_read_again(folder):
    run(folder, posts := list("abcdef"))
    [job] = [job for job in jobs_of(folder, posts) if "f" in job.settings["posts"]]
    (job.result.kept.home / "states.txt").write_text("other")
    assert Store(folder).status(job).state == "damaged"
    assert run(folder, posts) == ["e", "f"]
