"""`riskfold predict`: a final system on a file of new posts, batch by batch."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.codebook import LabelledTask
from riskfold.core.errors import Refusal
from riskfold.core.reading import Reading
from riskfold.core.timelines import timelines_of
from riskfold.data.corpus.batches import read_batches
from riskfold.data.corpus.rows import Rows
from riskfold.predict.answering import (
    FinalScorer,
    Scores,
    check_systems,
    decide,
    quoting_systems,
    word_weighing_systems,
)
from riskfold.predict.final_system import FinalSystem, with_study_columns
from riskfold.predict.output import FILE_ROW, NO_USERS, WRITERS, PredictedPosts, Summary, Users
from riskfold.predict.parts import Parts
from riskfold.predict.typical import Typical
from riskfold.predict.users import batches_of_users

# A finding that starts with a count is summed over the batches.
COUNTED = re.compile(r"(\d+) (.*)", re.DOTALL)
# A larger file is read twice, so that memory does not grow with it. Each row counts as some more characters.
KEPT_CHARACTERS, ROW_OVERHEAD = 30_000_000, 200


@dataclass(frozen=True)
class Options:
    """The options of `riskfold predict`."""

    rate_match: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    moved_models: Mapping[str, Path] = field(default_factory=dict)
    device: str | None = None
    allow_sending_posts: bool = False
    overwrite: bool = False
    reading: Reading = field(default_factory=Reading)
    quotes: bool = False
    explain: bool = False


def progress_bars() -> Progress:
    return Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))


def answer_file(
    final: FinalSystem,
    path: Path,
    out: Path,
    options: Options,
    replacing: Callable[[Path], AbstractContextManager[Path]],
) -> list[str]:
    """Write the answers to `out`, through the scratch path of `replacing`. Return notes for the user."""
    parts = Parts(out)
    check_systems(final, allow_sending_posts=options.allow_sending_posts)
    if options.quotes:
        quoting_systems(final)
    word_notes = list(_word_notes(final)) if options.explain else []
    batches = _batch_reader(final, path, options)
    # A bad row must not show only after hours of work.
    survey, typical = _Survey(batches()), final.typical()
    replies = out.with_name(f"{out.name}.replies")
    scorer = FinalScorer(final, options.device, replies)
    parts.create()
    with progress_bars() as progress:
        bar = progress.add_task("Predicting", total=survey.posts)
        run = _Run(
            final,
            scorer,
            options,
            typical,
            parts,
            survey,
            lambda done: progress.update(bar, completed=done),
        )
        answer = run.answer_together if options.rate_match else run.answer_alone
        tables, summary = answer(batches())
    with replacing(out) as scratch:
        WRITERS[out.suffix.lower()](scratch, tables, final.codebook, storage.digest(run.made_from))
    parts.remove()
    notes = [*final.notes, *survey.findings(), *summary.sentences(), *_uncalibrated(final), *word_notes]
    if typical:
        notes += typical.length_warnings(survey.lengths)
        notes += typical.flag_warnings(summary.flagged, summary.answered)
    if run.resumed:
        notes.append(f"{run.resumed} post(s) were answered by an earlier run.")
    if replies.exists():
        notes.append(f"The hosts' replies, which can quote posts, are kept in {replies} for the next run.")
    count = (
        f"{survey.users} user(s)" if final.codebook.are_of_users(final.rules) else f"{survey.posts} post(s)"
    )
    written = f"Wrote {count} to {out}. For research only: decide nothing about a person by them."
    return [*notes, *survey.numbering(), written]


def _batch_reader(final: FinalSystem, path: Path, options: Options) -> Callable[[], Iterable[Rows]]:
    codebook = with_study_columns(final.codebook, final.study).read_as(options.reading, "reading")
    batches = batches_of_users if final.user_tasks else read_batches
    read = partial(batches, path, codebook, options.columns, final.batch_size)
    # A pipe can be read only once, and users' posts are read whole anyway.
    return (
        _read_again_if_large(read) if path.is_file() and not final.user_tasks else cache(lambda: list(read()))
    )


def _read_again_if_large(read: Callable[[], Iterable[Rows]]) -> Callable[[], Iterable[Rows]]:
    """Keep the batches of a small file from the first pass for the second."""
    kept: list[Rows] = []

    def read_and_keep() -> Iterator[Rows]:
        characters = 0
        for rows in read():
            characters += sum(len(text) + ROW_OVERHEAD for text in rows.texts.values())
            kept.append(rows)
            if characters > KEPT_CHARACTERS:
                kept.clear()
            yield rows

    return lambda: kept or read_and_keep()


def _uncalibrated(final: FinalSystem) -> Iterator[str]:
    if final.study.predict.calibrate or final.study.predict.defer:
        for task, rule in final.rules.items():
            if isinstance(rule.task, LabelledTask) and not final.lineup.calibrates_or_defers(task):
                yield f"{task}: its final system can give hard answers, so nothing is calibrated or deferred."


def _word_notes(final: FinalSystem) -> Iterator[str]:
    """Say which predictions the words explain only in part, or not at all."""
    systems = word_weighing_systems(final)
    for task in final.labelled_tasks:
        if task in final.user_tasks:
            yield f"{task}: no words are shown, because this task labels users."
        elif task not in systems:
            yield f"{task}: no words are shown, because no TF-IDF system predicts this task."
        elif task in final.combiners and len(final.combiners[task].used_members) > 1:
            yield (
                f"{task}: the words come from {systems[task].name}. "
                "They do not explain the other members of the ensemble."
            )


def _file_rows(rows: Rows) -> list[int]:
    return [] if rows.has_ids else list(rows.numbers.values())


def _content(rows: Rows) -> str:
    users = _users(rows)
    return storage.digest([list(rows.texts.items()), _file_rows(rows), *(users if users.timelines else ())])


def _users(rows: Rows) -> Users:
    if not (timelines := timelines_of(rows.frame)):
        return NO_USERS
    names = {row_id: rows.user_names[row_id] for row_id in rows.frame.index if row_id in rows.user_names}
    return Users(timelines, names if rows.user_names else None)


class _Survey:
    """What a first pass finds in a file."""

    def __init__(self, batches: Iterable[Rows]) -> None:
        self.lengths: Counter[int] = Counter()
        # The digest of each batch.
        self.contents: list[str] = []
        self._findings: dict[str, int] = {}
        # The first and last row of each batch, if the file has no ids.
        self._ends: list[int] = []
        self.users = 0
        for rows in batches:
            self.lengths.update(map(len, rows.frame["post"]))
            self.contents.append(_content(rows))
            self.users += len(timelines_of(rows.frame))
            self._ends += _file_rows(rows)[:1] + _file_rows(rows)[-1:]
            for finding in rows.findings:
                counted = COUNTED.fullmatch(finding.sentence)
                count, sentence = (int(counted[1]), counted[2]) if counted else (0, finding.sentence)
                self._findings[sentence] = self._findings.get(sentence, 0) + count
        self.posts = self.lengths.total()

    def findings(self) -> list[str]:
        return [f"{count} {text}." if count else f"{text}." for text, count in self._findings.items()]

    def numbering(self) -> Iterator[str]:
        if self._ends:
            yield "The file has no id column, so its posts are numbered from 1."
            if not self.users and (empty := self._ends[-1] - self._ends[0] + 1 - self.posts):
                yield f"{empty} empty row(s) between them have no answer. Pair the two files by {FILE_ROW!r}."


@dataclass
class _Run:
    """The second pass over a file. It skips a batch that was saved from the same posts and system."""

    final: FinalSystem
    scorer: FinalScorer
    options: Options
    typical: Typical | None
    parts: Parts
    survey: _Survey
    # Told how many posts are done.
    show: Callable[[float], None]
    done: int = 0
    resumed: int = 0
    made_from: list[str] = field(default_factory=list)

    def answer_alone(self, batches: Iterable[Rows]) -> tuple[Iterable[pa.Table], Summary]:
        summary = Summary()
        for number, rows, made_from in self._numbered(batches):
            path = self.parts.answers(number)
            if storage.is_current(path, made_from):
                self.resumed += len(rows.texts)
            else:
                predicted = decide(
                    self.final, self._score(rows), rows.texts, _file_rows(rows), users=_users(rows)
                )
                self._add_reasons(predicted, rows.texts)
                table, found = predicted.table, predicted.summary(self.typical).model_dump()
                storage.write_table(path, table.to_pandas(), made_from, table.schema, summary=found)
            summary += Summary.model_validate(storage.read_record(path)["summary"])
        return (pq.read_table(self.parts.answers(number)) for number in range(len(self.made_from))), summary

    def answer_together(self, batches: Iterable[Rows]) -> tuple[Iterable[pa.Table], Summary]:
        """Decide all posts at once, as cutoffs over a file need the scores of all of them."""
        codebook, texts, file_rows = self.final.codebook, {}, []
        tasks = [task for task in codebook.tasks if task in self.final.rules]
        tables, cut = defaultdict(list), defaultdict[str, set[str]](set)
        timelines, names = list[Sequence[str]](), dict[str, str]()
        for number, rows, made_from in self._numbered(batches):
            if scores := self.parts.read_scores(number, made_from, tasks):
                self.resumed += len(rows.texts)
            else:
                self.parts.write_scores(number, made_from, scores := self._score(rows), codebook)
            texts.update(rows.texts)
            file_rows += _file_rows(rows)
            users = _users(rows)
            timelines += users.timelines
            names |= users.names or {}
            for task, table in scores.tables.items():
                tables[task].append(table)
            for system, row_ids in scores.cut.items():
                cut[system] |= row_ids
        whole = Scores({task: pd.concat(tables.pop(task), ignore_index=True) for task in tasks}, cut)
        predicted = decide(
            self.final, whole, texts, file_rows, together=True, users=Users(timelines, names or None)
        )
        self._add_reasons(predicted, texts)
        return [predicted.table], predicted.summary(self.typical)

    def _add_reasons(self, predicted: PredictedPosts, texts: Mapping[str, str]) -> None:
        if self.options.quotes:
            self.scorer.add_quotes(predicted, texts)
        if self.options.explain:
            self.scorer.add_words(predicted, texts)

    def _numbered(self, batches: Iterable[Rows]) -> Iterator[tuple[int, Rows, str]]:
        """Yield each batch between its number and the digest of all that decides its scores."""
        options = self.options
        system = [__version__, self.final.fingerprint(), options.device, options.quotes, options.explain]
        expected = self.survey.contents
        changed = Refusal("The file of posts changed while it was read. Run the command again.")
        for number, rows in enumerate(batches):
            if [_content(rows)] != expected[number : number + 1]:
                raise changed
            self.made_from.append(storage.digest([system, expected[number]]))
            yield number, rows, self.made_from[-1]
            self.done += len(rows.texts)
            self.show(self.done)
        if len(self.made_from) < len(expected):
            raise changed

    def _score(self, rows: Rows) -> Scores:
        return self.scorer.score(
            rows.texts, lambda share: self.show(self.done + share * len(rows.texts)), timelines_of(rows.frame)
        )
