"""What the rules ask of a study, and what happens as a run starts and ends."""

import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast, get_args

from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.core.predictions import NO_FOLD
from riskfold.core.recipes import Resources
from riskfold.core.schema import read_yaml
from riskfold.core.storage import canonical_json
from riskfold.plan.faithfulness import faithfulness_job, rescore_job
from riskfold.plan.plan import PLAN_VARIABLE
from riskfold.plan.prepare import prepare
from riskfold.plan.quantised import quantise_job, quantise_job_of
from riskfold.plan.resources import Site, request
from riskfold.plan.status import fold_warnings
from riskfold.plan.targets import final_targets
from riskfold.run.attempts import require_claim
from riskfold.run.garbage import skip_full_collections
from riskfold.run.job_words import JobWords, job_words
from riskfold.run.messages import say
from riskfold.run.settling import confirm, hold_folder, settle, show_audit
from riskfold.run.snakemake.fast_path_notes import fast_path_notes
from riskfold.run.snakemake.forks import Forks, backbone_imports, is_ours
from riskfold.run.snakemake.scheduler import Scheduler
from riskfold.run.snakemake.slurm_plugin import (
    PLUGIN,
    keep_config_for_job_step,
    leave_own_allocation,
    require_tried_versions,
)
from riskfold.run.snakemake.slurm_watch import watch_slurm_jobs
from riskfold.run.snakemake.terminal import Terminal
from riskfold.store.edits import keep_edits
from riskfold.store.job import Job
from riskfold.store.store import Store
from riskfold.systems.base import Step, System

# Snakemake's: each value is an attribute, and `get` gives None for one that the rule lacks.
Wildcards = Any
# A rule with one of these runs a system, or loads its backbone.
SYSTEM_WILDCARDS = ("system", "backbone", "quantised", "batch")


def one_of(names: Iterable[object]) -> str:
    """Return a wildcard's pattern for these names. With no names, it matches nothing."""
    return "|".join(re.escape(str(name)) for name in names) or "(?!)"


def outputs_of(jobs: Iterable[Job]) -> list[Path]:
    return [job.output for job in jobs]


@contextmanager
def refusals() -> Iterator[None]:
    """Print a refusal as a message and exit. Snakemake would show it as a traceback."""
    try:
        with refusing_full_disk():
            yield
    except Refusal as refusal:
        say(f"riskfold: {refusal}")
        sys.exit(2)


@dataclass(frozen=True)
class Tracked:
    """The two functions of its wildcards by which a rule reruns when its job's digest has changed."""

    # A param. Snakemake sees every change in a string, but not in an object.
    settings: Callable[[Wildcards], str]
    # The results that it waits for. Asking for them also forces a stale job, and skips a cached one.
    inputs: Callable[[Wildcards], list[str]]


class StudyWorkflow:
    """A study within one run of Snakemake."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        skip_full_collections()
        self._scheduler = scheduler = Scheduler(workflow)
        self._terminal = Terminal(scheduler, self._job_words, self._announce_ending)
        if not sys.stderr.isatty():
            # In a file, a download's bar becomes one endless line.
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with refusals():
            # Snakemake keeps the last of two equal keys without a word, and reads 0123 as 83.
            for path in (*scheduler.config_files, *scheduler.profile_files):
                read_yaml(path)
            self._prepared = prepare(config, may_download=scheduler.runs_jobs)
            self._site = Site.parse(scheduler.default_resources, "The profile")
        self.plan = self._prepared.plan
        self.conda_environment = str(scheduler.study_folder / "envs" / "riskfold.yaml")
        self._store = Store(self.plan.folder)
        # The training and scoring that this run's targets need, due or not.
        self._needed: dict[str, Job] = {}
        # The jobs of systems that this run was to make.
        self._attempted: list[Job] = []
        self._is_watching = False
        if scheduler.is_dry_run:
            show_audit(self._prepared)
        if scheduler.is_main_process:
            with refusals():
                for warning in fold_warnings(self._prepared, self._store):
                    say(f"riskfold: {warning}")
        else:
            keep_config_for_job_step()
        # Without SLURM, every job would take this machine's first GPU.
        scheduler.limit_unless_given("local_gpu", 1)
        # Rules find `riskfold` even if its environment was not activated.
        search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        os.environ.update({"PATH": search_path, PLAN_VARIABLE: str(self.plan.path.absolute())})

    def tracked(self, job_of: Callable[[Wildcards], Job]) -> Tracked:
        def inputs(wildcards: Wildcards) -> list[str]:
            with refusals():
                job = job_of(wildcards)
                # Here, because a cluster job goes on to delete its outputs.
                require_claim(self.plan.folder, job)
                if self._scheduler.is_main_process:
                    self._decide(job)
                waits_for = list(map(str, outputs_of([*job.inputs, *job.teachers])))
                return waits_for + self._first_of_equals(job) + self._quantised_backbone(job, wildcards)

        return Tracked(lambda wildcards: canonical_json(job_of(wildcards).settings), inputs)

    def _decide(self, job: Job) -> None:
        """Tell Snakemake what the store says of a job."""
        scheduler, status = self._scheduler, self._store.status(job)
        if not self._is_watching:
            scheduler.skip_cached_jobs(self._when_decided)
            self._is_watching = True
        if job.is_kept:
            self._needed[job.name] = job
        if job.output.parent == self.plan.folder.fold(0).parent:
            # Only deleting or forcing a fold's file reruns its jobs. Any other fault is mended in passing.
            if job.output.exists():
                scheduler.mark_cached(job.output)
        elif status.is_due:
            if job.output.exists():
                scheduler.force([job.output])
        elif job.is_kept or job.name.startswith(("corpus/", "read/")):
            # Snakemake may rerun a cheap job for its files' times, but not one of these.
            scheduler.mark_cached(job.output)

    def _first_of_equals(self, job: Job) -> list[str]:
        """Make a due job wait for an earlier system's with the same digest, whose result it then takes."""
        first = self._by_key.get(job.result.key, job) if job.is_kept else job
        if (
            first.name == job.name
            or not self._scheduler.is_main_process
            or not self._store.status(job).is_due
        ):
            return []
        return [str(first.output)]

    def _quantised_backbone(self, job: Job, wildcards: Wildcards) -> list[str]:
        """Make a due job wait for the quantised copy of its backbone."""
        if not (job.is_kept and self._scheduler.is_main_process and self._store.status(job).is_due):
            return []
        first = quantise_job_of(self.plan, self._system(wildcards))
        return [str(first.output)] if first else []

    @cached_property
    def _by_key(self) -> dict[str, Job]:
        jobs = [job for name in self.plan.lineup.systems for job in self.plan.system_jobs(name)]
        return {job.result.key: job for job in reversed(jobs)}

    def _when_decided(self) -> None:
        """Do what no handler can, since Snakemake calls none in a dry run or with no job to run."""
        scheduler = self._scheduler
        if scheduler.executor_module == PLUGIN:
            # Snakemake is about to make the executor.
            with refusals():
                require_tried_versions()
            leave_own_allocation()
        if scheduler.is_dry_run:
            with refusals():
                self.plan.backbone_files.check_those_on_disk(self._backbones_of(scheduler.planned_jobs()))
        elif self._needed and scheduler.executes and not (scheduler.planned_jobs() or scheduler.is_locked):
            with refusals():
                self._settle([])
            self._needed.clear()

    def _settle(self, planned: list[Job]) -> None:
        settle(self._prepared, self._store, list(self._needed.values()), planned)

    def systems(self, **traits: object) -> str:
        """Return a pattern for the systems that have these traits, or this value of `on_cluster`."""
        return one_of(
            name
            for name, system in self.plan.lineup.systems.items()
            if traits.items() <= (asdict(system.traits) | {"on_cluster": system.on_cluster}).items()
        )

    # The wildcards of a system's rule say which of its jobs is meant.

    def _step(self, wildcards: Wildcards) -> Step:
        if any(map(wildcards.get, ("split", "task", "quantised", "batch"))):
            return "score"
        return "train" if wildcards.get("fold") else "smoke"

    def _system(self, wildcards: Wildcards) -> System:
        if wildcards.get("batch"):
            return cast(System, self.system_job(wildcards).system)
        if backbone := wildcards.get("backbone") or wildcards.get("quantised"):
            return self.plan.frozen_backbone_systems(backbone)[0]
        return self.plan.lineup.systems[wildcards.system]

    def system_job(self, wildcards: Wildcards) -> Job:
        if batch := wildcards.get("batch"):
            return self.plan.batches_by_digest[batch][1]
        if wildcards.get("split") == "heldout" and not self.plan.study.has_labels:
            raise Refusal("labelled: the study has no labelled posts, so it has no scores, tables or report.")
        if backbone := wildcards.get("backbone"):
            return self.plan.smoke_job(backbone)
        if backbone := wildcards.get("quantised"):
            return quantise_job(self.plan, backbone)
        if task := wildcards.get("task"):
            return rescore_job(self.plan, task, wildcards.system, int(wildcards.fold))
        match self._step(wildcards):
            case "train":
                return self.plan.train_job(wildcards.system, int(wildcards.fold))
            case "score":
                return self.plan.score_job(
                    wildcards.system, int(wildcards.get("fold", NO_FOLD)), wildcards.split
                )
            case "smoke":
                return self.plan.system_smoke_job(wildcards.system)

    def _needs(self, wildcards: Wildcards) -> Resources:
        return self._system(wildcards).resources(self._step(wildcards))

    def threads(self, wildcards: Wildcards) -> int:
        threads = self._needs(wildcards).threads
        # Or the first job would take all cores, and those that may run beside it would wait.
        return min(threads, self._scheduler.cores_for_each("local_gpu") or threads)

    def resources(self) -> dict[str, Callable[[Wildcards, int], Any]]:
        """Return a function for each resource of a cluster job."""

        def resource(key: str) -> Callable[[Wildcards, int], Any]:
            def amount(wildcards: Wildcards, attempt: int) -> Any:
                asked = request(self._needs(wildcards), self._step(wildcards), attempt, self._site)
                return asked[key] if key in asked else getattr(self._site, key)

            return amount

        # A resource that no job sets is left to the profile, which may give it as an expression.
        requests = [request(Resources(), "train", 1, self._site)]
        lineup = self.plan.lineup
        on_backbones = [system for name in lineup.backbones for system in lineup.systems_on(name)]
        for system in [*lineup.systems.values(), *on_backbones]:
            requests += [request(system.resources(step), step, 1, self._site) for step in get_args(Step)]
        return {key: resource(key) for asked in requests for key in asked}

    def fold_job(self, wildcards: Wildcards) -> Job:
        return self.plan.fold_job(int(wildcards.fold))

    def names_by_tasks(self) -> dict[tuple[str, ...], list[str]]:
        """Return the systems and ensembles, grouped by the tasks that they answer."""
        groups: dict[tuple[str, ...], list[str]] = {}
        for name, tasks in self.plan.lineup.tasks_of.items():
            groups.setdefault(tuple(tasks), []).append(name)
        return groups

    def tracked_pooling(self) -> Tracked:
        """Track the pooling, where one job of Snakemake's writes each task's table under its own digest."""

        def jobs(wildcards: Wildcards) -> list[Job]:
            name, split = wildcards.name, wildcards.split
            return [self.plan.pool_job(name, split, task) for task in self.plan.lineup.tasks_of[name]]

        def inputs(wildcards: Wildcards) -> list[str]:
            with refusals():
                for job in jobs(wildcards) if self._scheduler.is_main_process else []:
                    self._decide(job)
            return list(dict.fromkeys(str(read.output) for job in jobs(wildcards) for read in job.inputs))

        return Tracked(lambda wildcards: " ".join(job.digest for job in jobs(wildcards)), inputs)

    def submission_files(self, wildcards: Wildcards) -> list[Path]:
        with refusals():
            return final_targets(self.plan)

    def faithfulness_job(self, wildcards: Wildcards) -> Job:
        return faithfulness_job(self.plan)

    def start(self) -> None:
        """Freeze settings and data for the jobs, and fetch the models that they need."""
        plan, scheduler = self.plan, self._scheduler
        if not scheduler.executes:
            return
        planned = scheduler.planned_jobs()
        of_systems = [job for job in planned if any(map(job.wildcards.get, SYSTEM_WILDCARDS))]
        on_cluster = [job for job in of_systems if self._system(job.wildcards).on_cluster]
        systems = dict.fromkeys(self._system(job.wildcards) for job in of_systems)
        with refusals():
            self._prepared.require_scorable()
            if on_cluster and scheduler.submits_jobs and " " in sys.executable:
                raise Refusal(
                    f"Snakemake cannot start cluster jobs from a path with a space: {sys.executable}"
                )
            attempted = {job: self.system_job(job.wildcards) for job in of_systems} | self._other_jobs(
                planned
            )
            jobs = self._attempted = list(attempted.values())
            for system in systems:
                system.check_ready()
            # Before anything is written in private: the models' cache may be shared.
            plan.backbone_files.fetch(self._backbones_of(planned))
            self._settle(jobs)
            self._run_lock = hold_folder(plan.folder)
        scheduler.keep_one_timer()
        echoes = not self._terminal.is_plain
        scheduler.run_local_jobs_by(Forks(self._slow_imports, echoes).runner)
        if not echoes:
            scheduler.silence_local_jobs(is_ours)
        scheduler.before_deleting_outputs(partial(keep_edits, plan.folder))
        watch_slurm_jobs(scheduler.executor, plan.folder, attempted)
        # The stored plan, not files that may be edited while a job waits.
        scheduler.hand_config_to_jobs(plan.path.absolute())

    def _slow_imports(self, job: Any) -> Sequence[str]:
        if not any(map(job.wildcards.get, SYSTEM_WILDCARDS)):
            return ()
        system = self._system(job.wildcards)
        return system.local_imports if self._scheduler.has_local_rule(job) else backbone_imports()

    def _backbones_of(self, planned: list[Any]) -> set[str]:
        """Return the backbones that these jobs of Snakemake's load or fetch."""
        if any(job.rule.name == "fetch" for job in planned):
            return set(self.plan.lineup.backbones)
        of_systems = (job.wildcards for job in planned if any(map(job.wildcards.get, SYSTEM_WILDCARDS)))
        return {backbone for system in map(self._system, of_systems) for backbone in system.backbones}

    def _other_jobs(self, planned: list[Any]) -> dict[Any, Job]:
        """Map Snakemake's cluster jobs that run no system to riskfold's jobs."""
        return {}

    def _job_words(self, arguments: Sequence[str]) -> JobWords:
        return job_words(self.plan, arguments, {})

    def confirm_results(self) -> None:
        with refusals():
            confirm(self.plan.folder, self._needed.values())

    def _announce_ending(self) -> None:
        from riskfold.run.ending import closing_lines  # slow to import, and a dry run never needs it

        with refusals():
            say(*fast_path_notes(self._attempted), *closing_lines(self.plan), *self._further_places())

    def _further_places(self) -> list[str]:
        """Return the lines that say where the results of other targets are."""
        return []

    def salvage_results(self) -> None:
        """Write the tables of the systems that are complete, after a failure."""
        from riskfold.run.jobs.tables import run_partial  # slow to import, and most runs never need it

        self.confirm_results()
        with refusals():
            run_partial(self.plan)
