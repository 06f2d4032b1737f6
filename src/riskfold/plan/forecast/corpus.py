"""What the target `corpus` will need, for `riskfold plan`."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from riskfold.combine.cascade import PassedShares, passed_shares
from riskfold.core.errors import Refusal
from riskfold.plan.corpus import CorpusFile, CorpusPlan, reading_of
from riskfold.plan.forecast.jobs import SystemForecast
from riskfold.plan.forecast.sampling import Sample, sample
from riskfold.plan.forecast.token_counts import StudyTokens
from riskfold.plan.pooling import read_pooled
from riskfold.plan.prepare import Prepared
from riskfold.store.store import Store

ALL = PassedShares(1, 1)


@dataclass
class ShardsForecast:
    """The shards that one system has yet to score. None is unknown."""

    system: str
    jobs: int = 0
    posts: int = 0
    gpus: int = 0
    tokens: int | None = None
    hours: float | None = None
    longest_job_hours: float | None = None
    # As that of a `JobForecast`.
    source: str | None = None


@dataclass
class CorpusForecast:
    """A corpus's size, and the work that is left. A large file's posts are estimated until it is read."""

    files: int = 0
    shards: int = 0
    posts: int = 0
    systems: list[ShardsForecast] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def corpus_forecast(prepared: Prepared) -> CorpusForecast:
    """Estimate the corpus's jobs. A refusal is only a warning here, as the study can still run."""
    try:
        corpus = CorpusPlan.find(prepared.plan, is_estimate=True)
    except Refusal as refusal:
        return CorpusForecast(warnings=[str(refusal)])
    result, samples = CorpusForecast(len(corpus.files), len(corpus.shards)), {}
    for file in corpus.files.values():
        try:
            samples[file] = _sample(corpus, file)
        except Refusal as refusal:
            result.warnings.append(
                f"The estimate leaves out {file.path}, whose start is unreadable: {refusal}"
            )
    result.posts = sum(found.posts for found in samples.values())
    inputs, store = StudyTokens(prepared), Store(corpus.folder)
    for name in corpus.tasks_of:
        if not (shares := _shares_scored(corpus, name)):
            result.warnings.append(
                f"{name}: the estimate counts every post. "
                "Once the study has run, it counts only the posts that the cascade passes on."
            )
        result.systems.append(due := _shards_forecast(corpus, name, samples, inputs, store, shares or ALL))
        system = corpus.plan.lineup.systems[name]
        if (due.longest_job_hours or 0) * 60 > (minutes := system.resources("score").score_minutes):
            result.warnings.append(
                f"{name}: a shard of the corpus takes {due.longest_job_hours:.1f} hours, so it will go on in "
                f"further jobs after {minutes} minutes. Raise score_minutes, or lower corpus.shard_mb."
            )
        if system.host and due.posts:
            requests = due.posts * len(corpus.tasks_of[name]) * len(corpus.plan.folds_of(name, "unlabelled"))
            result.warnings.append(
                f"{name}: the corpus takes {requests:,} requests to {system.host}, or more."
            )
    return result


def _sample(corpus: CorpusPlan, file: CorpusFile) -> Sample:
    if not corpus.read_job(file).is_done():
        return sample(Path(file.path), *reading_of(corpus.plan))
    with pq.ParquetFile(corpus.folder.corpus_posts(file.key)) as copy:
        return Sample(copy.read_row_group(0)["text"].to_pandas(), copy.metadata.num_rows)


def _shares_scored(corpus: CorpusPlan, name: str) -> PassedShares | None:
    """Return how much of the corpus a system scores, or None if a cascade is yet to show that."""
    plan = corpus.plan
    if not (task := plan.lineup.passed_on_to.get(name)):
        return ALL
    if not plan.pool_job(cascade := plan.study.final[task], "heldout", task).is_done():
        return None
    return passed_shares(read_pooled(plan, cascade, "heldout", task), plan.posts("heldout")["post"])


def _shards_forecast(
    corpus: CorpusPlan,
    name: str,
    samples: dict[CorpusFile, Sample],
    inputs: StudyTokens,
    store: Store,
    shares: PassedShares,
) -> ShardsForecast:
    total, on_backbone = ShardsForecast(name), corpus.plan.lineup.pretrained.get(name)
    of_system = SystemForecast(inputs, store, on_backbone, None, None) if on_backbone else None
    for file, found in samples.items():
        if not (jobs := sum(store.status(corpus.score_job(name, shard)).is_due for shard in file.shards)):
            continue
        posts_each = found.posts / file.shard_count
        total.jobs, total.posts = total.jobs + jobs, total.posts + round(jobs * posts_each * shares.of_posts)
        if not of_system:
            continue
        job = of_system.on_new_posts(corpus.tasks_of[name], found.texts, posts_each * shares.of_work)
        total.gpus, total.source = job.gpus, job.source
        if job.tokens is not None:
            total.tokens = (total.tokens or 0) + jobs * job.tokens
        if job.hours is not None:
            total.hours = (total.hours or 0) + jobs * job.hours
            total.longest_job_hours = max(total.longest_job_hours or 0, job.hours)
    return total
