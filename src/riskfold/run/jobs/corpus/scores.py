"""One system's prediction tables for one shard: the only job of a corpus that loads a model."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core import storage
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.core.predictions import write_predictions
from riskfold.data.cells.offsets import stored_text
from riskfold.plan.corpus import CorpusPlan, Shard
from riskfold.plan.plan import Plan
from riskfold.predict.answering import Tables, posts_for
from riskfold.predict.final_system import FinalSystem, join_folds
from riskfold.run.attempts import attempt
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus.posts import in_batches, shard_batches, texts_digest
from riskfold.run.jobs.systems import job_record
from riskfold.run.jobs.workspaces import job_workspace, require_trained_on
from riskfold.store.migrations.faults import checkpoint_digest
from riskfold.systems.workspace import LastModel, Scorer

log = logging.getLogger(__name__)

# No task's name holds a space.
CUT_FILE, UNFINISHED = "cut posts.json", "unfinished batches"


class _ShardScoring:
    """Scores fold by fold and batch by batch. Each batch is saved, and the next attempt skips it."""

    def __init__(self, corpus: CorpusPlan, name: str, shard: Shard) -> None:
        self._plan = plan = corpus.plan
        self._system, self._tasks = plan.lineup.systems[name], corpus.tasks_of[name]
        self._job, self._folds = corpus.score_job(name, shard), plan.folds_of(name, "unlabelled")
        self._batches, self._home = shard_batches(corpus, shard), self._job.output.parent
        if corpus.cheap_members(name):
            final = StoredFinalSystem.load(plan.folder.root, {})
            self._batches = _passed_on_batches(corpus, final, name, shard, self._batches)
        # By fold. Those on a backbone take turns with one model, and so cannot stay open.
        self._kept_open: dict[int, Scorer] = {}
        # All folds share the loaded backbone, and one record.
        last_model, record = LastModel(), dict[str, Any]()
        self._workspaces = {
            fold: replace(
                job_workspace(plan, self._system, fold, "unlabelled"),
                last_model=last_model,
                record=record,
            )
            for fold in self._folds
        }
        work, self._texts = self._workspaces[self._folds[0]], texts_digest(self._batches)
        for fold in self._folds if self._system.traits.stores else []:
            require_trained_on(plan, self._system, fold, work.base_commit)
        read = {"weights": self._job.input_checksums(), "texts": self._texts}
        made_from = storage.digest([self._job.digest, read, work.base_commit])
        self._made_from = checkpoint_digest(
            made_from, self._system, plan.folder, work.base_model, is_shard=True
        )

    def _saved(self, fold: int, batch: int, task: str) -> Path:
        return self._home / UNFINISHED / f"fold{fold}.batch{batch}.{task}.parquet"

    def run(self) -> None:
        started = time.monotonic()
        numbers = range(len(self._batches))
        # All folds use one batch's states or counts of words in turn. Else each loads its weights once.
        by_batch = self._system.traits.reads_once or not self._system.backbone
        for batches in [[number] for number in numbers] if by_batch else [numbers]:
            for fold in self._folds:
                self._score_fold(fold, batches)
        # A cascade may pass on no post.
        files = [*map(self._join, self._tasks if self._batches else []), self._list_cut_posts()]
        work, seconds = self._workspaces[self._folds[0]], time.monotonic() - started
        record = job_record(self._job, self._system, work, seconds)
        self._job.write_record(files, is_large=True, texts=self._texts, **record)
        if self._batches:
            shutil.rmtree(self._home / UNFINISHED)

    def _score_fold(self, fold: int, batches: Sequence[int]) -> None:
        due = [
            number
            for number in batches
            if not all(
                storage.is_current(self._saved(fold, number, task), self._made_from) for task in self._tasks
            )
        ]
        if saved := len(batches) - len(due):
            log.info("Resuming fold %d after %d of %d batches", fold, saved, len(batches))
        if not due:
            return
        scorer = self._kept_open.get(fold) or self._system.open(self._workspaces[fold])
        if not self._system.backbone:
            self._kept_open[fold] = scorer
        for number in due:
            posts = self._batches[number]["text"].map(stored_text).to_dict()
            tables = scorer.score(self._tasks, posts, "unlabelled")
            # Every fold cuts the same posts.
            cut = [key for key in posts if scorer.is_cut(posts[key])] if fold == self._folds[0] else []
            for task, table in tables.items():
                asked = self._plan.codebook.tasks[task]
                write_predictions(self._saved(fold, number, task), table, asked, self._made_from, cut=cut)

    def _join(self, task: str) -> Path:
        """Write one file, with a row group for each batch that holds all its folds."""
        path = self._home / f"{task}.parquet"
        schema = pq.read_schema(self._saved(self._folds[0], 0, task)).remove_metadata()
        with storage.atomic(path) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
            for number in range(len(self._batches)):
                folds = [
                    storage.read_table(self._saved(fold, number, task), self._made_from)
                    for fold in self._folds
                ]
                table = pa.Table.from_pandas(pd.concat(folds), schema, preserve_index=False)
                writer.write_table(table, row_group_size=len(table))
        return path

    def _list_cut_posts(self) -> Path:
        saved = (self._saved(self._folds[0], number, self._tasks[0]) for number in range(len(self._batches)))
        cut = [storage.read_record(path)["cut"] for path in saved]
        storage.write_record(self._home / CUT_FILE, self._job.digest, batches=cut)
        return self._home / CUT_FILE


def run_score(plan: Plan, name: str, shard_name: str) -> None:
    corpus = CorpusPlan.of_job(plan)
    shard = corpus.shards[shard_name]
    job = corpus.score_job(name, shard)
    progress = plan.folder.replies if plan.lineup.systems[name].host else job.output.parent / UNFINISHED
    with attempt(plan.folder, job, progress), refusing_full_disk():
        _ShardScoring(corpus, name, shard).run()


def _read_scores(
    corpus: CorpusPlan, name: str, shard: Shard, texts: str
) -> Iterator[tuple[dict[str, pd.DataFrame], set[str]]]:
    """Yield for each batch a table of all folds for each task, and the posts that were cut.

    `texts` is the `texts_digest` of the shard's posts as they are read now.
    """
    job = corpus.score_job(name, shard)
    job.require_done()
    home = job.output.parent
    if job.result.record["texts"] != texts:
        when = "other posts were passed on" if corpus.cheap_members(name) else "the file was read otherwise"
        raise Refusal(f"{home} was scored when {when}. Delete it, and ask for `corpus` again.")
    if not (cut_by_batch := storage.read_record(home / CUT_FILE)["batches"]):
        return
    with ExitStack() as stack:
        files = {
            task: stack.enter_context(pq.ParquetFile(home / f"{task}.parquet"))
            for task in corpus.tasks_of[name]
        }
        for number, cut in enumerate(cut_by_batch):
            yield {task: file.read_row_group(number).to_pandas() for task, file in files.items()}, set(cut)


def batch_tables(
    corpus: CorpusPlan, final: FinalSystem, name: str, shard: Shard, batches: list[pd.DataFrame]
) -> Iterator[tuple[Tables, set[str]]]:
    """Yield for each of a shard's batches a system's tables, and the posts that it cut."""
    if not corpus.cheap_members(name):
        for tables, cut in _read_scores(corpus, name, shard, texts_digest(batches)):
            yield {(name, task): join_folds([table], final.folds) for task, table in tables.items()}, cut
        return
    passed_on = _passed_on_batches(corpus, final, name, shard, batches)
    stored, (task,) = list(_read_scores(corpus, name, shard, texts_digest(passed_on))), corpus.tasks_of[name]
    cut = set[str]().union(*(of_batch for _, of_batch in stored))
    # Its own batches hold the posts of several of the shard's. The cascade takes the rows that it needs.
    whole = {(name, task): join_folds([tables[task] for tables, _ in stored], final.folds)} if stored else {}
    for posts in batches:
        yield whole, cut.intersection(posts.index)


def _passed_on_batches(
    corpus: CorpusPlan, final: FinalSystem, name: str, shard: Shard, batches: list[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Return the shard's posts that a cascade passes on to this system, in full batches."""
    cheap = [batch_tables(corpus, final, member, shard, batches) for member in corpus.cheap_members(name)]
    passed_on = []
    for posts, *of_members in zip(batches, *cheap, strict=True):
        tables = {key: table for of_member, _ in of_members for key, table in of_member.items()}
        passed_on.append(posts.loc[posts_for(final, name, tables, posts["text"].to_dict())])
    return in_batches(pd.concat(passed_on))
