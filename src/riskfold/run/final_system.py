"""A results folder holds its final system in `predictor.json` and in the folds' models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from riskfold.core import storage
from riskfold.core.codebook import LabelledTask
from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import fit_combiner, read_folds
from riskfold.plan.stored_plans import plan_of_release
from riskfold.predict.final_system import FinalSystem
from riskfold.predict.typical import Flag, Typical, count_flagged
from riskfold.run.jobs.final import fit_to_folds
from riskfold.run.jobs.workspaces import fetched_base_model, require_trained_on, workspace
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.local_models import require_unchanged
from riskfold.store.migrations.faults import WRONG_TOKENS, earlier_fault
from riskfold.study.backbone_files import LocalModel, commits_of
from riskfold.study.high_risk import high_risk_labels
from riskfold.study.releases import EARLIER_RELEASES, WRONG_NF4
from riskfold.systems.base import System
from riskfold.systems.workspace import Scorer, Workspace


class StoredFinalSystem(FinalSystem):
    """The final system of a finished study, with the plan that made it."""

    def __init__(self, plan: Plan, fitted: Mapping[str, Any], local_models: Mapping[str, Path]) -> None:
        super().__init__(
            plan.study,
            plan.codebook,
            plan.lineup,
            fitted,
            fold_count=len(plan.folds),
            notes=plan.notes,
            local_models=local_models,
        )
        self.plan = plan

    @classmethod
    def load(cls, results: Path, moved_models: Mapping[str, Path]) -> Self:
        path = ResultsFolder(results).predictor
        if not results.is_dir() or "plan" not in (record := storage.read_record(path)):
            raise Refusal(
                f"There is no final system to predict with: {path} is missing or damaged. Name one under "
                "`final` in the study's config, and run snakemake to its end. Or give a bundle's folder."
            )
        study = record["plan"]["study"]
        study["results"] = str(results.absolute())
        if not Path(study.get("scratch") or "").expanduser().is_dir():
            study["scratch"] = None
        # 0.2 began to store the combiners, and 0.3 its own version.
        release = record.get("riskfold", EARLIER_RELEASES["combiners" in record])
        plan = plan_of_release(record["plan"], release, str(path))
        refuse_if_any(
            "--model", list(unknown("backbone", moved_models, record["local_models"], "local model"))
        )
        if "combiners" not in record:
            # An upgrade leaves the folds' tables valid, but not the pooled ones.
            record["combiners"] = {
                task: fit_combiner(plan, name, task, read_folds).fitted
                for task, name in plan.study.final.items()
                if name in plan.study.ensembles
            }
        local_models = {name: Path(folder) for name, folder in record["local_models"].items()}
        return cls(plan, record, local_models | {**moved_models})

    def fingerprint(self) -> str:
        jobs = [job for system in self.systems for job in self.plan.final_sources(system.name)]
        weights = [job.result.content_id for job in jobs]
        return storage.digest([self.plan.final_digest(), self.fitted(), weights])

    def typical(self) -> Typical | None:
        plan, flags = self.plan, []
        if not plan.study.has_labels:
            return None
        try:
            lengths = plan.posts("heldout")["post"].str.len()
            for task, rule in self.rules.items():
                if isinstance(rule.task, LabelledTask):
                    fitted, table = fit_to_folds(plan, plan.study.final[task], task)
                    answers = fitted.apply_alone(table).dropna()
                    high = high_risk_labels(plan.study, task, rule.task)
                    for labels in [high] if high else [[label] for label in rule.task.labels]:
                        flagged, answered = count_flagged(answers, labels)
                        users = answered if rule.task.unit == "user" else None
                        flags.append(
                            Flag(task=task, labels=labels, share=flagged / max(answered, 1), users=users)
                        )
        except Refusal:
            # A copy of the folder can lack the posts or their out-of-fold predictions.
            return None
        return Typical(posts=len(lengths), median_characters=lengths.median(), flags=flags)

    def workspace(self, system: System, fold: int, bases: Sequence[LocalModel]) -> Workspace:
        return workspace(self.plan, system, fold, "unlabelled", bases)

    def open(self, system: System, work: Workspace) -> Scorer:
        return system.open(work)

    def require_usable(self) -> None:
        jobs = [job for system in self.systems for job in self.plan.final_train_jobs(system.name)]
        statuses = [job.inspect(fresh=True) for job in jobs]
        for job, status in zip(jobs, statuses, strict=True):
            if status.cause:
                raise Refusal(f"{job.name} is wrong, as {status.cause}. {storage.REMEDY}")
        refuse_if_any(
            "These folds are missing, or were trained with other settings than the final system's",
            [str(status.path.parent) for status in statuses if status.state in ("pending", "stale")],
        )
        refuse_if_any(
            f"{storage.REMEDY} These files are damaged",
            [str(status.path) for status in statuses if status.state == "damaged"],
        )
        super().require_usable()

    def base_models(self, system: System) -> list[LocalModel]:
        if not (models := list(map(self._find_base_model, system.backbones))):
            return []
        for fold in self.folds_of(system) if system.traits.stores and commits_of(models) else []:
            require_trained_on(self.plan, system, fold, commits_of(models))

        # Only now can an earlier release's results be judged, if the model has moved or was not on disk.
        def faults(jobs: list[Job]) -> set[str | None]:
            stored = (job.result for job in jobs if job.result.record)
            return {earlier_fault(result, system, self.plan.folder, models[0].folder) for result in stored}

        of_training = faults(self.plan.final_train_jobs(system.name))
        if WRONG_TOKENS in of_training:
            raise Refusal(f"{system.name} must be trained again, as {WRONG_TOKENS}. Run the workflow again.")
        # The rules were fitted to the held-out answers.
        if WRONG_NF4 in of_training | faults(self.plan.prediction_jobs(system.name, "heldout")):
            raise Refusal(f"{system.name} must be run again, as {WRONG_NF4}. Run the workflow again.")
        return models

    def _find_base_model(self, backbone: str) -> LocalModel:
        if folder := self.local_models.get(backbone):
            if not (folder / "config.json").is_file():
                raise Refusal(f"{folder} holds no model. Say where it is now, with --model {backbone}=DIR.")
            require_unchanged(folder, self.plan.data.models.get(backbone))
            return LocalModel(folder, None)
        if not self.plan.backbone_files.find(backbone):
            self.plan.backbone_files.fetch([backbone])
        return fetched_base_model(self.plan, backbone)
