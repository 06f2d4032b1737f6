"""A bundle is a final system in a folder of its own, without the study's posts. `run/export.py` writes it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Self

from riskfold.core import storage
from riskfold.core.checksums import cache_folder, first_mismatch, holds_model
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.predict.final_system import FinalSystem
from riskfold.predict.typical import Typical
from riskfold.study.backbone_files import BackboneFiles, LocalModel, commits_of
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.study.releases import EARLIER_RELEASES, WRONG_NF4, splits_nf4_blocks, with_released_defaults
from riskfold.systems.base import System
from riskfold.systems.workspace import Scorer, Workspace

MANIFEST, GUIDE = "riskfold_bundle.json", "riskfold_bundle.md"
# Raised when an earlier riskfold would misread a bundle.
BUNDLE_VERSION = 2
REMEDY = "Copy the bundle again, or export it again."


def is_bundle(folder: Path) -> bool:
    """Return whether a folder is meant to be a bundle, even a damaged one."""
    return any(os.access(folder / name, os.F_OK) for name in (MANIFEST, GUIDE))


def model_folder(root: Path, system: System, fold: int) -> Path:
    folder = root / "systems" / system.name / f"fold{fold}"
    return folder / "model" if system.traits.stores == "model" else folder


def place_note(content: str) -> Path:
    """Return the file that says where this machine keeps a backbone. A path could name its owner."""
    return cache_folder() / "backbones" / content


class Bundle(FinalSystem):
    """A final system that needs nothing of its study."""

    def __init__(self, root: Path, manifest: dict[str, Any], moved_models: Mapping[str, Path]) -> None:
        self.root, self.manifest = root, manifest
        stored, source = manifest["plan"], str(root / MANIFEST)
        study = Study.parse(with_released_defaults(stored["study"], manifest["riskfold"]), source)
        codebook = Codebook.parse(stored["codebook"], source)
        super().__init__(
            study,
            codebook,
            Lineup(study, codebook),
            manifest,
            fold_count=len(stored["data"]["folds"]),
            notes=list(filter(None, [study.notice, *stored["data"].get("remarks", [])])),
            local_models=moved_models,
        )

    @classmethod
    def load(cls, root: Path, moved_models: Mapping[str, Path]) -> Self:
        manifest = _checked_manifest(root)
        refuse_if_any("--model", list(unknown("backbone", moved_models, manifest["backbones"], "backbone")))
        return cls(root, manifest, moved_models)

    def fingerprint(self) -> str:
        return storage.digest(self.manifest)

    def typical(self) -> Typical | None:
        return self.manifest["typical"] and Typical.parse(self.manifest["typical"], MANIFEST)

    def workspace(self, system: System, fold: int, bases: Sequence[LocalModel]) -> Workspace:
        def no_posts() -> NoReturn:
            raise Refusal(f"{system.name} needs its study's posts, and a bundle holds none.")

        return Workspace(
            fold=fold,
            fold_count=self.fold_count,
            folder=model_folder(self.root, system, fold),
            loss_log=Path(os.devnull),
            replies=_writable_folder() / "replies",
            training_posts=no_posts,
            given_answers=no_posts,
            script_tokens=self.manifest["plan"]["data"].get("script_tokens", False),
            base_model=bases[0].folder if bases else None,
            base_commit=commits_of(bases),
            further_models=[base.folder for base in bases[1:]],
            in_int8=system.name in self.manifest.get("int8", []),
        )

    def open(self, system: System, work: Workspace) -> Scorer:
        return system.open_exported(work)

    def base_models(self, system: System) -> list[LocalModel]:
        if not (models := list(map(self._find_base_model, system.backbones))):
            return []
        pretrained = self.lineup.pretrained[system.name]
        # A bundle holds no job's record, so only its settings tell the device.
        ran_on_cpu = pretrained.backbone_settings.device == "cpu"
        is_earlier = self.manifest["riskfold"] in EARLIER_RELEASES
        if is_earlier and ran_on_cpu and splits_nf4_blocks(pretrained, models[0].folder):
            raise Refusal(
                f"{system.name} must be run again, as {WRONG_NF4}. Run its study, and export it again."
            )
        return models

    def _find_base_model(self, backbone: str) -> LocalModel:
        known, settings = self.manifest["backbones"][backbone], self.study.backbones[backbone]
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
        files = BackboneFiles(self.study.backbones, self.lineup, _writable_folder() / "models")
        if not files.find(backbone):
            files.fetch([backbone])
        model = files.find(backbone)
        if not model or model.commit != known["commit"]:
            raise Refusal(f"{settings.model} here is not the model at the commit {known['commit']}.")
        return model


def _writable_folder() -> Path:
    """Return where a bundle's working files go, since it is never written to."""
    return cache_folder() / "bundles"


def _checked_manifest(root: Path) -> dict[str, Any]:
    manifest = storage.read_record(root / MANIFEST)
    if not manifest.get(storage.SEALED) or "bundle_version" not in manifest:
        raise Refusal(f"{root / MANIFEST} is missing or damaged. {REMEDY}")
    if manifest["bundle_version"] > BUNDLE_VERSION:
        raise Refusal(f"{root} was exported by riskfold {manifest['riskfold']}. Upgrade to read it.")
    if damaged := first_mismatch(manifest["files"], root, fresh=True):
        raise Refusal(f"{damaged} is missing or damaged. {REMEDY}")
    # A library could load such a file in place of ours. Hidden ones come from file browsers.
    unlisted_files = [
        str(path)
        for path in root.glob("systems/**/[!.]*")
        if path.is_file() and path.relative_to(root).as_posix() not in manifest["files"]
    ]
    refuse_if_any("These files are no part of the bundle; remove them", unlisted_files)
    return manifest
