"""The role of each column of a file of labelled posts."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from riskfold.core.codebook import RESERVED_TASK_NAMES, ChoiceTask, Codebook, spelling_key
from riskfold.core.errors import Refusal
from riskfold.core.reading import MAJORITY, Reading
from riskfold.data.cells import MAX_QUOTED_CHARS
from riskfold.data.columns import quotable
from riskfold.data.guess.column import Column, as_list, columns_of
from riskfold.data.guess.tasks import (
    MIN_TICKS,
    NUMBER,
    TaskGuess,
    answers_alike,
    guess_labels,
    guess_spans,
    guess_ticks,
    holds_ticks,
)
from riskfold.data.sheets import Sheet, header_key, read_sheet
from riskfold.data.votes import chosen_rows

# Words in the names of columns.
POST_WORDS = {"post", "text", "selftext", "content", "body", "comment", "tweet", "message", "sentence"}
USER_WORDS = {"user", "username", "userid", "author", "writer", "subject", "participant", "patient"}
ID_WORDS = {"id", "rowid", "postid"}
# These describe a post or its annotation, and are no labels.
OTHER_WORDS = {
    *("annotator", "rater", "coder", "worker", "tokens", "options", "finished", "progress", "language"),
    *("subreddit", "forum", "date", "created", "updated", "time", "fold"),
}
PARTS = {
    "training": {"train", "training"},
    "validation": {"dev", "development", "eval", "val", "valid", "validation"},
    "test": {"test", "testing"},
}
# A shorter text is no post, if all are so short.
MIN_POST_CHARS = 8
# A column with fewer values holds no users.
MIN_GROUPS = 20
# The readers know a tool's export only beside a codebook. No file has this task.
STAND_IN = {
    "stand-in": ChoiceTask(kind="choice", prompt="{post}", labels={"stand-in 1": "", "stand-in 2": ""})
}


@dataclass
class FileGuess:
    """What a file's columns seem to be."""

    # For `post`, and for `user` and `row_id` if they are found: the column's name, and the reason.
    roles: dict[str, tuple[str, str]] = field(default_factory=dict)
    tasks: dict[str, TaskGuess] = field(default_factory=dict)
    # Names for the columns of a file that has none.
    header: list[str] = field(default_factory=list)
    # Whether some post has several annotators.
    has_votes: bool = False
    # The column of an official split, and its value for each of `PARTS` that it has.
    split_column: str | None = None
    parts: dict[str, str] = field(default_factory=dict)
    # Per column that is left out: the reason.
    unused: dict[str, str] = field(default_factory=dict)


def guess_file(path: Path) -> FileGuess:
    sheet, guess = _read(path, []), FileGuess()
    if _lacks_header(sheet):
        guess.header = [f"column{number}" for number in range(1, len(sheet.header) + 1)]
        sheet = _read(path, guess.header)
    # One row for each post, where annotators have a row each.
    posts = chosen_rows(sheet, None, wants_labels=False)
    guess.has_votes = len(posts.rows) < len(sheet.rows)
    columns = columns_of(posts)
    names = ", ".join(map(repr, quotable(sheet.header)))
    if not (post := _find_post(columns, guess)):
        raise Refusal(f"{path}: no column seems to hold posts. Its columns are {names}.")
    rest = [column for column in columns if column is not post]
    for find in (_find_title, _find_split, _find_user, _find_id, _find_group):
        taken = find(rest, guess)
        rest = [column for column in rest if column is not taken]
    whole = {column.name: column for column in (columns_of(sheet) if guess.has_votes else columns)}
    headers = set(map(header_key, sheet.header))
    _find_tasks([whole[column.name] for column in rest], whole[post.name], guess, headers)
    if not guess.tasks:
        raise Refusal(
            f"{path}: no column seems to hold labels or evidence. Its columns are {names}. "
            "Run `riskfold init` without --from, and write the codebook yourself."
        )
    return guess


def _read(path: Path, header: list[str]) -> Sheet:
    usual = {"post": POST_WORDS, "user": USER_WORDS, "row_id": {*ID_WORDS, "row_id"}, "label": {"label"}}
    wanted = {} if header else {role: sorted(names) for role, names in usual.items()}
    codebook = Codebook(tasks={**STAND_IN}, reading=Reading(header=header, annotator=MAJORITY))
    return read_sheet(path, wanted | {task: [task] for task in STAND_IN}, codebook)


def _lacks_header(sheet: Sheet) -> bool:
    """Whether the first row looks like the others: it has a sentence, and a value of its own column."""
    columns = columns_of(sheet)
    if any(header_key(column.name) in POST_WORDS for column in columns):
        return False
    longest = max(columns, key=lambda column: column.mean_length, default=None)
    if longest and len(longest.name) > MAX_QUOTED_CHARS:
        return True
    return any(spelling_key(column.name) in column.values for column in columns) or bool(
        longest and len(longest.name.split()) > 3 and not all(name[:1].isalpha() for name in sheet.header)
    )


def _best(columns: Iterable[Column], role: str, rank: Callable[[Column], tuple]) -> Column | None:
    """The readers take a column that has the role's own name, so that one comes first."""
    return max(
        columns, key=lambda column: (header_key(column.name) == header_key(role), *rank(column)), default=None
    )


def _find_post(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    def holds_text(column: Column) -> bool:
        lists = map(as_list, column.filled[:100])
        is_text = all(isinstance(cell, str) for cell in column.filled) and not any(
            not isinstance(item, str) for items in lists for item in items or []
        )
        is_named = column.words & POST_WORDS and not column.words & (ID_WORDS | USER_WORDS)
        is_varied = len(column.values) > len(column.cells) / 2 or bool(is_named)
        # A link or an id can be long too.
        has_words = any(" " in key or not key.isascii() for key in column.values)
        return is_text and is_varied and has_words and column.mean_length >= MIN_POST_CHARS

    texts = list(filter(holds_text, columns))
    quoted = {text for text in texts for other in texts if other is not text and guess_spans(other, text)}
    quoted |= {text for text in texts for other in columns if other not in texts and guess_spans(other, text)}
    post = _best(
        texts, "post", lambda text: (text in quoted, bool(text.words & POST_WORDS), text.mean_length)
    )
    if post:
        reason = "another column quotes it" if post in quoted else "it holds long texts"
        guess.roles["post"] = post.name, reason
    return post


def _find_title(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    """Reddit's, which is the start of the post."""
    title = next((column for column in columns if column.name == "title"), None)
    if not title or guess.roles["post"][0] not in ("selftext", "body"):
        return None
    guess.roles["post"] = f"title+{guess.roles['post'][0]}", "a title and its text"
    return title


def _find_split(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    for column in columns:
        parts = {part: value for part, names in PARTS.items() for value in column.values if value in names}
        if "training" in parts and len(parts) == len(column.values) > 1:
            guess.split_column, guess.parts = column.name, parts
            return column
    return None


def _is_name(column: Column) -> bool:
    """Whether its cells could be names or ids."""
    return bool(column.values) and column.mean_length <= MAX_QUOTED_CHARS


def _find_user(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    # `author_flair` and `user_age` are not the user.
    allowed = USER_WORDS | ID_WORDS | {"name", "anon", "screen", "hash"}
    named = [one for one in columns if one.words & USER_WORDS and one.words <= allowed and _is_name(one)]
    if user := _best(named, "user", lambda column: (len(column.values),)):
        guess.roles["user"] = user.name, f"by its name; {len(user.values)} users"
    return user


def _find_id(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    def fits(column: Column) -> bool:
        is_named = column.words & ID_WORDS or (guess.header and not any(" " in key for key in column.values))
        return bool(is_named) and column.name != "annotation_id" and column.is_unique and _is_name(column)

    if found := _best(filter(fits, columns), "row_id", lambda column: ()):
        guess.roles["row_id"] = found.name, "no two rows have the same"
    return found


def _find_group(columns: Sequence[Column], guess: FileGuess) -> Column | None:
    """With no user, an id that repeats, such as a thread's: its posts should stay in one fold too."""
    ids = [one for one in columns if one.words & ID_WORDS and not one.words & OTHER_WORDS and _is_name(one)]
    groups = [one for one in ids if max(MIN_GROUPS, len(one.cells) / 20) <= len(one.values) < len(one.filled)]
    if "user" in guess.roles or not groups:
        return None
    group = min(groups, key=lambda column: len(column.values))
    guess.roles["user"] = group.name, "an id that repeats, so its rows are kept in one fold"
    return group


def _find_tasks(columns: Sequence[Column], post: Column, guess: FileGuess, headers: set[str]) -> None:
    def add(task: TaskGuess) -> str:
        others = headers - {header_key(task.column or "")}
        name = _task_name(task, {*others, *map(header_key, [*RESERVED_TASK_NAMES, *guess.tasks])})
        guess.tasks[name] = task
        return name

    about = [
        one for one in columns if one.words & (OTHER_WORDS | ID_WORDS | USER_WORDS) or one.name[0] == "_"
    ]
    ticks = [column for column in columns if column not in about and holds_ticks(column)]
    if len(ticks) < MIN_TICKS:
        ticks = []
    choices: dict[str, Column] = {}
    for column in columns:
        if column in ticks:
            continue
        if column in about:
            guess.unused[column.name] = "by its name, it holds no labels"
        elif not (task := guess_spans(column, post) or guess_labels(column)):
            guess.unused[column.name] = "it holds neither a few labels that repeat, nor phrases of the post"
        elif task.kind != "choice" or len(task.labels) == 2:
            add(task)
        elif twin := next((name for name in choices if answers_alike(choices[name], column)), None):
            guess.unused[column.name] = f"it looks like another annotator's or a model's answers to {twin}"
        else:
            choices[add(task)] = column
    if ticks:
        add(guess_ticks(ticks))


def _task_name(task: TaskGuess, taken: set[str]) -> str:
    """After its column where that fits a name, and else after its kind. The readers look for it too."""
    name = "_".join(re.findall("[a-z0-9]+", (task.column or "").lower()))[:40]
    if not name or NUMBER.fullmatch(name) or re.fullmatch(r"column\d+", name):
        name = {"choice": "label", "checklist": "labels", "spans": "evidence"}[task.kind]
    options = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(option for option in options if header_key(option) not in taken)
