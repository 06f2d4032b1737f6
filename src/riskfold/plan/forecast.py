"""What the GPU jobs of a study will need, before any is submitted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import Split
from riskfold.llm.sizes import USABLE_SHARE, Footprint
from riskfold.plan.job import Job
from riskfold.plan.model_facts import ModelFacts
from riskfold.plan.prepare import Prepared
from riskfold.plan.resources import sharded
from riskfold.plan.throughput import TRAINING, Throughput, on_gpu, scoring_of
from riskfold.plan.token_counts import StudyTokens, TaskTokens, training_tokens
from riskfold.systems.kinds import FullEntry

# Until something is measured: the paper's 80 GB A100, at half its rated bfloat16 operations a second.
ASSUMED_CARD_GB, ASSUMED_RATE = 80, 156e12
GB = 2**30
SOURCES = ["jobs", "smoke", "assumed"]
# The last three fields of a JobForecast.
Memory = tuple[float | None, float | None, float | None]
NO_MEMORY: Memory = None, None, None


@dataclass(frozen=True)
class JobForecast:
    """None is unknown."""

    job: str
    system: str
    done: bool
    gpus: int
    tokens: int | None = None
    hours: float | None = None
    # The least certain of the SOURCES behind `hours`.
    source: str | None = None
    # Per GPU: with the job's budgets, with the longest example alone, and what the card has.
    memory_gb: float | None = None
    least_memory_gb: float | None = None
    card_gb: float | None = None

    @property
    def fits(self) -> bool | None:
        if self.least_memory_gb is None or self.card_gb is None:
            return None
        return self.least_memory_gb <= USABLE_SHARE * self.card_gb


@dataclass
class Forecast:
    jobs: list[JobForecast] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _SystemForecast:
    def __init__(self, inputs: StudyTokens, name: str, card_gb: float | None, site_gpu: str | None) -> None:
        self._inputs, self._plan, self._name = inputs, inputs.plan, name
        self._system = system = self._plan.lineup.systems[name]
        self._settings = settings = system.backbone_settings(self._plan.study)
        self._speed = Throughput.of(self._plan, system)
        self._processes = system.entry.processes if isinstance(system.entry, FullEntry) else 1
        plan = self._plan
        self._steps: dict[Split | None, list[Job]] = {}
        if system.is_trained:
            self._steps[None] = [plan.train_job(name, fold) for fold in plan.folds]
        self._steps |= {split: plan.prediction_jobs(name, split) for split in plan.splits(name)}
        records = [self._speed.any_record, *_finished([job for jobs in self._steps.values() for job in jobs])]
        ran_on_cpu = settings.device == "auto" and not next((on_gpu(one) for one in records if one), True)
        self._gpus = int(not (settings.device == "cpu" or settings.resources.gpus == 0 or ran_on_cpu))
        self._card_gb, self._site_gpu = card_gb, site_gpu

    def _card(self, split: Split | None) -> float:
        """In bytes."""
        entry = self._system.entry
        settings = (
            sharded(self._settings, entry) if isinstance(entry, FullEntry) and not split else self._settings
        )
        named = re.search(r"(\d+)gb", settings.resources.gpu_model or self._site_gpu or "", re.IGNORECASE)
        measured = self._speed.any_record.get("speed", {}).get("card_bytes") or ASSUMED_CARD_GB * GB
        return GB * self._card_gb if self._card_gb else GB * int(named[1]) if named else measured

    def jobs(self) -> Iterator[JobForecast]:
        for split, jobs in self._steps.items():
            yield from self._of_step(jobs, split)

    def _of_step(self, jobs: list[Job], split: Split | None) -> Iterator[JobForecast]:
        """One job for each fold. With no split, they train."""
        gpus, kind = self._gpus * (1 if split else self._processes), self._system.entry.kind
        finished = [record["seconds"] / 3600 for record in _finished(jobs) if on_gpu(record) == bool(gpus)]
        for fold, job in enumerate(jobs):
            tokens, hours, memory = None, None, NO_MEMORY
            if kind != "encoder":
                tasks = self._tasks(split, fold)
                work = {scoring_of(task): own.scoring for task, own in tasks.items()}
                if not split:
                    recipe = self._system.training
                    work = {TRAINING: training_tokens(list(tasks.values()), recipe, self._processes)}
                tokens, hours = sum(work.values()), self._hours(work, gpus)
                memory = self._memory(split, max(own.longest for own in tasks.values()))
            # Other folds of the very same work say more than anything but a real job's rate.
            if finished and not (hours and hours[1] == "jobs"):
                hours = fmean(finished), "jobs"
            duration, source = hours or (None, None)
            yield JobForecast(job.name, self._name, job.is_done(), gpus, tokens, duration, source, *memory)

    def _tasks(self, split: Split | None, fold: int) -> dict[str, TaskTokens]:
        system, posts = self._system, self._inputs.posts(split or "heldout")
        if split in (None, "heldout") and system.entry.per_fold:
            posts = posts[(posts["fold"] == fold) == bool(split)]
        limit = system.training.max_post_tokens
        return {
            task: self._inputs.tokens(system.backbone, task, split or "heldout", limit).of_rows(posts.index)
            for task in system.tasks
        }

    def _hours(self, work: dict[str, int], gpus: int) -> tuple[float, str] | None:
        seconds, sources = self._speed.load_seconds, []
        for name, tokens in work.items():
            whole = name == TRAINING and self._system.entry.kind == "full"
            rate = None if whole else self._speed.tokens_per_second(name)
            if not rate:
                if not (gpus and (shape := self._inputs.facts(self._system.backbone).shape)):
                    return None
                # Forward, backward, forward again under checkpointing, and the weights' own gradients.
                passes = 2 + self._settings.gradient_checkpointing + whole if name == TRAINING else 1
                rate = gpus * ASSUMED_RATE / (2 * passes * shape.layer_weights), "assumed"
            seconds += tokens / rate[0]
            sources.append(rate[1])
        return seconds / 3600, max(sources, key=SOURCES.index)

    def _memory(self, split: Split | None, longest: int) -> Memory:
        if not (self._gpus and (shape := self._inputs.facts(self._system.backbone).shape)):
            return NO_MEMORY
        footprint = Footprint(shape, self._settings, self._system.training)
        budgets = footprint.fitted(card := self._card(split))
        if split:
            least = footprint.scoring(longest, longest)
            usual = footprint.scoring(budgets.token_budget, budgets.cache_budget)
        elif self._system.entry.kind == "full":
            # It cannot lower its budget as it runs.
            share = -(-self._system.training.examples_per_step // self._processes) * longest
            tokens = max(longest, min(share, self._settings.token_budget))
            least = usual = footprint.full_training(tokens, self._processes)
        else:
            tokens = min(budgets.token_budget, self._system.training.examples_per_step * longest)
            least, usual = footprint.training(longest), footprint.training(tokens)
        return max(least, usual) / GB, least / GB, card / GB


def _finished(jobs: list[Job]) -> list[dict[str, Any]]:
    return [storage.read_record(job.stamped[0]) for job in jobs if job.is_done()]


def forecast(prepared: Prepared, card_gb: float | None = None, site_gpu: str | None = None) -> Forecast:
    if prepared.labelled is None:
        raise Refusal("The study's data is not downloaded yet. Run `snakemake fetch`, or give labelled=FILE.")
    inputs, result = StudyTokens(prepared), Forecast()
    for name, system in prepared.plan.lineup.systems.items():
        if not system.backbone:
            continue
        jobs = list(_SystemForecast(inputs, name, card_gb, site_gpu).jobs())
        result.jobs += jobs
        result.warnings += _memory_warnings(name, [job for job in jobs if not job.done])
        if system.entry.kind != "encoder":
            result.warnings += _unknowns(system.backbone, inputs.facts(system.backbone))
    result.warnings = list(dict.fromkeys(result.warnings))
    return result


def _memory_warnings(name: str, jobs: list[JobForecast]) -> Iterator[str]:
    if too_large := [job for job in jobs if job.fits is False]:
        worst = max(too_large, key=lambda job: job.least_memory_gb or 0)
        needed, card = worst.least_memory_gb or 0, worst.card_gb or 0
        yield (
            f"{name}: by this estimate, {len(too_large)} job(s) {'will' if needed > card else 'may'} not fit "
            f"a card of {card:.0f} GB. {worst.job} needs {needed:.0f} GB, and a tenth more to be safe. "
            "Lower training.max_post_tokens or, for full fine-tuning, token_budget."
        )
    elif any((job.memory_gb or 0) > (job.card_gb or 0) for job in jobs):
        yield f"{name}: token_budget or cache_budget is too large for the card, so its jobs will lower them."


def _unknowns(backbone: str, facts: ModelFacts) -> Iterator[str]:
    if not facts.shape:
        yield f"{backbone}: its config.json is out of reach or of an unknown kind, so memory is not checked."
    if not facts.tokenizer:
        yield f"{backbone}: its tokenizer is not at hand, so tokens are counted from words."
