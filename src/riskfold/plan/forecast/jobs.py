"""What the GPU jobs and hosted models of a study will need, before any job starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pandas as pd

from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split
from riskfold.core.recipes import Resources
from riskfold.llm.sizes import USABLE_SHARE
from riskfold.plan.earlier_scores import earlier_scores, unscored
from riskfold.plan.forecast.model_facts import ModelFacts
from riskfold.plan.forecast.request_counts import RequestForecast, request_forecasts
from riskfold.plan.forecast.study_jobs import NOT_RUN_YET
from riskfold.plan.forecast.throughput import Throughput, on_gpu
from riskfold.plan.forecast.token_counts import StudyTokens
from riskfold.plan.prepare import Prepared
from riskfold.plan.status import fold_warnings
from riskfold.store.job import Job
from riskfold.store.store import Store
from riskfold.systems.pretrained import Pretrained
from riskfold.systems.workload import TRAINING_WORK, StatesWorkload, Work, Workload

# Until something is measured: the paper's 80 GB A100, at half its rated bfloat16 operations a second.
ASSUMED_GPU_GB, ASSUMED_RATE = 80, 156e12
GB = 2**30
SOURCES = ["jobs", "smoke", "assumed"]
# The last three fields of a JobForecast.
Memory = tuple[float | None, float | None, float | None]
NO_MEMORY: Memory = None, None, None


@dataclass(frozen=True)
class JobForecast:
    """What one job will take. None is unknown."""

    job: str
    system: str
    done: bool
    gpus: int
    tokens: int | None = None
    hours: float | None = None
    # The least certain of the SOURCES behind `hours`.
    source: str | None = None
    # Per GPU: with the job's budgets, with the longest example alone, and what the GPU has.
    memory_gb: float | None = None
    least_memory_gb: float | None = None
    card_gb: float | None = None
    # Why it will run.
    reason: str | None = None
    # Of the states that a job of reading stores.
    stored_gb: float | None = None

    @property
    def fits(self) -> bool | None:
        if self.least_memory_gb is None or self.card_gb is None:
            return None
        return self.least_memory_gb <= USABLE_SHARE * self.card_gb


@dataclass
class Forecast:
    """The estimates of all jobs that run on a backbone or ask a host, with any warnings."""

    jobs: list[JobForecast] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hosted: list[RequestForecast] = field(default_factory=list)


class SystemForecast:
    """The jobs of one system. A split of None stands for its training."""

    def __init__(
        self,
        inputs: StudyTokens,
        store: Store,
        system: Pretrained,
        gpu_gb: float | None,
        site_gpu: str | None,
    ) -> None:
        plan = inputs.plan
        self._inputs, self._system, self._settings = inputs, system, system.backbone_settings
        self._store, self._workload = store, inputs.workload(system)
        self._speed = Throughput.of(plan, system)
        self._steps: dict[Split | None, list[Job]] = {None: plan.train_jobs(system.name)}
        self._steps |= {split: plan.prediction_jobs(system.name, split) for split in plan.splits(system.name)}
        records = [self._speed.any_record, *_finished([job for jobs in self._steps.values() for job in jobs])]
        ran_on_gpu = next((on_gpu(record) for record in records if record), True)
        self._on_cpu = self._settings.device == "cpu" or (self._settings.device == "auto" and not ran_on_gpu)
        self._gpu_gb, self._site_gpu = gpu_gb, site_gpu

    def _resources(self, split: Split | None) -> Resources:
        return self._system.resources("score" if split else "train")

    def _gpu_bytes(self, split: Split | None) -> float:
        if self._gpu_gb:
            return GB * self._gpu_gb
        if named := re.search(
            r"(\d+)gb", self._resources(split).gpu_model or self._site_gpu or "", re.IGNORECASE
        ):
            return GB * int(named[1])
        return self._speed.any_record.get("speed", {}).get("card_bytes") or ASSUMED_GPU_GB * GB

    def jobs(self) -> Iterator[JobForecast]:
        if isinstance(self._workload, StatesWorkload):
            yield from self._of_reading(self._workload)
            return
        for split, jobs in self._steps.items():
            yield from self._of_step(jobs, split)

    def _of_reading(self, workload: StatesWorkload) -> Iterator[JobForecast]:
        """Estimate the batches of its first backbone. Its other jobs load no model."""
        plan, system = self._inputs.plan, self._system
        gpus = 0 if self._on_cpu else self._resources("heldout").gpus or 0
        reader = plan.lineup.reading_once[system.name].readers[system.backbone]
        for job in plan.reading_jobs(system.name):
            if (batch := plan.batches_by_digest[job.digest][0]).reader != reader:
                continue
            texts, status = list(self._inputs.texts_of(batch)), self._store.status(job)
            work = workload.reading(texts, batch.statements)
            hours, source = self._hours(workload, work.tokens, gpus) or (None, None)
            memory = self._memory(workload, "heldout", work) if gpus else NO_MEMORY
            reason = (status.cause or "these posts are not encoded yet") if status.is_due else None
            size, tokens = workload.stored_bytes(len(texts), len(batch.statements)), sum(work.tokens.values())
            yield JobForecast(
                job.name,
                system.name,
                not status.is_due,
                gpus,
                tokens,
                hours,
                source,
                *memory,
                reason,
                size and size / GB,
            )

    def _of_step(self, jobs: list[Job], split: Split | None) -> Iterator[JobForecast]:
        """Estimate one step's job for each fold."""
        system, gpus = self._system, 0 if self._on_cpu else self._resources(split).gpus or 0
        finished = [record["seconds"] / 3600 for record in _finished(jobs) if on_gpu(record) == bool(gpus)]
        for fold, job in enumerate(jobs):
            tokens, hours, memory = None, None, NO_MEMORY
            if self._workload:
                work = self._work(self._workload, split, fold, job)
                tokens, hours = sum(work.tokens.values()), self._hours(self._workload, work.tokens, gpus)
                if gpus:
                    memory = self._memory(self._workload, split, work)
            # Other folds of the very same work say more than anything but a real job's rate.
            if finished and not (hours and hours[1] == "jobs"):
                hours = fmean(finished), "jobs"
            duration, source = hours or (None, None)
            status = self._store.status(job)
            reason = (status.cause or NOT_RUN_YET) if status.is_due else None
            done = not status.is_due
            yield JobForecast(job.name, system.name, done, gpus, tokens, duration, source, *memory, reason)

    def on_new_posts(self, tasks: list[str], sample: pd.Series, posts: float) -> JobForecast:
        """Estimate a job in which every fold answers this many posts like those of the sample."""
        system, heldout = self._system, self._steps["heldout"]
        gpus = 0 if self._on_cpu else self._resources("unlabelled").gpus or 0
        passes = 1 if system.traits.reads_once else len(self._inputs.plan.folds_of(system.name, "unlabelled"))
        answers, tokens, hours = posts * passes, None, None
        if self._workload:
            work = self._workload.scoring(tasks, sample, answers / len(sample)).tokens
            tokens, hours = sum(work.values()), self._hours(self._workload, work, gpus)
        if not (hours or system.traits.reads_once) and len(finished := _finished(heldout)) == len(heldout):
            seconds = sum(record["seconds"] for record in finished)
            hours = answers * seconds / len(self._inputs.posts("heldout")) / 3600, "jobs"
        duration, source = hours or (None, None)
        return JobForecast("", system.name, False, gpus, tokens, duration, source)

    def _work(self, workload: Workload, split: Split | None, fold: int, job: Job) -> Work:
        if split is None:
            return workload.training(self._inputs.training_posts(self._system, fold))
        posts = self._inputs.scored_posts(self._system, split, fold)
        earlier = earlier_scores(self._inputs.plan, job, posts)
        # A job with no new post still loads its model. One post stands for that.
        new = list(unscored(posts, earlier)) or posts.index[:1]
        return workload.scoring(self._system.tasks, posts[new] if earlier else posts)

    def _hours(self, workload: Workload, work: dict[str, int], gpus: int) -> tuple[float, str] | None:
        seconds, sources = self._speed.load_seconds, []
        for name, tokens in work.items():
            whole = name == TRAINING_WORK and self._system.traits.stores == "model"
            rate = None if whole else self._speed.tokens_per_second(name)
            if not rate:
                if not (gpus and (shape := workload.shape)):
                    return None
                # Forward, backward, forward again under checkpointing, and the weights' own gradients.
                passes = 2 + self._settings.gradient_checkpointing + whole if name == TRAINING_WORK else 1
                # The GPUs that a model is spread over work in turn.
                at_once = gpus if whole else 1
                rate = at_once * ASSUMED_RATE / (2 * passes * shape.active_weights), "assumed"
            seconds += tokens / rate[0]
            sources.append(rate[1])
        return seconds / 3600, max(sources, key=SOURCES.index)

    def _memory(self, workload: Workload, split: Split | None, work: Work) -> Memory:
        if not workload.shape:
            return NO_MEMORY
        gpu_bytes = self._gpu_bytes(split)
        least, usual = workload.memory(work, gpu_bytes)
        return max(least, usual) / GB, least / GB, gpu_bytes / GB


def _finished(jobs: list[Job]) -> list[dict[str, Any]]:
    return [job.result.record for job in jobs if job.is_done()]


def forecast(prepared: Prepared, gpu_gb: float | None = None, site_gpu: str | None = None) -> Forecast:
    if prepared.awaits_download:
        raise Refusal("The study's data is not downloaded yet. Run `snakemake fetch`, or give labelled=FILE.")
    inputs, store = StudyTokens(prepared), Store(prepared.plan.folder)
    result = Forecast(warnings=list(fold_warnings(prepared, store)))
    for name, system in prepared.plan.lineup.pretrained.items():
        for part in map(system.on_backbone, system.backbones):
            # Systems share what their backbones read.
            listed = {job.job for job in result.jobs}
            jobs = [
                job
                for job in SystemForecast(inputs, store, part, gpu_gb, site_gpu).jobs()
                if job.job not in listed
            ]
            result.jobs += jobs
            result.warnings += _memory_warnings(name, [job for job in jobs if not job.done])
            if inputs.workload(part):
                result.warnings += _unknowns(part.backbone, inputs.facts(part.backbone))
    result.hosted = list(request_forecasts(inputs, store))
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def _memory_warnings(name: str, jobs: list[JobForecast]) -> Iterator[str]:
    if too_large := [job for job in jobs if job.fits is False]:
        worst = max(too_large, key=lambda job: job.least_memory_gb or 0)
        needed, available = worst.least_memory_gb or 0, worst.card_gb or 0
        verb = "will" if needed > available else "may"
        yield (
            f"{name}: by this estimate, {len(too_large)} job(s) {verb} not fit "
            f"a GPU of {available:.0f} GB. {worst.job} needs {needed:.0f} GB, plus 10% to be safe. "
            "Lower training.max_post_tokens, or spread the model with the backbone's resources.gpus. "
            "For full fine-tuning, lower token_budget."
        )
    elif any((job.memory_gb or 0) > (job.card_gb or 0) for job in jobs):
        yield f"{name}: token_budget or cache_budget is too large for the GPU, so its jobs will lower them."


def _unknowns(backbone: str, facts: ModelFacts) -> Iterator[str]:
    if not facts.shape:
        yield f"{backbone}: its config.json is unavailable or of an unknown kind, so memory is not estimated."
    if not facts.tokenizer:
        yield f"{backbone}: its tokenizer is unavailable, so tokens are estimated from words."
