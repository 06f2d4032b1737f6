"""What decides the results of each kind of system. A change in any of it reruns the job."""

from dataclasses import asdict
from typing import Any

from riskfold.core.codebook import ChecklistTask, Codebook, LabelledTask, SpansTask
from riskfold.core.predictions import Split
from riskfold.core.prompts import build_prompt
from riskfold.core.schema import Settings
from riskfold.core.storage import digest
from riskfold.study.config import Study
from riskfold.study.lineup import System
from riskfold.systems.hosted_replies import hosted_prompt
from riskfold.systems.kinds import (
    EncoderEntry,
    FullEntry,
    HostedEntry,
    ImportedEntry,
    TfidfEntry,
    ZeroShotEntry,
)

# Raising one of these reruns every user's GPU jobs of that kind: only for a change in results.
TRAINING_VERSION = 1
SCORING_VERSION = 1
# The key of an imported file's own answers and labels, beside the two splits.
OWN_FILE = "own file"


class FoldDigests(Settings):
    rows: str
    # Per task: the training posts with their labels.
    training: dict[str, str]
    # The held-out posts without their labels.
    heldout: str


class DataDigests(Settings):
    labelled: str
    folds: list[FoldDigests]
    unlabelled: str | None = None
    # The same posts in any order, without labels or folds.
    labelled_texts: str | None = None
    unlabelled_texts: str | None = None
    test: str | None = None
    test_texts: str | None = None
    # Per imported system and split: its stored answers.
    imported: dict[str, dict[str, str]] = {}
    # What every table must say of the data, such as dropped rows.
    remarks: list[str] = []
    test_remarks: list[str] = []
    # What the test file shares with the labelled one.
    test_leaks: list[str] = []
    # The audit's, for the report.
    findings: list[str] = []

    def stored(self, split: Split) -> str | None:
        return {"heldout": self.labelled, "unlabelled": self.unlabelled, "test": self.test}[split]

    def texts(self, split: Split) -> str | None:
        return {"heldout": self.labelled_texts, "unlabelled": self.unlabelled_texts, "test": self.test_texts}[
            split
        ]


def validation_fold(fold: int, count: int) -> int:
    return (fold + 1) % count


class Identity:
    def __init__(self, study: Study, codebook: Codebook, data: DataDigests) -> None:
        self._study, self._tasks, self._data = study, codebook.tasks, data
        self._prompts = {name: digest(asdict(build_prompt(task))) for name, task in codebook.tasks.items()}

    def training(self, system: System, fold: int) -> dict[str, Any]:
        settings = {"version": TRAINING_VERSION, "data": self._training_data(system, fold)}
        settings |= self._language_model(system) | {"training": system.training.model_dump()}
        match system.entry:
            case FullEntry():
                recipe = {key: value for key, value in system.training if not key.startswith("lora_")}
                return settings | {"kind": "full", "training": recipe}
            case EncoderEntry(training=training):
                del settings["prompts"]
                task = self._tasks[system.tasks[0]]
                return settings | {
                    "kind": "encoder",
                    "training": training.for_task(task).model_dump(),
                    "labels": self._labels(system),
                    "selection": task.model_dump(include={"metric", "matching"}),
                    "validation": self._data.folds[validation_fold(fold, len(self._data.folds))].rows,
                }
        return settings

    def scoring(self, system: System, fold: int, split: Split) -> dict[str, Any]:
        posts = self._data.folds[fold].heldout if split == "heldout" else self._data.texts(split)
        settings: dict[str, Any] = {"version": SCORING_VERSION, "posts": posts}
        if system.is_trained:
            settings["adapter"] = digest(self.training(system, fold))
            return settings if isinstance(system.entry, EncoderEntry) else settings | self._read_out(system)
        if isinstance(system.entry, TfidfEntry):
            settings["inverse_penalty"] = system.entry.inverse_penalty
        return settings | {
            "kind": system.entry.kind,
            "labels": self._labels(system),
            "data": self._training_data(system, fold),
        }

    def answering(self, name: str, system: System, split: Split) -> dict[str, Any]:
        """For a system that has no folds."""
        posts = self._data.texts(split)
        settings: dict[str, Any] = {"version": SCORING_VERSION, "kind": system.entry.kind, "posts": posts}
        match system.entry:
            case ZeroShotEntry():
                settings |= self._language_model(system) | self._read_out(system)
                settings["max_post_tokens"] = system.training.max_post_tokens
            case HostedEntry(host=host, prompt=family):
                settings["host"] = self._study.hosts[host].model_dump(include={"url", "model", "options"})
                prompts = {task: hosted_prompt(task, self._tasks[task], family) for task in system.tasks}
                settings["prompts"] = {task: digest(prompt) for task, prompt in prompts.items()}
            case ImportedEntry():
                settings["answers"] = self._data.imported.get(name, {}).get(split)
                settings["labels"] = self._labels(system)
        return settings

    def _training_data(self, system: System, fold: int) -> dict[str, str]:
        return {task: self._data.folds[fold].training[task] for task in system.tasks}

    def _labels(self, system: System) -> dict[str, Any]:
        tasks = {name: self._tasks[name] for name in system.tasks}
        return {
            name: [task.kind, *(task.labels if isinstance(task, LabelledTask) else [])]
            for name, task in tasks.items()
        }

    def _language_model(self, system: System) -> dict[str, Any]:
        return {
            "backbone": system.backbone_settings(self._study).identity(),
            "prompts": {task: self._prompts[task] for task in system.tasks},
        }

    def _read_out(self, system: System) -> dict[str, Any]:
        kinds = {type(self._tasks[task]) for task in system.tasks}
        settings: dict[str, Any] = {}
        if SpansTask in kinds:
            settings["max_new_tokens"] = self._study.scoring.max_new_tokens
        if ChecklistTask in kinds:
            settings["yes_above"] = self._study.scoring.yes_above
        return settings
