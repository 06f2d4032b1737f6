"""Reading rows as users: cells that list posts, the order of a user's posts, and labels that agree."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.timelines import IS_ORDERED, PLACE, is_last
from riskfold.data.cells.dates import read_dates
from riskfold.data.cells.offsets import stored_text
from riskfold.data.corpus.rows import Rows
from riskfold.data.faults import BadCell, DataFinding
from riskfold.data.files.lists import STRING, parse_list

# How a list of texts starts in JSON, Python, NumPy and R. A post such as "[deleted]" does not.
LIST_OF_TEXTS = re.compile(r"""(array\()?\[\s*u?['"]|c\("|\[\s*]$""")
STRINGS = re.compile(STRING, re.DOTALL)
# What closes a list that was cut off within a text, within an escape, or between two texts.
ENDINGS = ("']", '"]', "\\']", '\\"]', "]", '")')
# Numbers such as 31032021 and 03.2021, which do not sort by time.
YEAR_LAST = r"(\d{3,4}|\d{1,2}[.,])(19|20)\d\d"
# Only while posts are sorted: the id of each one's row in the file, and its place in that row's cell.
OF_ROW, IN_CELL = "id of its row", "place in cell"


def as_timelines(rows: Rows, codebook: Codebook, tasks: Collection[str], source: Path) -> Rows:
    """Return the rows with a `PLACE` for each post. Users must be numbered already.

    Their labels stay on any of their posts, until the posts are divided into their parts.
    """
    of_users = [task for task in tasks if task in codebook.user_tasks and task in rows.frame]
    refuse_if_any(
        f"{source}: a task with `unit: user` has one label for a user, but these differ"
        + " (a blank cell of a checklist means none)"
        * any(codebook.tasks[task].kind == "checklist" for task in of_users),
        [f"{task}: {rows.name_posts(ids)}" for task, ids in differing_labels(rows.frame, of_users)],
    )
    frame = rows.frame.assign(**{OF_ROW: rows.frame.index, IN_CELL: 0})
    if "order" in frame:
        frame = frame.assign(order=_read_order(rows, source), **{IS_ORDERED: True})
    rows = replace(rows, frame=frame)
    is_list = frame["post"].map(lambda post: bool(LIST_OF_TEXTS.match(post)))
    # With a row for each user, those who have one post may have it as plain text.
    if is_list.mean() > 0.5 or (is_list.any() and frame["user"].is_unique):
        if of_posts := [task for task in tasks if task not in codebook.user_tasks]:
            raise Refusal(
                f"{source}: its cells list several posts each, so it cannot give the task {of_posts[0]}, "
                "which is of single posts. Give each post a row."
            )
        rows = _with_listed_posts(rows, source)
    elif not rows.has_users:
        raise Refusal(
            f"{source} has no user column, and {', '.join(codebook.user_tasks)} has `unit: user`. Map `user` "
            "to its column, or list each user's posts in one cell."
        )
    else:
        rows = _without_nameless_labels(rows, of_users)
    return _with_places(rows)


def _without_nameless_labels(rows: Rows, tasks: Sequence[str]) -> Rows:
    """Take the labels of users from the posts of deleted accounts. Each would count as one more user."""
    frame, is_named = rows.frame, rows.frame.index.isin(rows.user_names)
    if is_named.all() or not tasks:
        return rows
    sentence = f"{(~is_named).sum()} post(s) have no user, and are left out of the tasks of users"
    finding = DataFinding(sentence, list(frame.index[~is_named]), for_tables=True)
    frame = frame.assign(**{task: frame[task].where(is_named, None) for task in tasks})
    return replace(rows, frame=frame, findings=[*rows.findings, finding])


def differing_labels(posts: pd.DataFrame, tasks: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield a task and some ids for each user who has several labels: one post with each."""
    for task in tasks:
        labels = (
            posts[task].dropna().map(lambda label: label if isinstance(label, str) else repr(sorted(label)))
        )
        distinct = pd.DataFrame({"user": posts["user"][labels.index], "label": labels}).drop_duplicates()
        for _, of_user in distinct[distinct["user"].duplicated(keep=False)].groupby("user", sort=False):
            yield task, list(of_user.index)


def _read_order(rows: Rows, source: Path) -> pd.Series:
    """Return numbers or times that sort as the cells were meant to."""
    cells, key = rows.frame["order"], f"{source}, the column for order, which takes numbers or dates"
    if cells.str.fullmatch(YEAR_LAST).all():
        raise Refusal(f"{key}: these look like dates that end in the year. Write them as 2021-03-31.")
    numbers = pd.to_numeric(cells.str.replace(r"^(\d+),(\d{1,2})$", r"\1.\2", regex=True), errors="coerce")
    # Times that a spreadsheet has rounded, as in 1.61E+09, are refused among the dates.
    is_plain = numbers.notna() & ~cells.str.contains("e", case=False)
    order = numbers if is_plain.mean() > 0.5 else read_dates(cells, key)
    if order.isna().any():
        raise Refusal(f"{key}: there is none in {rows.name_posts(cells.index[order.isna()])}.")
    return order


def _with_escaped_breaks(text: re.Match[str]) -> str:
    return text[0].replace("\n", "\\n")


def _listed(cell: str) -> tuple[list[str], bool]:
    """Return a cell's posts, and whether it was cut off, as a spreadsheet does at 32,767 characters."""
    if not LIST_OF_TEXTS.match(cell):
        return [cell], False
    for ending in ("", *ENDINGS):
        with suppress(BadCell):
            items = [
                item
                for item in parse_list(STRINGS.sub(_with_escaped_breaks, cell + ending))
                if item is not None
            ]
            if all(isinstance(item, str) for item in items):
                return list(filter(None, map(stored_text, items))), bool(ending)
    return [], False


def _with_listed_posts(rows: Rows, source: Path) -> Rows:
    """Give each listed post a row. The last keeps the id of its cell's row, and others add their place."""
    listed = {row_id: _listed(cell) for row_id, cell in rows.frame["post"].items()}
    if empty := [row_id for row_id, (posts, _) in listed.items() if not posts]:
        raise Refusal(
            f"{source}, {rows.name_posts(empty)}: this lists no post, or is no valid list of texts. "
            "Write it as ['one', 'two'], or remove the row."
        )
    findings = list(rows.findings)
    if cut := [row_id for row_id, (_, is_cut) in listed.items() if is_cut]:
        sentence = f"{len(cut)} cell(s) that list posts are cut off, and were read as far as they go"
        findings.append(DataFinding(sentence, cut, for_tables=True))
    expanded = [
        (row_id if place == len(posts) else f"{row_id}:{place}", row_id, place, post)
        for row_id, (posts, _) in listed.items()
        for place, post in enumerate(posts, start=1)
    ]
    ids, sources, places, texts = map(list, zip(*expanded, strict=True))
    if len(set(ids)) < len(ids):
        raise Refusal(f"{source}: listed posts get ids such as 7:1, and another row has such an id already.")
    frame = rows.frame.loc[sources].set_axis(pd.Index(ids, name="row_id", dtype=object))
    frame = frame.assign(post=pd.Series(texts, frame.index, object), **{IN_CELL: places})

    def of_sources(by_row: dict[str, Any]) -> dict[str, Any]:
        return by_row | {new: by_row[old] for new, old in zip(ids, sources, strict=True) if old in by_row}

    return replace(
        rows,
        frame=frame,
        has_users=True,
        findings=findings,
        numbers=of_sources(rows.numbers),
        paths=of_sources(rows.paths),
        user_names=of_sources(rows.user_names),
        texts=dict(zip(ids, texts, strict=True)),
    )


def _with_places(rows: Rows) -> Rows:
    """Sort each user's posts by their order, and then by their ids, in which 9 comes before 10."""
    frame, findings = rows.frame, list(rows.findings)
    keys = frame[["user", OF_ROW, IN_CELL]].assign(order=frame.get("order", 0), length=frame[OF_ROW].map(len))
    places = keys.sort_values(["order", "length", OF_ROW, IN_CELL]).groupby("user").cumcount() + 1
    of_rows = keys.drop_duplicates(OF_ROW)
    if "order" in frame and (tied := list(of_rows.index[of_rows.duplicated(["user", "order"])])):
        sentence = f"{len(tied)} post(s) have the same order as another of their user, and go by their ids"
        findings.append(DataFinding(sentence, tied, for_tables=True))
    frame = frame.drop(columns=["order", OF_ROW, IN_CELL], errors="ignore").assign(**{PLACE: places})
    return replace(rows, frame=frame, findings=findings)


def first_users(posts: pd.DataFrame, ranked: Sequence[str], count: int) -> pd.DataFrame:
    """Return about so many posts, of the users whose last posts come first among the `ranked` ids."""
    users = posts.loc[ranked][is_last(posts)[ranked]]["user"]
    before = users.map(posts["user"].value_counts()).cumsum().shift(fill_value=0)
    return posts[posts["user"].isin(users[before < count])]
