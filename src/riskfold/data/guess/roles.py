"""Guessing which columns hold the post, its id, its annotator and its writer."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from riskfold.data.columns import ANNOTATOR_WORDS
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.files.lists import listed_items
from riskfold.data.guess.column import RawColumn
from riskfold.data.guess.tasks import MAX_CHOICES, guess_spans

# Words in the names of columns.
POST_WORDS = {"post", "text", "selftext", "content", "body", "comment", "tweet", "message", "sentence"}
USER_WORDS = {"user", "username", "userid", "author", "writer", "screen", "screenname", "handle"}
PERSON_WORDS = {"subject", "participant", "patient", "client", "speaker", "account"}
ID_WORDS = {"id", "rowid", "postid", "hitid"}
# With any other word, as in `author_flair` or `user_age`, a column only describes a person.
NAME_WORDS = ID_WORDS | {"name", "anon", "hash", "str", "input", "assignment", "meta", "metadata"}
# These describe a post or its annotation.
NOT_LABELS = {
    *(*ID_WORDS, *USER_WORDS, *ANNOTATOR_WORDS, "speaker", "interlocutor", "subreddit", "forum", "url"),
    *("date", "created", "updated", "time", "timestamp", "fold", "language"),
    *("link", "turn", "order", "position", "index", "comments", "feedback", "notes"),
}
PARTS = {
    "training": {"train", "training"},
    "validation": {"dev", "development", "eval", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
# A shorter text is no post, if all are so short.
MIN_POST_CHARS = 8
# Many writers repeat a shorter text.
MIN_DISTINCTIVE_CHARS = 25
# A column with fewer users more likely names annotators.
MIN_USERS = 5


def likely_posts(columns: Sequence[RawColumn], answers: Sequence[RawColumn]) -> list[RawColumn]:
    """Return the texts that another column quotes, or else those named like a post. The longest is first."""
    texts = sorted(filter(_holds_text, columns), key=lambda column: -column.mean_length)
    others = [*answers, *(column for column in columns if column not in texts)]
    quoted = [
        text
        for place, text in enumerate(texts, start=1)
        if any(guess_spans(other, text) for other in [*texts[place:], *others])
    ]
    named = [text for text in quoted or texts if text.words & POST_WORDS]
    return [text for text in named if text.name.casefold() == "post"] or named or quoted or texts


def _holds_text(column: RawColumn) -> bool:
    sample = column.filled[:100]
    items = (item for cell in sample for item in listed_items(cell))
    is_text = all(isinstance(item, str) for item in [*sample, *items])
    is_varied = len(column.values) > len(column.cells) / 2 or bool(column.words & POST_WORDS)
    # A link or an id can be long too.
    has_words = any(" " in key or not key.isascii() for key in column.values)
    is_long = column.mean_length >= (MIN_POST_CHARS if is_varied else MIN_DISTINCTIVE_CHARS)
    return is_text and has_words and is_long and len(column.values) > 1


def is_named(column: RawColumn, words: set[str]) -> bool:
    """Return whether its name says that it names people of this kind."""
    return bool(column.words & words) and column.words <= words | NAME_WORDS and _holds_names(column)


def _holds_names(column: RawColumn) -> bool:
    is_text = not any(isinstance(cell, list) for cell in column.filled)
    return bool(column.values) and is_text and column.mean_length <= 2 * MAX_QUOTED_CHARS


def likely_annotators(columns: Sequence[RawColumn], post: RawColumn) -> list[RawColumn]:
    """Return the columns that tell the rows of one post apart, if a tenth of the rows repeat a post."""
    rows = [row for row, key in enumerate(post.keys) if len(key) >= MIN_DISTINCTIVE_CHARS]
    rows = rows or list(range(len(post.keys)))
    repeats = len(rows) - len({post.keys[row] for row in rows})
    found: list[RawColumn] = []
    for column in filter(_holds_names, columns if repeats else []):
        left = len(rows) - len({(post.keys[row], column.keys[row]) for row in rows})
        if is_named(column, ANNOTATOR_WORDS) and left < repeats:
            found.insert(0, column)
        elif repeats >= len(rows) / 10 and left <= repeats / 10 and not column.words & POST_WORDS:
            found.append(column)
    return found


def is_shared_by_votes(column: RawColumn, post: RawColumn, annotators: Sequence[str]) -> bool:
    """Return whether the annotators of a post have the same value, as they do for its writer."""
    pairs = list(zip(post.keys, column.keys, strict=True))
    return len(set(pairs)) < len(set(zip(pairs, annotators, strict=True)))


def find_id(
    columns: Sequence[RawColumn], post: RawColumn, annotators: Sequence[str] | None
) -> Sequence[RawColumn]:
    """Return the id-like columns with one row for each value; or with votes, one for each annotator."""
    # No user's name may end up in an id.
    ids = [column for column in columns if column.words & ID_WORDS or _is_unnamed_id(column)]
    ids = [column for column in ids if not column.words & (USER_WORDS | PERSON_WORDS)]
    ids = [column for column in ids if len(column.filled) == len(column.cells)]
    ids.sort(key=lambda column: column.name != "row_id")
    for parts in [*zip(ids), *(combinations(ids, 2) if annotators else [])]:
        keys = list(zip(*(part.keys for part in parts), strict=True))
        rows, count = set(zip(keys, annotators or keys, strict=True)), len(set(keys))
        has_one_text = len(set(zip(keys, post.keys, strict=True))) == count
        # An id for each row would keep a post's votes apart.
        if len(rows) == len(keys) and has_one_text and (not annotators or count < len(keys)):
            return parts
    return []


def _is_unnamed_id(column: RawColumn) -> bool:
    return bool(re.fullmatch(r"column\d+", column.name)) and not any(" " in key for key in column.values)


def likely_users(
    columns: Sequence[RawColumn], labels: Sequence[RawColumn], post: RawColumn
) -> Iterator[tuple[RawColumn, str, bool]]:
    """Yield each column that could group the posts, with its evidence, and whether that speaks for it."""
    for column in sorted(filter(_holds_names, columns), key=lambda column: len(column.values)):
        count, rows = len(column.values), len(column.filled)
        is_person, is_id = is_named(column, USER_WORDS | PERSON_WORDS), bool(column.words & ID_WORDS)
        if not is_person and (
            count == rows or column.recodes(post) or count <= (1 if is_id else MAX_CHOICES)
        ):
            continue
        numbers = [int(key) for key in column.keys if key.isdecimal() and len(key) < 10]
        doubt = ""
        if not is_person and sum(after == before + 1 for before, after in pairwise(numbers)) > rows / 2:
            doubt = "; it counts up from row to row, as a position does"
        elif any(column.recodes(label) for label in labels if label is not column):
            doubt = "; it only codes the labels"
        elif count < (2 if is_named(column, USER_WORDS) else MIN_USERS):
            doubt = "; these are too few for writers"
        yield column, f"{count} values in {rows} rows{doubt}", not doubt and (is_person or is_id)


def split_parts(column: RawColumn) -> dict[str, str]:
    """Return the column's value for each part of an official split, if it holds nothing else."""
    parts = {part: value for part, names in PARTS.items() for value in column.values if value in names}
    return parts if "training" in parts and len(parts) == len(column.values) > 1 else {}
