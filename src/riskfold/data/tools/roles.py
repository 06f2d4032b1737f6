"""The lookups and edits that all tools' readers share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from riskfold.core.codebook import NOT_ANNOTATED, BaseTask, ChoiceTask, Codebook, LabelledTask, spelling_key
from riskfold.core.errors import Refusal
from riskfold.data.columns import columns_named, find_columns
from riskfold.data.faults import DataFinding
from riskfold.data.files.grid import Annotation, Cell, Sheet, Spellings, as_cell, header_key, is_blank
from riskfold.data.files.lists import label_names, listed_items


@dataclass(frozen=True)
class Roles:
    """The names that each role's column may have, for every role of the codebook."""

    spellings: Spellings
    codebook: Codebook
    # If not, the file is read for its posts alone, and no post may be left out.
    wants_labels: bool
    needs_post: bool

    def header(self, sheet: Sheet, role: str) -> str | None:
        """Return the name of the role's column, if the sheet has it."""
        return next(
            (sheet.header[index] for index in columns_named(sheet.header, self.spellings[role])), None
        )

    def task_headers(self, sheet: Sheet, kind: type[BaseTask] = BaseTask) -> dict[str, str]:
        """Return the column of each task of this kind that the sheet has."""
        names = (name for name, task in self.codebook.tasks.items() if isinstance(task, kind))
        return {name: header for name in names if (header := self.header(sheet, name))}

    def map_answers(self, sheet: Sheet, kind: type[BaseTask], convert: Callable[[Cell], Cell]) -> Sheet:
        """Return the sheet with `convert` applied to the cells of each task of this kind."""
        for header in self.task_headers(sheet, kind).values():
            sheet = sheet.mapping(header, convert)
        return sheet

    def is_spelling(self, name: str, role: str) -> bool:
        return header_key(name) in map(header_key, self.spellings[role])

    def is_named(self, role: str) -> bool:
        """Return whether the user has mapped the role to a column of this file."""
        return len(self.spellings[role]) == 1

    def is_open(self, sheet: Sheet, role: str) -> bool:
        """Return whether the role has no column, and the user has named none."""
        spellings = {role: self.spellings[role]}
        places = find_columns(sheet.header, spellings, self.codebook, [], [])
        return role in spellings[role] and not places.used and not places.problems

    def wants_post(self, sheet: Sheet) -> bool:
        """Return whether the tool's text should serve as the post. Answers with ids need no post."""
        is_complete = not self.needs_post and self.task_headers(sheet) and self.header(sheet, "row_id")
        return self.is_open(sheet, "post") and not is_complete

    def borrow(self, sheet: Sheet, **columns: str) -> Sheet:
        """Return the sheet with the tool's own column for each of these roles that has none yet."""
        for role, name in columns.items():
            if sheet.has(name) and self.is_open(sheet, role):
                sheet = sheet.with_copy(name, role)
        return sheet

    def route(self, sheet: Sheet, *, labels: Sequence[str], spans: Sequence[str]) -> Sheet:
        """Return the sheet with a column for each task that just one of the tool's columns answers.

        If the sheet has `answer_columns`, these win over a column that was imported with the posts.
        """
        taken = self.task_headers(sheet).values()
        for name, task in self.codebook.tasks.items():
            header = self.header(sheet, name)
            is_imported = header and sheet.answer_columns and header not in sheet.answer_columns
            if not self.is_open(sheet, name) and (not is_imported or self.is_named(name)):
                continue
            if isinstance(task, LabelledTask):
                found = {column: self._answers(sheet, column, name) for column in labels if sheet.has(column)}
            else:
                found = {column: sheet.column(column) for column in spans if sheet.has(column)}
            found = {column: cells for column, cells in found.items() if cells and column not in taken}
            if is_imported and len(found) > 1:
                raise self._unclear(sheet, name, list(found))
            if len(found) == 1:
                column, cells = found.popitem()
                cause = "the column of this name was imported" if header else "no column has this name"
                sheet = sheet.with_copy(column, header or name).with_column(header or name, cells)
                sentence = f"{name}: {cause}, so the tool's own was read"
                sheet = sheet.noting(DataFinding(sentence, place=f"the column {column!r}"))
        return sheet

    def refuse_rivals(self, sheet: Sheet, columns: Sequence[str]) -> None:
        """Refuse a task whose column disagrees with one of these, as either may be the imported one."""
        taken = self.task_headers(sheet).values()
        for name, header in self.task_headers(sheet, LabelledTask).items():
            if self.codebook.tasks[name].column or self.is_named(name):
                continue
            known = self.label_keys(name)
            answers = [_label_keys(cell, known) for cell in sheet.column(header)]
            for column in (column for column in columns if column not in taken):
                rival = [_label_keys(cell, known) for cell in sheet.column(column)]
                if rival != answers and any(rival) and all(keys <= known for keys in rival):
                    raise self._unclear(sheet, name, [column])

    def _unclear(self, sheet: Sheet, task: str, rivals: Sequence[str]) -> Refusal:
        columns = " and ".join(map(repr, [self.header(sheet, task), *rivals]))
        return Refusal(
            f"{sheet.path}: the columns {columns} could each be the annotators' answer to {task}. "
            f"Name the right one with --column {task}=NAME, or under data.columns."
        )

    def label_keys(self, name: str) -> set[str]:
        """Return the spelling keys of all that stands for a label of this task."""
        task = self.codebook.tasks[name]
        labels = task.labels if isinstance(task, LabelledTask) else {}
        return {*map(spelling_key, labels), *self.codebook.codes(name)}

    def all_label_keys(self) -> set[str]:
        return {key for task in self.codebook.tasks for key in self.label_keys(task)}

    def _answers(self, sheet: Sheet, column: str, name: str) -> list[Cell]:
        """Return a column without other tasks' labels, or nothing unless it surely answers this task."""
        of_task = self.label_keys(name)
        rivals = [task for task in self.codebook.tasks if task != name and not self.header(sheet, task)]
        if any(of_task & self.label_keys(task) for task in rivals):
            return []
        others = self.all_label_keys() - of_task
        cells = [_labels(cell, of_task | others) for cell in sheet.column(column)]
        named = sheet.value_labels.get(column, {})
        keys = {spelling_key(str(as_cell(label))) for cell in cells for label in cell}
        if not of_task & {*keys, *map(spelling_key, named.values())}:
            return []
        if not keys & others:
            return sheet.column(column)
        return [[label for label in cell if spelling_key(str(label)) not in others] for cell in cells]

    def unanswered(self, sheet: Sheet) -> Sheet:
        """Mark blank choices as not annotated: the annotator did not answer that question."""
        return self.map_answers(
            sheet, ChoiceTask, lambda cell: NOT_ANNOTATED if is_blank(cell) or not cell else cell
        )

    def annotated_by(self, sheet: Sheet, annotators: Sequence[str], tool_ids: str = "") -> Sheet:
        """Record each row's annotator. A post is known by its id, the tool's id or its text."""
        name = self.header(sheet, "row_id") or (tool_ids if sheet.has(tool_ids) else None)
        if not (name := name or self.header(sheet, "post")):
            return sheet
        # A row with nothing to be known by is a post of its own.
        posts = [key or f" {index}" for index, key in enumerate(sheet.texts(name))]
        return replace(sheet, annotations=list(map(Annotation, posts, annotators)))


def _labels(cell: Cell, known: set[str]) -> list[Any]:
    """Return the labels in a cell. doccano's CSV joins them with #."""
    if names := label_names(listed_items(cell), known):
        return names
    if not isinstance(cell, str) or cell.strip() in ("", "[]"):
        return []
    return [cell] if spelling_key(cell) in known else cell.split("#")


def _label_keys(cell: Cell, known: set[str]) -> set[str]:
    return {spelling_key(str(as_cell(label))) for label in _labels(cell, known)}


def from_records(sheet: Sheet, records: Sequence[tuple[int, Mapping[str, object]]]) -> Sheet:
    """Return the sheet with these numbered records in place of its header and rows."""
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(number, [as_cell(record.get(key)) for key in header]) for number, record in records]
    return replace(sheet, header=header, rows=rows, without_value=())
