"""Models are fetched once, by the main process, at a recorded commit. Jobs load them by path."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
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
from riskfold.plan.plan import Plan
from riskfold.store.local_models import record_path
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


def find_model(plan: Plan, backbone: BackboneSettings) -> LocalModel | None:
    if (folder := Path(backbone.model).expanduser()).is_dir():
        return LocalModel(folder, None)
    record = storage.read_record(record_path(plan.folder, backbone))
    if record and all(Path(record["folder"], name).exists() for name in record["files"]):
        return LocalModel(Path(record["folder"]), record["commit"])
    return None


def fetch_models(plan: Plan, backbones: Iterable[str]) -> None:
    """Everything that can be checked is checked, for all of them, before any weights are fetched."""
    folders, missing = {}, {}
    for name in sorted(backbones):
        backbone = plan.study.backbones[name]
        with _blaming(plan, name):
            if model := find_model(plan, backbone):
                _check_model(plan, name, model.folder)
                continue
            folder = _fetch_small_files(plan, backbone)
            _check_systems(plan, name, folder)
            folders[name], missing[folder] = folder, _missing_weights(plan, backbone, folder)
    if missing:
        _check_space(next(iter(missing)), sum(sum(files.values()) for files in missing.values()))
    for name, folder in folders.items():
        with _blaming(plan, name):
            _fetch_weights(plan, plan.study.backbones[name], folder.name, list(missing[folder]))
            _check_weights(plan, name, folder)


def check_models_at_hand(plan: Plan, backbones: Iterable[str]) -> None:
    """For a run that is only planned: the refusals of `fetch_models`, for the models that are on disk.

    The checks import torch, which is slow. So it is remembered that a model has passed them.
    """
    for name in sorted(backbones):
        if not (model := find_model(plan, plan.study.backbones[name])):
            continue
        # A job's digest holds every setting that the checks read.
        jobs = [plan.system_jobs(system.name)[0].digest for system in plan.lineup.systems_on(name)]
        # The checks read no weight's values.
        content = model_content(model.folder, sampled_checksum)
        key = storage.digest([__version__, version("transformers"), content, jobs])
        if storage.read_record(passed := cache_folder() / "usable" / f"{key}.json"):
            continue
        with _blaming(plan, name):
            _check_model(plan, name, model.folder)
        with suppress(OSError):
            storage.write_record(passed, key)


def checked_small_files(plan: Plan, system: Pretrained) -> Path:
    """The folder with the config and tokenizer of a system's backbone, if it can use them."""
    backbone = plan.study.backbones[system.backbone]
    with _blaming(plan, system.backbone):
        model = find_model(plan, backbone)
        folder = model.folder if model else _fetch_small_files(plan, backbone)
        system.check_base_model(folder)
    return folder


def _fetch_small_files(plan: Plan, backbone: BackboneSettings) -> Path:
    # After a purge, the commit that the finished folds used, even if the branch has moved on.
    revision = storage.read_record(record_path(plan.folder, backbone)).get("commit", backbone.revision)
    return Path(_snapshot(plan, backbone, revision, SMALL_FILES))


@contextmanager
def _blaming(plan: Plan, name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError, ValueError) as error:
        raise Refusal(
            f"backbones.{name}.model: cannot use {plan.study.backbones[name].model}: {error}"
        ) from None


def _snapshot(
    plan: Plan, backbone: BackboneSettings, revision: str, files: list[str], dry_run: bool = False
) -> Any:
    from huggingface_hub import errors, snapshot_download

    try:
        return snapshot_download(
            backbone.model,
            revision=revision,
            cache_dir=plan.scratch / "models" if plan.scratch else None,
            allow_patterns=files,
            ignore_patterns=SKIPPED_FILES,
            dry_run=dry_run,
        )
    except errors.GatedRepoError:
        raise Refusal("it is gated. Accept its licence on the model hub, then run `hf auth login`.") from None
    except errors.RepositoryNotFoundError:
        raise Refusal(
            "it is no local folder, and the model hub shows no such model. Check its name."
        ) from None
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise Refusal(f"it is no local folder, and the model hub gave: {error}") from None


def _missing_weights(plan: Plan, backbone: BackboneSettings, folder: Path) -> dict[str, int]:
    """The files still to fetch, with their sizes."""
    # A model that is whole in the cache needs no network.
    if not _lacking_files(folder):
        return {}
    files = _snapshot(plan, backbone, folder.name, ["*.safetensors", "pytorch_model*.bin"], dry_run=True)
    wanted = [file for file in files if file.filename.endswith(".safetensors")] or files
    return {file.filename: file.file_size for file in wanted if file.will_download}


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise Refusal(
            f"The models need {needed / 1e9:.1f} GB, and {folder.parents[2]} has {free / 1e9:.1f} GB free. "
            "Set `scratch` to a folder with more room."
        )


def _fetch_weights(plan: Plan, backbone: BackboneSettings, commit: str, weights: list[str]) -> None:
    print(f"Fetching {backbone.model} at {commit}", file=sys.stderr)
    folder = Path(_snapshot(plan, backbone, commit, [*SMALL_FILES, *weights]))
    _require_whole(folder)
    path, files = record_path(plan.folder, backbone), sorted(file.name for file in folder.iterdir())
    storage.write_record(
        path, path.stem, model=backbone.model, commit=commit, folder=str(folder), files=files
    )


def _lacking_files(folder: Path) -> list[str]:
    first = next((name for name in WEIGHT_FILES if (folder / name).is_file()), WEIGHT_FILES[0])
    is_index = first.endswith(".json")
    weights = json.loads((folder / first).read_bytes())["weight_map"].values() if is_index else [first]
    return sorted(name for name in {"config.json", *weights} if not (folder / name).is_file())


def _require_whole(folder: Path) -> None:
    if lacking := _lacking_files(folder):
        raise Refusal(f"{folder} lacks {', '.join(lacking)}")


def _check_model(plan: Plan, backbone: str, folder: Path) -> None:
    _require_whole(folder)
    _check_systems(plan, backbone, folder)
    _check_weights(plan, backbone, folder)


def _check_systems(plan: Plan, backbone: str, folder: Path) -> None:
    for system in plan.lineup.systems_on(backbone):
        system.check_base_model(folder)


def _check_weights(plan: Plan, backbone: str, folder: Path) -> None:
    for system in plan.lineup.systems_on(backbone):
        system.check_weights(folder)
