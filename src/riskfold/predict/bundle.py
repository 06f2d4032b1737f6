"""A bundle: a final system in a folder of its own, without the study's posts. `export.py` writes it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from riskfold.core import storage
from riskfold.core.checksums import cache_folder, first_mismatch, holds_model
from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.plan.upgrade import plan_of_release
from riskfold.predict.final_system import FinalSystem
from riskfold.predict.typical import Typical
from riskfold.store.folder import ResultsFolder
from riskfold.store.migrations.v0_1 import WRONG_NF4, is_from_earlier_cpu_job
from riskfold.study.backbone_files import LocalModel, fetch_models, find_model
from riskfold.systems.base import System
from riskfold.systems.workspace import Scorer, Workspace

MANIFEST, GUIDE = "riskfold_bundle.json", "riskfold_bundle.md"
# Raised when an earlier riskfold would misread a bundle.
BUNDLE_VERSION = 2
REMEDY = "Copy the bundle again, or export it again."


def is_bundle(folder: Path) -> bool:
    """Whether it is meant to be one, even if it is damaged."""
    return any(os.access(folder / name, os.F_OK) for name in (MANIFEST, GUIDE))


def load_final_system(folder: Path, moved_models: Mapping[str, Path]) -> FinalSystem:
    """From a bundle or a results folder."""
    return (Bundle if is_bundle(folder) else FinalSystem).load(folder, moved_models)


def model_folder(root: Path, system: System, fold: int) -> Path:
    """As in a results folder."""
    folder = ResultsFolder(root)
    return (folder.model if system.traits.stores == "model" else folder.adapter)(system.name, fold)


def place_note(content: str) -> Path:
    """The file that says where this machine keeps a backbone. A path in a bundle could name its owner."""
    return cache_folder() / "backbones" / content


@dataclass(frozen=True)
class Bundle(FinalSystem):
    """A final system that needs nothing of its study."""

    root: Path = Path()
    manifest: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, results: Path, moved_models: Mapping[str, Path]) -> Self:
        manifest = _checked_manifest(results)
        refuse_if_any("--model", list(unknown("backbone", moved_models, manifest["backbones"], "backbone")))
        # Fetching a model from the hub leaves a record in a results folder, and a bundle is never written to.
        study = manifest["plan"]["study"] | {"results": str(cache_folder() / "bundles")}
        plan = plan_of_release(
            manifest["plan"] | {"study": study}, manifest["riskfold"], str(results / MANIFEST)
        )
        return replace(cls.from_fitted(plan, manifest, {**moved_models}), root=results, manifest=manifest)

    def fingerprint(self) -> str:
        return storage.digest(self.manifest)

    def typical(self) -> Typical | None:
        return self.manifest["typical"] and Typical.parse(self.manifest["typical"], MANIFEST)

    def require_trained(self) -> None:
        """Loading has checked every file."""

    def open(self, system: System, work: Workspace) -> Scorer:
        return system.open_exported(replace(work, folder=model_folder(self.root, system, work.fold)))

    def base_model(self, system: System) -> LocalModel | None:
        model = self._find_base_model(system)
        if model and (pretrained := self.plan.lineup.pretrained[system.name]).splits_nf4_blocks(model.folder):
            # A bundle holds no job's record, so only its settings tell the device.
            device = pretrained.backbone_settings.device.upper()
            if is_from_earlier_cpu_job(self.manifest | {"device": device}):
                raise Refusal(
                    f"{system.name} must be run again, as {WRONG_NF4}. Run its study, and export it again."
                )
        return model

    def _find_base_model(self, system: System) -> LocalModel | None:
        if (backbone := system.backbone) is None:
            return None
        known, settings = self.manifest["backbones"][backbone], self.plan.study.backbones[backbone]
        if folder := self.local_models.get(backbone):
            if not folder.is_dir() or not holds_model(folder, known["content"]):
                raise Refusal(
                    f"--model: {folder} is not the {settings.model} that the study was run with: "
                    "its weights, config or tokenizer differ."
                )
            return LocalModel(folder, known["commit"])
        with suppress(OSError):
            if holds_model(folder := Path(place_note(known["content"]).read_text()), known["content"]):
                return LocalModel(folder, known["commit"])
        if not known["commit"]:
            raise Refusal(
                f"The bundle needs the local model {settings.model}. "
                f"Say where it is, with --model {backbone}=DIR."
            )
        if not find_model(self.plan, settings):
            fetch_models(self.plan, [backbone])
        model = find_model(self.plan, settings)
        if not model or model.commit != known["commit"]:
            raise Refusal(f"{settings.model} here is not the model at the commit {known['commit']}.")
        return model


def _checked_manifest(root: Path) -> dict[str, Any]:
    manifest = storage.read_record(root / MANIFEST)
    if not manifest.get(storage.SEALED) or "bundle_version" not in manifest:
        raise Refusal(f"{root / MANIFEST} is missing or damaged. {REMEDY}")
    if manifest["bundle_version"] > BUNDLE_VERSION:
        raise Refusal(f"{root} was exported by riskfold {manifest['riskfold']}. Upgrade to read it.")
    if damaged := first_mismatch(manifest["files"], root, fresh=True):
        raise Refusal(f"{damaged} is missing or damaged. {REMEDY}")
    # A library could load such a file in place of ours. Hidden ones come from file browsers.
    strangers = [
        str(path)
        for path in root.glob("systems/**/[!.]*")
        if path.is_file() and path.relative_to(root).as_posix() not in manifest["files"]
    ]
    refuse_if_any("These files are no part of the bundle; remove them", strangers)
    return manifest
