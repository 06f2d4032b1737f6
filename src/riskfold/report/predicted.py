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

from riskfold.combine.average import average_folds
from riskfold.combine.decide import located, new_answers
from riskfold.combine.frozen import FrozenRule
from riskfold.combine.settings import Decisions
from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.core.formulas import guard
from riskfold.report.submission import answer_cell


@dataclass(frozen=True)
class Column:
    kind: pa.DataType
    # None where there is no answer.
    values: list[Any]
    as_text: Callable[[Any], str] = str


class PredictedPosts:
    def __init__(self, posts: Mapping[str, str], file_rows: list[int]) -> None:
        """`posts` are as their file has them. Where it has no ids, `file_rows` says where each stands."""
        self._posts = posts
        self._answers = {"row_id": Column(pa.string(), list(posts), guard)}
        self._details = {"row in file": Column(pa.int64(), file_rows)} if file_rows else {}

    @property
    def columns(self) -> dict[str, Column]:
        """The submission's come first."""
        return self._answers | self._details

    def add(
        self,
        name: str,
        task: Task,
        table: pd.DataFrame,
        settings: Decisions,
        rule: FrozenRule | None,
        *,
        over_a_file: bool,
    ) -> list[str]:
        """Decides one task from the predictions of all folds, and returns what the user must know of it."""
        notes = []
        if rule and not over_a_file:
            answers = rule.apply(table)
        else:
            answers = new_answers(table, task, settings, rule.over_a_file if rule else None)
        kind = pa.string() if isinstance(task, ChoiceTask) else pa.list_(pa.string())
        column = Column(kind, self._in_order(answers), lambda answer: answer_cell(answer, task))
        self._answers[task.submission_column or name] = column
        if isinstance(task, SpansTask):
            found = zip(
                self._posts.values(), self._in_order(located(table, task, settings.min_votes)), strict=True
            )
            offsets = [phrases and _offsets(post, phrases) for post, phrases in found]
            self._details[f"{name} offsets"] = Column(pa.list_(pa.list_(pa.int32())), offsets)
        else:
            for label, own in average_folds(table, task.labels).items():
                self._details[f"{name} p({label})"] = Column(pa.float64(), self._in_order(own))
        if rule:
            used = rule.name(over_a_file=over_a_file)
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
        [guard(name), *("" if value is None else own.as_text(value) for value in own.values)]
        for name, own in predicted.columns.items()
    ]
    with storage.atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(zip(*columns, strict=True))


def _write_json_lines(predicted: PredictedPosts, path: Path) -> None:
    columns = predicted.columns
    rows = (
        dict(zip(columns, row, strict=True))
        for row in zip(*(own.values for own in columns.values()), strict=True)
    )
    storage.write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _write_parquet(predicted: PredictedPosts, path: Path) -> None:
    values = {name: own.values for name, own in predicted.columns.items()}
    schema = pa.schema({name: own.kind for name, own in predicted.columns.items()})
    storage.write_table(path, pd.DataFrame(values), storage.digest(values), schema)


WRITERS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
