"""A study's final system, as `predictor.json` in its results folder describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from riskfold.combine.frozen import FrozenRule
from riskfold.core import storage
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.plan.folder import ResultsFolder
from riskfold.plan.models import fetch_models, find_model
from riskfold.plan.plan import Plan
from riskfold.study.lineup import System
from riskfold.study.lineup_checks import unknown


@dataclass(frozen=True)
class Predictor:
    plan: Plan
    # Per checklist.
    rules: dict[str, FrozenRule]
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
        rules = {task: FrozenRule.parse(rule, str(path)) for task, rule in record["rules"].items()}
        return cls(
            plan, rules, {name: Path(own) for name, own in record["local_models"].items()} | {**moved_models}
        )

    @property
    def systems(self) -> dict[str, System]:
        lineup = self.plan.lineup
        return {name: system for name, system in lineup.systems.items() if lineup.in_final(name)}

    def tasks_of(self, system: str) -> list[str]:
        """Those of its tasks that the final system takes from it."""
        return [
            task for task, name in self.plan.study.final.items() if system in self.plan.lineup.members(name)
        ]

    def require_trained(self) -> None:
        trained = [name for name, system in self.systems.items() if system.is_trained]
        jobs = [self.plan.train_job(name, fold) for name in trained for fold in self.plan.folds]
        refuse_if_any(
            "These folds are missing, or were trained with other settings than the final system's",
            [str(job.output.parent) for job in jobs if not job.is_done()],
        )

    def model_folder(self, backbone: str) -> Path:
        """A model from the hub is fetched if need be, at the commit that the folds were trained on."""
        if folder := self.local_models.get(backbone):
            if not (folder / "config.json").is_file():
                raise Refusal(f"{folder} holds no model. Say where it is now, with --model {backbone}=DIR.")
            return folder
        settings = self.plan.study.backbones[backbone]
        if not find_model(self.plan, settings):
            fetch_models(self.plan, [backbone])
        model = find_model(self.plan, settings)
        assert model
        for name, system in self.systems.items():
            for fold in self.plan.folds if system.is_trained and system.backbone == backbone else []:
                if (
                    storage.read_record(self.plan.train_job(name, fold).output)["model_commit"]
                    != model.commit
                ):
                    raise Refusal(
                        f"{name} was trained on another commit of {settings.model} than {model.commit}. "
                        f"Restore {self.plan.folder.root / 'models'}."
                    )
        return model.folder
