"""What the rules of `corpus` ask of a study."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from riskfold.core.recipes import Resources
from riskfold.plan.corpus import PREVALENCE, CorpusPlan
from riskfold.plan.quantised import quantise_job_of
from riskfold.plan.targets import table_paths
from riskfold.run.job_words import JobWords, job_words
from riskfold.run.snakemake.workflow import StudyWorkflow, Wildcards, one_of, outputs_of, refusals
from riskfold.store.edits import retire
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.systems.base import Step


def _prevalence_files(folder: ResultsFolder) -> list[Path]:
    return table_paths(folder, [PREVALENCE])


def retire_answers_of_another_system(folder: ResultsFolder) -> None:
    """Move the corpus's answers aside if the predictor was, in a run that has no `corpus`."""
    if folder.corpus_listing.exists() and not folder.predictor.exists():
        parts = folder.corpus_dataset.glob("*.parquet")
        retire(folder, [*parts, folder.corpus_complete, *_prevalence_files(folder)])


class WorkflowWithCorpus(StudyWorkflow):
    """A study with its corpus. A job of the corpus has the wildcard `file` or `shard`, or is its summary."""

    @cached_property
    def corpus(self) -> CorpusPlan:
        """Only looked for if a target needs it, so that its files may be gone for any other."""
        with refusals():
            if self._scheduler.is_main_process:
                return CorpusPlan.find(self.plan)
            return CorpusPlan.of_job(self.plan)

    def hosted_systems(self, is_hosted: bool) -> str:
        systems = self.plan.lineup.systems
        return one_of(name for name in systems if bool(systems[name].host) == is_hosted)

    @property
    def prevalence_files(self) -> list[Path]:
        return _prevalence_files(self.plan.folder)

    def read_job(self, wildcards: Wildcards) -> Job:
        return self.corpus.read_job(self.corpus.files[wildcards.file])

    def system_job(self, wildcards: Wildcards) -> Job:
        if shard := wildcards.get("shard"):
            return self.corpus.score_job(wildcards.system, self.corpus.shards[shard])
        return super().system_job(wildcards)

    def answer_job(self, wildcards: Wildcards) -> Job:
        return self.corpus.answer_job(self.corpus.shards[wildcards.shard])

    def summary_job(self, wildcards: Wildcards) -> Job:
        return self.corpus.summary_job()

    def _copy_of(self, wildcards: Wildcards) -> Path:
        return self.plan.folder.corpus_read(self.corpus.shards[wildcards.shard].file.key)

    def shard_score_inputs(self, wildcards: Wildcards) -> list[Path]:
        if not self._scheduler.is_main_process:
            return [self._copy_of(wildcards)]
        # Or reading the file again, as for another date column, would score it again.
        if not self._store.status(self.system_job(wildcards)).is_due:
            return []
        quantising = quantise_job_of(self.plan, self._system(wildcards))
        inputs = [self._copy_of(wildcards), *([quantising.output] if quantising else [])]
        if cheap := self.corpus.cheap_members(wildcards.system):
            inputs += [self.plan.folder.corpus_scored(name, wildcards.shard) for name in cheap]
            inputs += self.corpus.predictor_inputs
        return inputs

    def answer_inputs(self, wildcards: Wildcards) -> list[Path]:
        scores = [self.plan.folder.corpus_scored(name, wildcards.shard) for name in self.corpus.tasks_of]
        return [self._copy_of(wildcards), *scores, *self.corpus.predictor_inputs]

    def summary_inputs(self, wildcards: Wildcards) -> list[Path]:
        answered = map(self.plan.folder.corpus_answered, self.corpus.shards)
        return [*answered, *outputs_of(self.corpus.heldout_jobs())]

    def corpus_targets(self, wildcards: Wildcards) -> list[Path]:
        """List every shard's files. Unless they are targets, Snakemake does not miss deleted ones."""
        folder, corpus = self.plan.folder, self.corpus
        scores = [folder.corpus_scored(name, shard) for name in corpus.tasks_of for shard in corpus.shards]
        return [folder.corpus_complete, *map(folder.corpus_answered, corpus.shards), *scores]

    def _step(self, wildcards: Wildcards) -> Step:
        return "score" if wildcards.get("shard") or wildcards.get("file") else super()._step(wildcards)

    def _needs(self, wildcards: Wildcards) -> Resources:
        if wildcards.get("file") or (wildcards.get("shard") and not self._system(wildcards).on_cluster):
            return self.corpus.settings.cpu_resources
        return super()._needs(wildcards)

    def _other_jobs(self, planned: list[Any]) -> dict[Any, Job]:
        return {job: self.read_job(job.wildcards) for job in planned if job.wildcards.get("file")}

    def _is_planned(self) -> bool:
        return any(job.rule.name.startswith("corpus_") for job in self._scheduler.planned_jobs())

    def _settle(self, planned: list[Job]) -> None:
        super()._settle(planned)
        if not self.plan.study.corpus:
            retire_answers_of_another_system(self.plan.folder)
            return
        if is_planned := self._is_planned():
            self.corpus.store()
        if corpus := CorpusPlan.last_stored(self.plan):
            self._retire_answers(corpus, is_planned)

    def _retire_answers(self, corpus: CorpusPlan, is_planned: bool) -> None:
        """Move aside the parts of another rule or of a file that is gone. They would pass for current."""
        folder, current = self.plan.folder, set()
        # It has been moved aside if the final system changes.
        if folder.predictor.exists():
            current = {name for name, shard in corpus.shards.items() if corpus.answer_job(shard).is_done()}
        stale = [part for part in folder.corpus_dataset.glob("*.parquet") if part.stem not in current]
        if is_planned or stale or not corpus.summary_job().is_done():
            stale += [folder.corpus_complete, *self.prevalence_files]
        retire(folder, stale)

    def _job_words(self, arguments: Sequence[str]) -> JobWords:
        files = self.corpus.files if arguments[0].startswith("corpus-") else {}
        return job_words(self.plan, arguments, {key: file.path for key, file in files.items()})

    def _further_places(self) -> list[str]:
        if "corpus" not in vars(self) or not self.plan.folder.corpus_complete.exists():
            return []
        return [
            f"Predictions for the corpus: {self.plan.folder.corpus_dataset}",
            f"Prevalence of each label: {self.prevalence_files[0]}",
        ]
