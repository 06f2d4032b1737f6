"""Posts, labels and answers from a user's file, through the codebook's column names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, suggest
from riskfold.data.cells.offsets import stored_text
from riskfold.data.cells.record import Leniency
from riskfold.data.cells.table_checks import rounded_users_problem
from riskfold.data.columns import column_spellings, columns_named, quotable
from riskfold.data.corpus.mapping import label_roles
from riskfold.data.corpus.placing import without_unplaced_gold
from riskfold.data.corpus.rows import Rows, number_users, read_rows
from riskfold.data.files.fields import with_fields
from riskfold.data.files.grid import Sheet
from riskfold.data.tools.exports import read_table
from riskfold.data.tools.reddit import is_placeholder


def read_posts(
    path: Path,
    codebook: Codebook,
    tasks: Collection[str],
    columns: Mapping[str, str] | None = None,
    *,
    drop_bad_rows: bool = False,
) -> Rows:
    """Posts with their labels for `tasks`. Users become numbers, so that no name reaches a result."""
    columns = {
        role: name for role, name in (columns or {}).items() if role in tasks or role not in codebook.tasks
    }
    columns, of_labels = part_labels(columns, codebook)
    spellings = column_spellings(codebook, ["row_id", "user", "post", *tasks], columns)
    sheet = read_table(path, spellings, codebook)
    if tasks:
        sheet = _with_label_columns(sheet, of_labels)
    # Unlabelled posts are never grouped, so their users serve the audit only.
    helpful = [] if tasks else ["user"]
    required = {"post", *tasks, *columns}.difference(helpful)
    leniency = Leniency(drop_bad_rows=drop_bad_rows, helpful=helpful, finds_users=True)
    rows = read_rows(sheet, spellings, required, codebook, leniency)
    return number_users(without_unplaced_gold(rows))


def part_labels(columns: Mapping[str, str], codebook: Codebook) -> tuple[dict[str, str], dict[str, str]]:
    """The columns of roles, and those of single labels, whose role is `checklist.label`."""
    labels = {role for task in codebook.tasks for role in label_roles(codebook, task)}
    of_labels = {role: name for role, name in columns.items() if role in labels}
    return {role: name for role, name in columns.items() if role not in labels}, of_labels


def _with_label_columns(sheet: Sheet, of_labels: Mapping[str, str]) -> Sheet:
    """The sheet with these columns under their roles' names, by which a checklist's 0/1 columns are found."""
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
    """Whichever tasks the file answers. A choice with no answer reads as None, if that is allowed.

    Offsets and line breaks in evidence are read against the file's own posts, or else against `posts`.
    """
    columns = columns or {}
    rows = _answers(_answer_sheet(path, codebook, columns), codebook, columns, allow_missing, posts or {})
    if not allow_missing:
        return rows
    # Only the findings of gold labels are shown.
    return replace(rows, notes=[*rows.notes, *(f"{path}: {finding.sentence}." for finding in rows.findings)])


def _answer_sheet(path: Path, codebook: Codebook, columns: Mapping[str, str]) -> Sheet:
    columns, of_labels = part_labels(columns, codebook)
    roles = ["row_id", *codebook.tasks, *columns.keys() & {"post", "user"}]
    sheet = read_table(path, column_spellings(codebook, roles, columns), codebook, needs_post=False)
    return _with_label_columns(sheet, of_labels)


def _answers(
    sheet: Sheet,
    codebook: Codebook,
    columns: Mapping[str, str],
    allow_missing: bool,
    posts: Mapping[str, str],
) -> Rows:
    columns, _ = part_labels(columns, codebook)
    spellings = column_spellings(codebook, ["row_id", "post", *codebook.tasks], columns)
    leniency = Leniency(allow_missing=allow_missing, helpful=["post"], posts=posts)
    rows = read_rows(sheet, spellings, columns.keys() - {"post"}, codebook, leniency)
    if (frame := rows.frame.drop(columns="post", errors="ignore")).columns.empty:
        expected = ", ".join(repr(spellings[task][0]) for task in codebook.tasks)
        raise Refusal(f"{sheet.path} has no column for any task; expected one of {expected}.")
    return replace(rows, frame=frame)


def read_columns(
    path: Path, codebook: Codebook, columns: Mapping[str, str] | None, names: Sequence[str]
) -> pd.DataFrame:
    """Any columns as text, under the ids of `read_answers`. A name is a header, or the role `user`."""
    columns = columns or {}
    sheet = with_fields(_answer_sheet(path, codebook, columns), names)
    answers = _answers(sheet, codebook, columns, True, {})
    ids, rows = answers.frame.index, dict(reversed(sheet.rows))
    of_roles, _ = part_labels(columns, codebook)
    texts, problems = {}, []
    for name in names:
        spellings = column_spellings(codebook, [name], of_roles)[name] if name == "user" else [name]
        matches = columns_named(sheet.header, spellings)
        if len(matches) == 1:
            index, names_of_codes = matches[0], sheet.value_labels.get(sheet.header[matches[0]], {})
            cells = (rows[answers.numbers[row_id]][index : index + 1] or [""] for row_id in ids)
            values = (stored_text(names_of_codes.get(str(cell), str(cell))) for [cell] in cells)
            texts[name] = ["" if name == "user" and is_placeholder(value) else value for value in values]
            if name == "user" and (problem := rounded_users_problem(sheet.header[index], texts[name])):
                raise Refusal(f"{path}: {problem}.")
        elif matches or name != "user" or name in columns:
            problems.append(f"{'more than one' if matches else 'no'} column {spellings[0]!r}")
    if problems:
        headers = ", ".join(map(repr, quotable(sheet.header)))
        raise Refusal(f"{path} has {' and '.join(problems)}. Its columns are {headers}.")
    return pd.DataFrame(texts, index=ids, dtype=object)
