"""Backbones are fetched once, by the main process, at a recorded commit. Jobs load them by path."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from riskfold import __version__
from riskfold.core import storage
from riskfold.core.checksums import cache_folder, model_content, sampled_checksum
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.study.lineup import Lineup
from riskfold.systems.pretrained import Pretrained

SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.codes"]
# In the order in which transformers looks for them. torch reads a .bin as weights, never as code.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Copies of the weights for other runtimes.
SKIPPED_FILES = ["*/*", "consolidated*"]


@dataclass(frozen=True)
class LocalModel:
    """A backbone's files on this machine, and their commit if they came from the model hub."""

    folder: Path
    commit: str | None


def commits_of(models: Iterable[LocalModel]) -> str | None:
    """Return the commit of a system's backbone, or the commits of its several, as records hold them."""
    return " ".join(model.commit for model in models if model.commit) or None


def hub_record(records: Path, backbone: BackboneSettings) -> Path:
    """Return the file that says where a model from the hub was put, and at which commit."""
    return records / f"{storage.digest([backbone.model, backbone.revision])}.json"


@dataclass(frozen=True)
class BackboneFiles:
    """Finds, checks and fetches the files of a study's backbones, each by its name in the study."""

    backbones: Mapping[str, BackboneSettings]
    lineup: Lineup
    # The folder of the `hub_record` files.
    records: Path
    # Where models are downloaded to. None is the hub's own cache.
    cache: Path | None = None

    def find(self, name: str) -> LocalModel | None:
        if (folder := Path(self.backbones[name].model).expanduser()).is_dir():
            return LocalModel(folder, None)
        record = storage.read_record(self._record(name))
        if record and all(Path(record["folder"], file).exists() for file in record["files"]):
            return LocalModel(Path(record["folder"]), record["commit"])
        return None

    def fetch(self, names: Iterable[str]) -> None:
        """Check all that can be checked, for all of these backbones, and only then download any weights."""
        folders, missing = {}, {}
        for name in sorted(names):
            with self._naming_key(name):
                if model := self.find(name):
                    self._check(name, model.folder)
                    continue
                folder = self._fetch_small_files(name)
                for system in self.lineup.systems_on(name):
                    system.check_base_model(folder)
                folders[name], missing[folder] = folder, self._missing_weights(name, folder)
        if missing:
            _check_space(next(iter(missing)), sum(sum(files.values()) for files in missing.values()))
        for name, folder in folders.items():
            with self._naming_key(name):
                self._fetch_weights(name, folder.name, list(missing[folder]))
                for system in self.lineup.systems_on(name):
                    system.check_weights(folder)

    def check_those_on_disk(self, names: Iterable[str]) -> None:
        """Refuse what `fetch` would, without a download. The checks import torch, so a pass is remembered."""
        for name in sorted(names):
            if not (model := self.find(name)):
                continue
            settings = [
                [system.result_settings(), system.read_out_settings()]
                for system in self.lineup.systems_on(name)
            ]
            # The checks read no weight's values.
            content = model_content(model.folder, sampled_checksum)
            key = storage.digest([__version__, version("transformers"), content, settings])
            if storage.read_record(passed := cache_folder() / "usable" / f"{key}.json"):
                continue
            with self._naming_key(name):
                self._check(name, model.folder)
            with suppress(OSError):
                storage.write_record(passed, key)

    def small_files(self, system: Pretrained) -> Path:
        """Return the folder with the config and tokenizer of a system's backbone, if it can use them."""
        with self._naming_key(system.backbone):
            model = self.find(system.backbone)
            folder = model.folder if model else self._fetch_small_files(system.backbone)
            system.check_base_model(folder)
        return folder

    def _record(self, name: str) -> Path:
        return hub_record(self.records, self.backbones[name])

    def _check(self, name: str, folder: Path) -> None:
        _require_whole(folder)
        for system in self.lineup.systems_on(name):
            system.check_base_model(folder)
            system.check_weights(folder)

    @contextmanager
    def _naming_key(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Refusal, OSError, ValueError) as error:
            raise Refusal(
                f"backbones.{name}.model: cannot use {self.backbones[name].model}: {error}"
            ) from None

    def _fetch_small_files(self, name: str) -> Path:
        # After a purge, the commit that the finished folds used, even if the branch has moved on.
        revision = storage.read_record(self._record(name)).get("commit", self.backbones[name].revision)
        return Path(self._snapshot(name, revision, SMALL_FILES))

    def _missing_weights(self, name: str, folder: Path) -> dict[str, int]:
        """Return the size of each file that is still to be fetched."""
        # A model that is whole in the cache needs no network.
        if not _lacking_files(folder):
            return {}
        files = self._snapshot(name, folder.name, ["*.safetensors", "pytorch_model*.bin"], dry_run=True)
        wanted = [file for file in files if file.filename.endswith(".safetensors")] or files
        return {file.filename: file.file_size for file in wanted if file.will_download}

    def _fetch_weights(self, name: str, commit: str, weights: list[str]) -> None:
        model, path = self.backbones[name].model, self._record(name)
        print(f"Fetching {model} at {commit}", file=sys.stderr)
        folder = Path(self._snapshot(name, commit, [*SMALL_FILES, *weights]))
        _require_whole(folder)
        files = sorted(file.name for file in folder.iterdir())
        storage.write_record(path, path.stem, model=model, commit=commit, folder=str(folder), files=files)

    def _snapshot(self, name: str, revision: str, files: list[str], dry_run: bool = False) -> Any:
        from huggingface_hub import errors, snapshot_download

        try:
            return snapshot_download(
                self.backbones[name].model,
                revision=revision,
                cache_dir=self.cache,
                allow_patterns=files,
                ignore_patterns=SKIPPED_FILES,
                dry_run=dry_run,
            )
        except errors.GatedRepoError:
            cause = "it is gated. Accept its licence on the model hub, then run `hf auth login`."
        except errors.RepositoryNotFoundError:
            cause = "it is no local folder, and the model hub shows no such model. Check its name."
        except Exception as error:  # the hub's and its HTTP client's errors share no base class
            cause = f"it is no local folder, and the model hub gave: {error}"
        raise Refusal(cause)


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise Refusal(
            f"The models need {needed / 1e9:.1f} GB, and {folder.parents[2]} has {free / 1e9:.1f} GB free. "
            "Set `scratch` to a folder with more room."
        )


def _lacking_files(folder: Path) -> list[str]:
    first = next((name for name in WEIGHT_FILES if (folder / name).is_file()), WEIGHT_FILES[0])
    is_index = first.endswith(".json")
    weights = json.loads((folder / first).read_bytes())["weight_map"].values() if is_index else [first]
    return sorted(name for name in {"config.json", *weights} if not (folder / name).is_file())


def _require_whole(folder: Path) -> None:
    if lacking := _lacking_files(folder):
        raise Refusal(f"{folder} lacks {', '.join(lacking)}")
