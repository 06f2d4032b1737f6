"""The answers of `riskfold predict`, as CSV, JSON Lines or Parquet."""

import csv
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.combine.average import average_folds
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.votes import SpansRule
from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.core.formulas import guard
from riskfold.report.submission import answer_cell

FILE_ROW = "row in file"
# The names of the columns that follow the answers. Every task has at least one.
TASK_DETAIL = re.compile(r"(\S+) (?:p\(.*\)|offsets|rule)")
MAX_FIRST_LINE_CHARS = 10_000_000


@dataclass(frozen=True)
class Column:
    """One column of the file, with its type and its form in a CSV cell."""

    kind: pa.DataType
    # None where there is no answer.
    values: list[Any]
    as_text: Callable[[Any], str] = str


class PredictedPosts:
    """The columns that `riskfold predict` writes, filled task by task."""

    def __init__(self, posts: Mapping[str, str], file_rows: list[int]) -> None:
        """`posts` are as their file has them. Where it has no ids, `file_rows` says where each stands."""
        self._posts = posts
        self._answers = {"row_id": Column(pa.string(), list(posts), guard)}
        self._details = {FILE_ROW: Column(pa.int64(), file_rows)} if file_rows else {}

    @property
    def columns(self) -> dict[str, Column]:
        """The submission's come first."""
        return self._answers | self._details

    def add(self, name: str, table: pd.DataFrame, rule: Rule, *, over_a_file: bool) -> list[str]:
        """Decides one task from the predictions of all folds, and returns what the user must know of it."""
        task, notes = rule.task, []
        answers = rule.apply(table) if over_a_file else rule.apply_alone(table)
        kind = pa.string() if isinstance(task, ChoiceTask) else pa.list_(pa.string())
        column = Column(kind, self._in_order(answers), lambda answer: answer_cell(answer, task))
        self._answers[task.submission_column or name] = column
        if isinstance(task, SpansTask):
            assert isinstance(rule, SpansRule)
            found = zip(self._posts.values(), self._in_order(rule.locate(table)), strict=True)
            offsets = [phrases and _offsets(post, phrases) for post, phrases in found]
            self._details[f"{name} offsets"] = Column(pa.list_(pa.list_(pa.int32())), offsets)
        else:
            for label, means in average_folds(table, task.labels).items():
                self._details[f"{name} p({label})"] = Column(pa.float64(), self._in_order(means))
        if rule.learns:
            used = rule.name if over_a_file else rule.name_alone()
            self._details[f"{name} rule"] = Column(pa.string(), [used] * len(self._posts))
            notes.append(f"{name}: decided by {used}.")
        if missing := column.values.count(None):
            notes.append(f"{name}: {missing} post(s) have no answer.")
        return notes

    def _in_order(self, answers: pd.Series) -> list[Any]:
        return list(map(answers.dropna().to_dict().get, self._posts))


def _offsets(post: str, phrases: list[tuple[int, str]]) -> list[list[int]]:
    """In the post as its file has it. Models read it without outer spaces, and with LF for CRLF."""
    indent = len(post) - len(post.lstrip())
    places = [indent + one.start() for one in re.finditer(r"\r\n|.", post[indent:], re.DOTALL)] + [len(post)]
    return [[places[start], places[start + len(text)]] for start, text in phrases]


def _write_csv(predicted: PredictedPosts, path: Path) -> None:
    columns = [
        [guard(name), *("" if value is None else column.as_text(value) for value in column.values)]
        for name, column in predicted.columns.items()
    ]
    with storage.atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(zip(*columns, strict=True))


def _write_json_lines(predicted: PredictedPosts, path: Path) -> None:
    columns = predicted.columns
    rows = (
        dict(zip(columns, row, strict=True))
        for row in zip(*(column.values for column in columns.values()), strict=True)
    )
    storage.write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _write_parquet(predicted: PredictedPosts, path: Path) -> None:
    values = {name: column.values for name, column in predicted.columns.items()}
    schema = pa.schema({name: column.kind for name, column in predicted.columns.items()})
    storage.write_table(path, pd.DataFrame(values), storage.digest(values), schema)


def _csv_header(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        return next(csv.reader([file.readline(MAX_FIRST_LINE_CHARS)]), [])


def _json_lines_header(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        record = json.loads(file.readline(MAX_FIRST_LINE_CHARS))
    return list(record) if isinstance(record, dict) else []


def _parquet_header(path: Path) -> list[str]:
    return list(pq.read_schema(path).names)


@dataclass(frozen=True)
class Format:
    """How one kind of file is written, and how its columns' names are read back."""

    write: Callable[[PredictedPosts, Path], None]
    read_header: Callable[[Path], list[str]]


FORMATS = {
    ".csv": Format(_write_csv, _csv_header),
    ".jsonl": Format(_write_json_lines, _json_lines_header),
    ".parquet": Format(_write_parquet, _parquet_header),
}


def is_earlier_output(path: Path) -> bool:
    """Whether the file has the columns that `predict` writes for some study, and none that a user added."""
    try:
        header = FORMATS[path.suffix.lower()].read_header(path) if path.is_file() else []
    except (OSError, ValueError, RecursionError, csv.Error, pa.ArrowException):
        return False
    tasks = {detail[1] for detail in map(TASK_DETAIL.fullmatch, header) if detail}
    answers = [name for name in header[1:] if name != FILE_ROW and not TASK_DETAIL.fullmatch(name)]
    return header[:1] == ["row_id"] and 0 < len(tasks) == len(answers)
