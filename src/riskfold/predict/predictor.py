"""A study's final system, as `predictor.json` in its results folder describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule
from riskfold.core import storage
from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.local_models import require_unchanged
from riskfold.plan.models import LocalModel, fetch_models, find_model
from riskfold.plan.plan import Plan
from riskfold.run.pooling import fit_combiner, read_folds
from riskfold.run.workspaces import fetched_base_model, require_trained_on
from riskfold.systems.base import System


@dataclass(frozen=True)
class Predictor:
    """A finished study's final system: its plan, and what was fitted to its out-of-fold predictions."""

    plan: Plan
    # Per task.
    rules: dict[str, Rule]
    # Per task that an ensemble answers.
    combiners: dict[str, Combiner]
    # The backbones that are folders, not names on the model hub.
    local_models: dict[str, Path]

    @classmethod
    def load(cls, results: Path, moved_models: Mapping[str, Path]) -> Self:
        path = ResultsFolder(results).predictor
        if not results.is_dir() or "plan" not in (record := storage.read_record(path)):
            raise Refusal(
                f"{path} is missing or damaged. Give the results folder of a study that names its `final` "
                "system, after running snakemake to its end or with this file as its target."
            )
        study = record["plan"]["study"]
        study["results"] = str(results.absolute())
        if not Path(study.get("scratch") or "").expanduser().is_dir():
            study["scratch"] = None
        plan = Plan.parse(record["plan"], str(path))
        refuse_if_any(
            "--model", list(unknown("backbone", moved_models, record["local_models"], "local model"))
        )
        rules, combiners = {}, {}
        for task, name in plan.study.final.items():
            rule = plan.lineup.rule(name, task)
            rules[task] = rule.with_fitted(record["rules"][task]) if rule.learns else rule
            if not (combiner := plan.lineup.combiner(name, task)):
                continue
            if "combiners" in record:
                combiners[task] = combiner.with_fitted(record["combiners"][task])
            else:
                # riskfold 0.1 stored none. The folds' tables stay valid after an upgrade; pooled ones do not.
                combiners[task] = fit_combiner(plan, name, task, read_folds)
        local_models = {name: Path(folder) for name, folder in record["local_models"].items()}
        return cls(plan, rules, combiners, local_models | {**moved_models})

    @property
    def systems(self) -> list[System]:
        """Those that the final system uses. Systems that can share a loaded backbone follow each other."""
        lineup = self.plan.lineup
        used = [system for name, system in lineup.systems.items() if lineup.in_final(name)]
        return sorted(used, key=lambda system: (system.backbone or "", system.traits.stores == "model"))

    def tasks_of(self, system: System) -> list[str]:
        """Those of its tasks that the final system takes from it."""
        final = self.plan.study.final
        return [task for task, name in final.items() if system.name in self.plan.lineup.members(name)]

    def require_trained(self) -> None:
        jobs = [job for system in self.systems for job in self.plan.train_jobs(system.name)]
        findings = [job.inspect(fresh=True) for job in jobs]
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
            for fold in self.plan.folds:
                require_trained_on(self.plan, system, fold, model.commit)
        return model
