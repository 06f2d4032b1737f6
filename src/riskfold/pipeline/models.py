"""Models are fetched once, by the main process, at a recorded commit. Jobs load them by path."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.study import Backbone
from riskfold.pipeline.plan import Plan

SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]
ALL_FILES = [*SMALL_FILES, "*.safetensors"]
# Copies of the weights for other runtimes.
SKIPPED_FILES = ["*/*", "consolidated*"]


@dataclass(frozen=True)
class LocalModel:
    folder: Path
    commit: str | None


def _record_path(plan: Plan, backbone: Backbone) -> Path:
    return plan.folder.model_record(storage.digest([backbone.model, backbone.revision]))


def find_model(plan: Plan, backbone: Backbone) -> LocalModel | None:
    if (folder := Path(backbone.model).expanduser()).is_dir():
        return LocalModel(folder, None)
    record = storage.read_record(_record_path(plan, backbone))
    if record and all(Path(record["folder"], name).exists() for name in record["files"]):
        return LocalModel(Path(record["folder"]), record["commit"])
    return None


def fetch_models(plan: Plan, backbones: Iterable[str]) -> None:
    """Everything that can be checked is checked, for all of them, before any weights are fetched."""
    commits, sizes = {}, {}
    for name in sorted(backbones):
        backbone = plan.study.backbones[name]
        with _blaming(plan, name):
            if model := find_model(plan, backbone):
                _check_weights(model.folder)
                _check_tokenizer(plan, name, model.folder)
                continue
            # After a purge, the commit that the finished folds used, even if the branch has moved on.
            revision = storage.read_record(_record_path(plan, backbone)).get("commit", backbone.revision)
            folder = Path(_snapshot(plan, backbone, revision, SMALL_FILES))
            _check_tokenizer(plan, name, folder)
            commits[name] = folder.name
            sizes[folder] = _bytes_to_fetch(plan, backbone, folder)
    if sizes:
        _check_space(next(iter(sizes)), sum(sizes.values()))
    for name, commit in commits.items():
        with _blaming(plan, name):
            _fetch_weights(plan, plan.study.backbones[name], commit)


@contextmanager
def _blaming(plan: Plan, name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError, ValueError) as error:
        raise Refusal(
            f"backbones.{name}.model: cannot use {plan.study.backbones[name].model}: {error}"
        ) from None


def _snapshot(plan: Plan, backbone: Backbone, revision: str, files: list[str], dry_run: bool = False) -> Any:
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


def _bytes_to_fetch(plan: Plan, backbone: Backbone, folder: Path) -> int:
    # A model that is whole in the cache needs no network.
    if not _lacking_files(folder):
        return 0
    files = _snapshot(plan, backbone, folder.name, ALL_FILES, dry_run=True)
    return sum(file.file_size for file in files if file.will_download)


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise Refusal(
            f"The models need {needed / 1e9:.1f} GB, and {folder.parents[2]} has {free / 1e9:.1f} GB free. "
            "Set `scratch` to a folder with more room."
        )


def _fetch_weights(plan: Plan, backbone: Backbone, commit: str) -> None:
    print(f"Fetching {backbone.model} at {commit}", file=sys.stderr)
    folder = Path(_snapshot(plan, backbone, commit, ALL_FILES))
    _check_weights(folder)
    path, files = _record_path(plan, backbone), sorted(file.name for file in folder.iterdir())
    storage.write_record(
        path, path.stem, model=backbone.model, commit=commit, folder=str(folder), files=files
    )


def _lacking_files(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    weights = (
        json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    )
    return sorted(name for name in {"config.json", *weights} if not (folder / name).is_file())


def _check_weights(folder: Path) -> None:
    if lacking := _lacking_files(folder):
        raise Refusal(f"{folder} lacks {', '.join(lacking)}")


def _check_tokenizer(plan: Plan, backbone: str, folder: Path) -> None:
    from riskfold.llm.encoding import ChatFormat, TaskEncoder

    chat = ChatFormat.load(folder)
    for task in sorted(
        {task for system in plan.lineup.systems_on(backbone).values() for task in system.tasks}
    ):
        TaskEncoder(plan.codebook.tasks[task], chat, plan.study.training.max_post_tokens)
