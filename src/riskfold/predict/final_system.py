"""A study's final system, as `predictor.json` in its results folder describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.core import storage
from riskfold.core.codebook import LabelledTask
from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import fit_combiner, read_folds
from riskfold.plan.upgrade import EARLIER_RELEASES, plan_of_release
from riskfold.predict.typical import Flag, Typical, count_flagged
from riskfold.run.jobs.final import fit_to_folds
from riskfold.run.jobs.workspaces import fetched_base_model, require_trained_on, workspace
from riskfold.store.folder import ResultsFolder
from riskfold.store.local_models import require_unchanged
from riskfold.store.migrations.v0_1 import WRONG_NF4, WRONG_TOKENS, is_earlier, is_from_earlier_cpu_job
from riskfold.study.backbone_files import LocalModel, fetch_models, find_model
from riskfold.study.high_risk import high_risk_labels
from riskfold.systems.base import System
from riskfold.systems.workspace import Scorer, Workspace

# How many posts are answered, and saved, at a time. A batch on a backbone takes far longer.
BATCH_POSTS, BATCH_POSTS_ON_A_BACKBONE = 2048, 1024


@dataclass(frozen=True)
class FinalSystem:
    """A finished study's final system: its plan, and what was fitted to its out-of-fold predictions."""

    plan: Plan
    # Per task.
    rules: dict[str, Rule]
    # Per task that an ensemble answers.
    combiners: dict[str, Combiner]
    # The backbones that are folders, not names on the model hub.
    local_models: dict[str, Path]
    # Per task with probabilities, if the study has `predict.calibrate` or `predict.defer`.
    calibrators: dict[str, Calibrator]
    doubt_cutoffs: dict[str, float]

    @classmethod
    def load(cls, results: Path, moved_models: Mapping[str, Path]) -> Self:
        path = ResultsFolder(results).predictor
        if not results.is_dir() or "plan" not in (record := storage.read_record(path)):
            raise Refusal(
                f"{path} is missing or damaged. Give a bundle, or the results folder of a study that names "
                "its `final` system, after running snakemake to its end or with this file as its target."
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
            # riskfold 0.1 stored none. An upgrade leaves the folds' tables valid, not pooled ones.
            record["combiners"] = {
                task: fit_combiner(plan, name, task, read_folds).fitted
                for task, name in plan.study.final.items()
                if name in plan.study.ensembles
            }
        local_models = {name: Path(folder) for name, folder in record["local_models"].items()}
        return cls.from_fitted(plan, record, local_models | {**moved_models})

    @classmethod
    def from_fitted(cls, plan: Plan, fitted: Mapping[str, Any], local_models: dict[str, Path]) -> Self:
        rules, combiners = {}, {}
        for task, name in plan.study.final.items():
            rule = plan.lineup.rule(name, task)
            if combiner := plan.lineup.combiner(name, task):
                combiners[task] = combiner.with_fitted(fitted["combiners"][task])
                rule = combiners[task].rule_after(rule)
            rules[task] = rule.with_fitted(fitted["rules"][task]) if rule.learns else rule
        calibrators = {
            task: Calibrator(cast(LabelledTask, plan.codebook.tasks[task]), numbers)
            for task, numbers in fitted.get("calibrators", {}).items()
        }
        return cls(plan, rules, combiners, local_models, calibrators, fitted.get("doubt_cutoffs", {}))

    def fitted(self) -> dict[str, Any]:
        """What `from_fitted` reads, as plain JSON values."""
        return {
            "rules": {task: rule.fitted for task, rule in self.rules.items()},
            "combiners": {task: combiner.fitted for task, combiner in self.combiners.items()},
            "calibrators": {task: calibrator.fitted for task, calibrator in self.calibrators.items()},
            "doubt_cutoffs": self.doubt_cutoffs,
        }

    def fingerprint(self) -> str:
        """A digest of all that decides its answers, the trained weights included."""
        jobs = [job for system in self.systems for job in self.plan.final_sources(system.name)]
        weights = [job.result.content_id for job in jobs]
        return storage.digest([self.plan.final_digest(), self.fitted(), weights])

    def typical(self) -> Typical | None:
        """None for a copy of the folder that lacks the posts or their out-of-fold predictions."""
        plan, flags = self.plan, []
        try:
            lengths = plan.posts("heldout")["post"].str.len()
            for task, rule in self.rules.items():
                if isinstance(rule.task, LabelledTask):
                    fitted, table = fit_to_folds(plan, plan.study.final[task], task)
                    answers = fitted.apply_alone(table).dropna()
                    high = high_risk_labels(plan.study, task, rule.task)
                    for labels in [high] if high else [[label] for label in rule.task.labels]:
                        flagged, answered = count_flagged(answers, labels)
                        flags.append(Flag(task=task, labels=labels, share=flagged / max(answered, 1)))
        except Refusal:
            return None
        return Typical(posts=len(lengths), median_characters=lengths.median(), flags=flags)

    @property
    def systems(self) -> list[System]:
        """Those that the final system uses. Systems that can share a loaded backbone follow each other."""
        used = filter(self.tasks_of, self.plan.lineup.systems.values())
        return sorted(used, key=lambda system: (system.backbone or "", system.traits.stores == "model"))

    @property
    def batch_size(self) -> int:
        return BATCH_POSTS_ON_A_BACKBONE if any(system.backbone for system in self.systems) else BATCH_POSTS

    def tasks_of(self, system: System) -> list[str]:
        """Those of its tasks that the final system takes from it."""
        return [
            task
            for task, name in self.plan.study.final.items()
            if system.name in (self.combiners[task].used_members if task in self.combiners else [name])
        ]

    def folds_of(self, system: System) -> list[int]:
        """Those that answer new posts."""
        return self.plan.folds_of(system.name, "unlabelled")

    def workspace(self, system: System, fold: int, base_model: LocalModel | None) -> Workspace:
        return workspace(self.plan, system, fold, "unlabelled", base_model)

    def open(self, system: System, work: Workspace) -> Scorer:
        return system.open(work)

    def require_usable(self) -> None:
        self.require_trained()
        for system in self.systems:
            if not system.traits.answers_new_posts:
                raise Refusal(
                    f"The final system uses {system.name}, whose answers come from a file. "
                    "It cannot read new posts."
                )

    def require_trained(self) -> None:
        jobs = [job for system in self.systems for job in self.plan.final_train_jobs(system.name)]
        findings = [job.inspect(fresh=True) for job in jobs]
        for job, finding in zip(jobs, findings, strict=True):
            if finding.state == "other" and job.result.inspect().state == "intact":
                raise Refusal(f"{job.name} is wrong, as {job.earlier_fault(job.result)}. {storage.REMEDY}")
        refuse_if_any(
            "These folds are missing, or were trained with other settings than the final system's",
            [str(path.parent) for state, path in findings if state in ("missing", "other")],
        )
        refuse_if_any(
            f"{storage.REMEDY} These files are damaged",
            [str(path) for state, path in findings if state == "damaged"],
        )

    def base_model(self, system: System) -> LocalModel | None:
        """The files of its backbone. One from the hub is fetched if need be, at the folds' commit."""
        model, records = (
            self._find_base_model(system),
            [job.result.record for job in self.plan.final_train_jobs(system.name)],
        )
        if (
            model
            and any(map(is_earlier, records))
            and self.plan.lineup.pretrained[system.name].had_wrong_tokens(model.folder)
        ):
            raise Refusal(f"{system.name} must be trained again, as {WRONG_TOKENS}. Run the workflow again.")
        if model and self.plan.lineup.pretrained[system.name].splits_nf4_blocks(model.folder):
            # The rules were fitted to the held-out answers.
            records += [job.result.record for job in self.plan.prediction_jobs(system.name, "heldout")]
            if any(map(is_from_earlier_cpu_job, records)):
                raise Refusal(f"{system.name} must be run again, as {WRONG_NF4}. Run the workflow again.")
        return model

    def _find_base_model(self, system: System) -> LocalModel | None:
        if (backbone := system.backbone) is None:
            return None
        if folder := self.local_models.get(backbone):
            if not (folder / "config.json").is_file():
                raise Refusal(f"{folder} holds no model. Say where it is now, with --model {backbone}=DIR.")
            require_unchanged(folder, self.plan.data.models.get(backbone))
            return LocalModel(folder, None)
        if not find_model(self.plan, self.plan.study.backbones[backbone]):
            fetch_models(self.plan, [backbone])
        model = fetched_base_model(self.plan, system)
        if model and system.traits.stores:
            for fold in self.folds_of(system):
                require_trained_on(self.plan, system, fold, model.commit)
        return model
