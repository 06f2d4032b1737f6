"""Every job of a run with no target, whether or not it needs a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from riskfold.plan.plan import Plan
from riskfold.plan.quantised import quantise_job_of
from riskfold.plan.targets import keeps_frozen_cutoffs
from riskfold.store.job import Job
from riskfold.store.store import Store

NOT_RUN_YET = "it has not run yet"


@dataclass(frozen=True)
class StudyJob:
    """One of Snakemake's jobs."""

    # As in `riskfold job KIND`.
    kind: str
    # The system, ensemble or backbone that it is for.
    name: str | None
    done: bool
    # Why a system's job will run.
    reason: str | None = None


def study_jobs(plan: Plan) -> list[StudyJob]:
    return list(_StudyJobs(plan))


class _StudyJobs:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._store = plan, Store(plan.folder)
        self._done: dict[Path, bool] = {}

    def _is_done(self, job: Job) -> bool:
        if job.output not in self._done:
            # The store judges a system's job by its inputs too. Any other job follows an input that reruns.
            inputs = () if job.name else job.inputs
            self._done[job.output] = not self._store.status(job).is_due and all(map(self._is_done, inputs))
        return self._done[job.output]

    def _of_system(self, kind: str, name: str, job: Job) -> StudyJob:
        if self._is_done(job):
            return StudyJob(kind, name, done=True)
        return StudyJob(kind, name, done=False, reason=self._store.status(job).cause or NOT_RUN_YET)

    def __iter__(self) -> Iterator[StudyJob]:
        plan, closing = self._plan, self._closing_jobs()
        targets = [*closing.values(), *plan.new_post_tables()]
        if plan.study.has_labels:
            targets += [job for name in plan.lineup.systems for job in plan.system_jobs(name)]
        needed = {job.output for job in targets}.union(*(job.upstream for job in targets))
        of_systems = [
            (job.name.partition("/")[0], name, job)
            for name in plan.lineup.systems
            for job in plan.system_jobs(name)
            if job.output in needed
        ]
        fold_files = {job.fold_file for _, _, job in of_systems}
        for path in filter(fold_files.__contains__, map(plan.folder.fold, plan.all_folds)):
            # A run mends a fold's file in passing, unless it is missing.
            yield StudyJob("fold", None, path.exists())
        due = {name for _, name, job in of_systems if not self._is_done(job)}
        copies = (quantise_job_of(plan, plan.lineup.systems[name]) for name in sorted(due))
        for job in {job.name: job for job in copies if job}.values():
            yield self._of_system("quantise", job.name.partition("/")[2], job)
        for batch, job in plan.batches_by_digest.values():
            yield self._of_system("read", batch.backbone, job)
        for kind in ("train", "score"):
            yield from (self._of_system(*job) for job in of_systems if job[0] == kind)
        yield from self._pooling(needed)
        yield from (StudyJob(kind, None, self._is_done(job)) for kind, job in closing.items())

    def _pooling(self, needed: set[Path]) -> Iterator[StudyJob]:
        """Yield a job for each system or ensemble and set of posts. It writes the tables of all tasks."""
        by_folder: dict[Path, list[Job]] = {}
        for job in self._plan.pool_jobs():
            by_folder.setdefault(job.output.parent, []).append(job)
        for folder, jobs in by_folder.items():
            if any(job.output in needed for job in jobs):
                yield StudyJob("pool", folder.parent.name, all(map(self._is_done, jobs)))

    def _closing_jobs(self) -> dict[str, Job]:
        plan, study = self._plan, self._plan.study
        if not study.has_labels:
            return {"predictor": plan.predictor_job()}
        jobs = {"metrics": plan.metrics_job(), "tables": plan.tables_job(), "report": plan.report_job()}
        if study.final and not keeps_frozen_cutoffs(plan):
            jobs["predictor"] = plan.predictor_job()
        return jobs | ({"submission": plan.submission_job()} if study.unlabelled else {})
