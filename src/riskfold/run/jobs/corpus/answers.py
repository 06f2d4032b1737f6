"""A shard's part of the dataset, from its stored scores, and the counts that the summary adds up."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.analysis.prevalence.covariates import TextCovariates
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.data.cells.offsets import stored_text
from riskfold.data.corpus.matching import text_key_digest
from riskfold.data.tools.reddit import is_placeholder
from riskfold.plan.corpus import CorpusPlan, Shard
from riskfold.plan.plan import Plan
from riskfold.predict.answering import Scores, combine, decide
from riskfold.predict.final_system import FinalSystem
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus.counts import GROUPS, post_counts
from riskfold.run.jobs.corpus.posts import shard_batches
from riskfold.run.jobs.corpus.scored import IS_COUNTED, IS_LEARNT
from riskfold.run.jobs.corpus.scores import batch_tables


def run_answer(plan: Plan, shard_name: str) -> None:
    corpus = CorpusPlan.of_job(plan)
    shard = corpus.shards[shard_name]
    job, part, batches = (
        corpus.answer_job(shard),
        plan.folder.corpus_part(shard_name),
        shard_batches(corpus, shard),
    )
    final = StoredFinalSystem.load(corpus.folder.root, {})
    texts = pd.concat(posts["text"] for posts in batches)
    placeholders = texts.map(is_placeholder)
    digests = texts.map(text_key_digest)
    learnt = digests.isin(_training_texts(final)) & ~placeholders
    counted = ~placeholders & ~learnt
    tables, of_batches = zip(*_answers(corpus, final, shard, batches), strict=True)
    table = pa.concat_tables(tables)
    with storage.atomic(part) as scratch:
        pq.write_table(table, scratch, compression="zstd")
    counts = pd.concat(of_batches)[counted].groupby(GROUPS, as_index=False).sum()
    storage.write_table(corpus.folder.corpus_counts(shard.name), counts, job.digest)
    index = (
        pd.concat(batches)
        .drop(columns="row")
        .assign(text=digests, **{IS_COUNTED: ~placeholders, IS_LEARNT: learnt})
    )
    storage.write_table(corpus.folder.corpus_index(shard.name), index, job.digest)
    noted = {"placeholders": int(placeholders.sum()), "learnt": int(learnt.sum())}
    if shard.number == 1:
        # It answers for its whole file, since the summary does not need the copy.
        noted |= {name: corpus.read_job(shard.file).result.record[name] for name in ("dropped", "no_user")}
    job.write_record(
        [part, corpus.folder.corpus_counts(shard.name), corpus.folder.corpus_index(shard.name)],
        is_large=True,
        noted=noted,
        lengths=_lengths(texts[counted]),
    )


def _training_texts(final: StoredFinalSystem) -> set[str]:
    """Return the `text_key_digest` of each training post. The system's error rates do not hold for them."""
    data, stored = final.plan.data, []
    if any(system.traits.per_fold for system in final.systems):
        stored.append(data.training or data.labelled)
    if any(system.entry.teacher for system in final.systems):
        stored.append(str(data.transfer))
    return {text_key_digest(post) for made_from in stored for post in final.plan.stored(made_from)["post"]}


def _lengths(texts: pd.Series) -> list[tuple[int, int]]:
    """Count the posts by their number of characters, rounded to two digits to keep the list short."""
    return sorted(Counter(int(float(f"{len(text.strip()):.2g}")) for text in texts).items())


def _answers(
    corpus: CorpusPlan, final: FinalSystem, shard: Shard, batches: list[pd.DataFrame]
) -> Iterator[tuple[pa.Table, pd.DataFrame]]:
    """Yield each batch's answers, with the file and the month, and its counts."""
    if {system.name: set(final.tasks_of(system)) for system in final.systems} != {
        name: set(tasks) for name, tasks in corpus.tasks_of.items()
    }:
        raise Refusal("Another candidate has been chosen since this run began. Ask for `corpus` again.")
    stored = {name: batch_tables(corpus, final, name, shard, batches) for name in corpus.tasks_of}
    covariates = TextCovariates(corpus.plan.posts("heldout")["post"])
    for posts in batches:
        tables, cut, texts = dict[tuple[str, str], pd.DataFrame](), {}, posts["text"].to_dict()
        for system in final.systems:
            of_tasks, cut_posts = next(stored[system.name])
            tables.update(of_tasks)
            if system.backbone:
                cut[system.name] = cut_posts
        scores = Scores(combine(final, tables, texts), cut)
        answers = decide(final, scores, texts, posts["row"].tolist()).table
        located = (
            answers.set_column(0, "row_id", pa.array(posts["row_id"], pa.string()))
            .append_column("source file", pa.array([shard.file.path] * len(posts), pa.string()))
            .append_column("month posted", pa.array(posts["month"], pa.string(), from_pandas=True))
        )
        of_texts = covariates.of(posts["text"].map(stored_text))
        yield located, post_counts(final, posts, scores, answers, of_texts)
