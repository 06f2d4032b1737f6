"""The answers of `riskfold predict`, as CSV, JSON Lines or Parquet."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.cascade import is_passed_on
from riskfold.combine.combiners import Combiner
from riskfold.combine.deferral import doubt
from riskfold.combine.rules.base import Rule
from riskfold.core import storage
from riskfold.core.codebook import BaseTask, ChoiceTask, Codebook, LabelledTask, SpansTask, Task
from riskfold.core.formulas import guard
from riskfold.core.schema import Settings
from riskfold.core.tally import presence
from riskfold.core.timelines import Timelines, last_post_ids, texts_of_cases
from riskfold.data.submission import answer_cell
from riskfold.predict.typical import Typical, count_flagged
from riskfold.systems.top_words import WEIGHT_DECIMALS, TopWords

FILE_ROW, CUT, QUOTE, POSTS_READ = "row in file", "cut to length", "quote", "posts read"
CAUTION, UNVALIDATED = "caution", "unvalidated and uncalibrated"
COUNT = "{count}"
WEIGHTED_WORDS = pa.list_(pa.struct({"word": pa.string(), "weight": pa.float64()}))


class Summary(Settings):
    """What the user must know of some answers. Those of two batches add up."""

    notes: list[str] = []
    # By a sentence with `COUNT` in it: how many posts it is about.
    counts: Counter[str] = Counter()
    # By the name of a `Flag`.
    flagged: Counter[str] = Counter()
    answered: Counter[str] = Counter()

    def __add__(self, other: "Summary") -> "Summary":
        # Not Counter's sum, which would drop a count of 0.
        counts = Counter({key: self.counts[key] + other.counts[key] for key in [*self.counts, *other.counts]})
        return Summary(
            notes=list(dict.fromkeys(self.notes + other.notes)),
            counts=counts,
            flagged=self.flagged + other.flagged,
            answered=self.answered + other.answered,
        )

    def sentences(self) -> list[str]:
        return self.notes + [text.replace(COUNT, str(count)) for text, count in self.counts.items()]


class Column(NamedTuple):
    """One column of the file."""

    kind: pa.DataType
    # None where there is no answer.
    values: list[Any]


class Users(NamedTuple):
    """Who wrote some posts."""

    timelines: Timelines
    # By row id. None if the file names no user.
    names: Mapping[str, str] | None


NO_USERS = Users((), None)


class PredictedPosts:
    """The columns that `riskfold predict` writes, filled task by task."""

    def __init__(
        self, posts: Mapping[str, str], file_rows: list[int], users: Users = NO_USERS, by_user: bool = False
    ) -> None:
        """Take the posts as their file has them. If it has no ids, `file_rows` says where each stands.

        It has a row for each post, on which a user's answer is repeated, or `by_user` one for each user.
        """
        self._posts, self._timelines, self._last = posts, users.timelines, last_post_ids(users.timelines)
        self._rows = [row_id for row_id in posts if not by_user or self._last[row_id] == row_id]
        self._by_user = by_user
        self._texts_by_unit: dict[str, Mapping[str, str]] = {}
        self._answers = {"row_id": Column(pa.string(), self._rows)}
        if users.names is not None:
            self._answers["user"] = Column(pa.string(), list(map(users.names.get, self._rows)))
        self._details = {}
        if file_rows:
            numbers = dict(zip(posts, file_rows, strict=True))
            self._details[FILE_ROW] = Column(pa.int64(), list(map(numbers.get, self._rows)))
        if self._last:
            sizes = Counter(self._last.values())
            self._details[POSTS_READ] = Column(
                pa.int64(), [sizes[self._last[row_id]] for row_id in self._rows]
            )
        # With one answer for each post, or for each user.
        self._by_task: dict[str, list[Any]] = {}
        self._notes: list[str] = []
        self._counts: Counter[str] = Counter()

    @property
    def table(self) -> pa.Table:
        """The submission's columns come first."""
        columns = self._answers | self._details
        return pa.table({name: pa.array(column.values, column.kind) for name, column in columns.items()})

    def summary(self, typical: Typical | None) -> Summary:
        flagged, answered = Counter[str](), Counter[str]()
        for flag in typical.flags if typical else []:
            flagged[flag.name], answered[flag.name] = count_flagged(self._by_task[flag.task], flag.labels)
        return Summary(notes=self._notes, counts=self._counts, flagged=flagged, answered=answered)

    def add(self, name: str, table: pd.DataFrame, rule: Rule, *, over_a_file: bool) -> None:
        """Decide one task from the predictions of all folds."""
        task, rows = rule.task, rule.rows_to_read(table, self.texts_of(rule.task))
        answers = rule.apply(rows) if over_a_file else rule.apply_alone(rows)
        kind = pa.string() if isinstance(task, ChoiceTask) else pa.list_(pa.string())
        self._answers[task.submission_column or name] = Column(kind, self._in_order(answers, task))
        self._by_task[name] = _looked_up(answers, self.texts_of(task))
        if isinstance(task, SpansTask):
            found = zip(self._posts.values(), self._in_order(rule.locate(rows), task), strict=True)
            offsets = [phrases and _offsets(post, phrases) for post, phrases in found]
            self._details[f"{name} offsets"] = Column(pa.list_(pa.list_(pa.int32())), offsets)
        else:
            self._add_probabilities(f"{name} p", table, task)
        if rule.learns:
            used = rule.name if over_a_file else rule.name_alone()
            self._details[f"{name} rule"] = Column(pa.string(), [used] * len(self._rows))
            self._notes.append(f"{name}: used the decision rule {used}.")
            self._notes += [f"Warning: on {name}, {warning}" for warning in rule.warnings()]
        if missing := self._by_task[name].count(None):
            self._counts[f"{name}: {COUNT} {task.unit}(s) have no answer."] = missing

    def add_calibrated(self, name: str, table: pd.DataFrame, calibrator: Calibrator) -> None:
        self._add_probabilities(f"{name} calibrated p", calibrator.apply(table), calibrator.task)

    def add_deferred(self, name: str, table: pd.DataFrame, task: Task, cutoff: float) -> None:
        """Mark the posts with more doubt than this, or with no answer."""
        assert isinstance(task, LabelledTask)
        is_deferred = ~(doubt(task, table).reindex(list(self.texts_of(task))) <= cutoff)
        self._details[f"{name} deferred"] = Column(pa.bool_(), self._in_order(is_deferred, task))
        sentence = f"{name}: {COUNT} {task.unit}(s) are marked as deferred, for a person to read."
        self._counts[sentence] = int(is_deferred.sum())

    def add_answerers(self, name: str, table: pd.DataFrame, cascade: Combiner) -> None:
        """Name the members of a cascade that answered each post."""
        is_passed, (*cheap, costly) = is_passed_on(table), cascade.members
        names = is_passed.map({False: " + ".join(cheap), True: costly})
        self._details[f"{name} answered by"] = Column(pa.string(), self._in_order(names, cascade.task))
        self._counts[f"{name}: {COUNT} post(s) were passed on to {costly}."] = int(is_passed.sum())

    def texts_of(self, task: Task) -> Mapping[str, str]:
        """Return a text for each post, or for each user, by which a fold is drawn to answer them."""
        if task.unit not in self._texts_by_unit:
            self._texts_by_unit[task.unit] = texts_of_cases(self._posts, self._timelines, task)
        return self._texts_by_unit[task.unit]

    def given(self, name: str, label: str) -> list[str]:
        """Return the ids of the posts that got this label."""
        answers = self._label_lists(name)
        return [row_id for row_id, labels in zip(self._posts, answers, strict=True) if label in labels]

    def presence(self, name: str, labels: list[str]) -> pd.DataFrame:
        """Return [posts, labels], with 1 where the label was predicted and 0 elsewhere."""
        return pd.DataFrame(presence(self._label_lists(name), labels).astype(int), list(self._posts), labels)

    def _label_lists(self, name: str) -> list[list[str]]:
        return [[answer] if isinstance(answer, str) else answer or [] for answer in self._by_task[name]]

    def add_words(self, name: str, task: LabelledTask, words: TopWords, system: str) -> None:
        """Add the top words: one column for a choice, and one for each label of a checklist."""
        of_posts = [
            {label: [word._asdict() for word in top] for label, top in words[row_id].items()}
            for row_id in self._rows
        ]
        if isinstance(task, ChoiceTask):
            columns = {f"{name} words": [next(iter(by_label.values()), None) for by_label in of_posts]}
        else:
            columns = {
                f"{name} words({label})": [by_label.get(label) for by_label in of_posts]
                for label in task.labels
            }
        self._details |= {title: Column(WEIGHTED_WORDS, cells) for title, cells in columns.items()}
        self._details[f"{name} words from"] = Column(pa.string(), [system] * len(self._rows))

    def add_quotes(self, name: str, label: str, quotes: Mapping[str, str]) -> None:
        self._details[f"{name} {QUOTE}({label})"] = Column(pa.string(), list(map(quotes.get, self._posts)))

    def add_high_risk(self, name: str, table: pd.DataFrame, task: Task, labels: list[str]) -> None:
        """Add one number by which to rank the posts on a scale."""
        of_high_levels = average_folds(table[table["label"].isin(labels)], labels).sum(axis=1, min_count=1)
        self._details[f"{name} p(high risk)"] = Column(pa.float64(), self._in_order(of_high_levels, task))

    def mark_unvalidated(self) -> None:
        """Mark each row, so that the warning stays with any copy of it."""
        self._details[CAUTION] = Column(pa.string(), [UNVALIDATED] * len(self._rows))

    def add_cut(self, by_system: Mapping[str, set[str]]) -> None:
        """Mark the posts of which any system read only the start."""
        cut = set().union(*by_system.values())
        cut = {self._last[row_id] for row_id in cut} if self._by_user else cut
        self._details[CUT] = Column(pa.bool_(), [row_id in cut for row_id in self._rows])
        for system, row_ids in by_system.items():
            if row_ids:
                self._counts[f"{system} read only the start of {COUNT} long post(s)."] = len(row_ids)

    def _add_probabilities(self, prefix: str, table: pd.DataFrame, task: LabelledTask) -> None:
        for label, means in average_folds(table, task.labels).items():
            self._details[f"{prefix}({label})"] = Column(pa.float64(), self._in_order(means, task))

    def _in_order(self, answers: pd.Series, task: BaseTask) -> list[Any]:
        ids = map(self._last.get, self._rows) if task.unit == "user" else self._rows
        return _looked_up(answers, ids)


def _looked_up(answers: pd.Series, row_ids: Iterable[str | None]) -> list[Any]:
    """Return each row's answer, or None."""
    known = answers.dropna()
    # `to_dict` takes ten times as long.
    return list(map(dict(zip(known.index.tolist(), known.tolist(), strict=True)).get, row_ids))


def _offsets(post: str, phrases: list[tuple[int, str]]) -> list[list[int]]:
    """Return offsets into the post as its file has it. Models read it stripped, with LF for CRLF."""
    indent = len(post) - len(post.lstrip())
    places = [
        indent + character.start() for character in re.finditer(r"\r\n|.", post[indent:], re.DOTALL)
    ] + [len(post)]
    return [[places[start], places[start + len(text)]] for start, text in phrases]


def _words_cell(words: list[dict[str, Any]]) -> str:
    return guard("; ".join(f"{item['word']} ({item['weight']:+.{WEIGHT_DECIMALS}f})" for item in words))


def _write_csv(path: Path, tables: Iterable[pa.Table], codebook: Codebook, made_from: str) -> None:
    as_text: dict[str, Callable[[Any], str]] = {"row_id": guard, "user": guard}
    for name, task in codebook.tasks.items():
        as_text[task.submission_column or name] = partial(answer_cell, task=task)
        as_text |= {f"{name} {QUOTE}({label})": guard for label in getattr(task, "labels", ())}
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, table in enumerate(tables):
            if number == 0:
                writer.writerow(map(guard, table.column_names))
                as_text |= {field.name: _words_cell for field in table.schema if field.type == WEIGHTED_WORDS}
            columns = [
                ["" if value is None else as_text.get(name, str)(value) for value in values]
                for name, values in table.to_pydict().items()
            ]
            writer.writerows(zip(*columns, strict=True))


def _write_json_lines(path: Path, tables: Iterable[pa.Table], codebook: Codebook, made_from: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for table in tables:
            file.writelines(json.dumps(row) + "\n" for row in table.to_pylist())


def _write_parquet(path: Path, tables: Iterable[pa.Table], codebook: Codebook, made_from: str) -> None:
    remaining = iter(tables)
    first = next(remaining)
    record = {"format_version": storage.FORMAT_VERSION, "digest": made_from}
    with pq.ParquetWriter(
        path, first.schema.with_metadata({storage.METADATA_KEY: json.dumps(record)})
    ) as writer:
        for table in chain([first], remaining):
            writer.write_table(table)


WRITERS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
