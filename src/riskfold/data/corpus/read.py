"""Reading posts, labels or answers from a single file, for the commands that need no study."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, suggest
from riskfold.core.timelines import with_labels_on_last_posts
from riskfold.data.cells.offsets import stored_text
from riskfold.data.cells.record import Leniency
from riskfold.data.cells.table_checks import rounded_users_problem
from riskfold.data.columns import column_spellings, columns_named, quotable
from riskfold.data.corpus.mapping import label_roles
from riskfold.data.corpus.placing import without_unplaced_gold
from riskfold.data.corpus.rows import Rows, cells_of_posts, number_users, read_rows
from riskfold.data.corpus.users import as_timelines
from riskfold.data.files.fields import with_fields
from riskfold.data.files.grid import Sheet, Spellings
from riskfold.data.tools.exports import read_table
from riskfold.data.tools.reddit import is_placeholder


def read_posts(
    path: Path,
    codebook: Codebook,
    tasks: Collection[str],
    columns: Mapping[str, str] | None = None,
    *,
    drop_bad_rows: bool = False,
    by_user: bool = False,
) -> Rows:
    """Read posts with their labels for `tasks`. Users become numbers, so that no name reaches a result.

    With `by_user`, or with a task of users, the posts have timelines.
    """
    by_user = by_user or codebook.has_user_task(tasks)
    spellings, required = post_columns(codebook, tasks, columns or {}, by_user)
    sheet = read_table(path, spellings, codebook)
    if tasks:
        sheet = _with_label_columns(sheet, columns or {}, codebook)
    helpful = [] if tasks or by_user else ["user"]
    leniency = Leniency(drop_bad_rows=drop_bad_rows, helpful=helpful, finds_users=True, lists_posts=by_user)
    rows = number_users(without_unplaced_gold(read_rows(sheet, spellings, required, codebook, leniency)))
    if not by_user:
        return rows
    rows = as_timelines(rows, codebook, tasks, path)
    return replace(rows, frame=with_labels_on_last_posts(rows.frame, codebook.user_tasks))


def post_columns(
    codebook: Codebook, tasks: Collection[str], columns: Mapping[str, str], by_user: bool = False
) -> tuple[Spellings, set[str]]:
    """Return the columns to look for in a file of posts, and the roles that it must have."""
    unread = {*codebook.tasks, *_single_labels(codebook), *([] if by_user else ["order"])}.difference(tasks)
    columns = {role: name for role, name in columns.items() if role not in unread}
    # New posts get no early alarms, and are grouped only for a task of users.
    required = {"post", *tasks, *columns}.difference([] if tasks else ["order", *["user"] * (not by_user)])
    roles = [role for role in codebook.roles if role not in unread]
    if tasks and by_user and codebook.names_order:
        required.add("order")
    return column_spellings(codebook, [*roles, *tasks], columns), required


def _single_labels(codebook: Codebook) -> set[str]:
    """Return the roles of the form `checklist.label`."""
    return {role for task in codebook.tasks for role in label_roles(codebook, task)}


def _with_label_columns(sheet: Sheet, columns: Mapping[str, str], codebook: Codebook) -> Sheet:
    """Return the sheet with each single label's column under its role, where 0/1 columns are looked for."""
    of_labels = {role: name for role, name in columns.items() if role in _single_labels(codebook)}
    sheet = with_fields(sheet, of_labels.values())
    for role, name in of_labels.items():
        if len(found := sheet.named([name])) != 1:
            advice = suggest(name, quotable(sheet.header))
            raise Refusal(f"{sheet.path} has {len(found) or 'no'} columns {name!r} for {role}; {advice}")
        sheet = sheet.with_copy(found[0], role)
    return sheet


def read_answers(
    path: Path,
    codebook: Codebook,
    columns: Mapping[str, str] | None = None,
    *,
    allow_missing: bool,
    posts: Mapping[str, str] | None = None,
) -> Rows:
    """Return whichever tasks the file answers. A choice with no answer reads as None, if that is allowed.

    Offsets and line breaks in evidence are read against the file's own posts, or else against `posts`.
    """
    leniency = Leniency(allow_missing=allow_missing, helpful=["post"], posts=posts or {})
    _, rows = _read_answers(path, codebook, columns or {}, leniency)
    # Only the findings of gold labels are shown, so those of a system's answers become notes.
    notes = [f"{path}: {finding.sentence}." for finding in rows.findings if allow_missing]
    return replace(rows, frame=rows.frame.drop(columns="post", errors="ignore"), notes=[*rows.notes, *notes])


def _read_answers(
    path: Path, codebook: Codebook, columns: Mapping[str, str], leniency: Leniency, fields: Sequence[str] = ()
) -> tuple[Sheet, Rows]:
    of_roles = {role: name for role, name in columns.items() if role not in _single_labels(codebook)}
    wanted = column_spellings(
        codebook, ["row_id", *codebook.tasks, *of_roles.keys() & {"post", "user"}], of_roles
    )
    sheet = read_table(path, wanted, codebook, needs_post=False)
    sheet = with_fields(_with_label_columns(sheet, columns, codebook), fields)
    spellings = column_spellings(codebook, ["row_id", "post", *codebook.tasks], of_roles)
    rows = read_rows(sheet, spellings, of_roles.keys() - {"post"}, codebook, leniency)
    require_any_task(str(path), rows, spellings, codebook)
    return sheet, rows


def require_any_task(name: str, rows: Rows, spellings: Spellings, codebook: Codebook) -> None:
    if not any(task in rows.frame for task in codebook.tasks):
        expected = ", ".join(repr(spellings[task][0]) for task in codebook.tasks)
        raise Refusal(f"{name} has no column for any task; expected one of {expected}.")


def read_columns(
    path: Path, codebook: Codebook, columns: Mapping[str, str] | None, names: Sequence[str]
) -> pd.DataFrame:
    """Return any columns as text, under the ids of `read_answers`. A name is a header, or the role `user`."""
    columns = columns or {}
    sheet, rows = _read_answers(
        path, codebook, columns, Leniency(allow_missing=True, helpful=["post"]), names
    )
    of_user = [columns["user"]] if "user" in columns else [codebook.columns.user, "user"]
    texts, problems = {}, []
    for name in names:
        spellings = of_user if name == "user" else [name]
        matches = [sheet.header[index] for index in columns_named(sheet.header, spellings)]
        if len(matches) == 1:
            code_names = sheet.value_labels.get(matches[0], {})
            values = (
                stored_text(code_names.get(cell, cell)) for cell in cells_of_posts(sheet, matches[0], rows)
            )
            texts[name] = ["" if name == "user" and is_placeholder(value) else value for value in values]
            if name == "user" and (problem := rounded_users_problem(matches[0], texts[name])):
                raise Refusal(f"{path}: {problem}.")
        elif matches or name != "user" or name in columns:
            problems.append(f"{'more than one' if matches else 'no'} column {spellings[0]!r}")
    if problems:
        headers = ", ".join(map(repr, quotable(sheet.header)))
        raise Refusal(f"{path} has {' and '.join(problems)}. Its columns are {headers}.")
    return pd.DataFrame(texts, index=rows.frame.index, dtype=object)
