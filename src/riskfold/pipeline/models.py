"""Models are fetched once, by the main process, at a recorded commit. Jobs load them by path."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.study import Backbone
from riskfold.pipeline.plan import Plan

NEEDED_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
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


def _download(plan: Plan, backbone: Backbone) -> LocalModel:
    from huggingface_hub import snapshot_download

    path = _record_path(plan, backbone)
    # After a purge, the commit that the finished folds used, even if the branch has moved on.
    revision = storage.read_record(path).get("commit", backbone.revision)
    print(f"Fetching {backbone.model} at {revision}", file=sys.stderr)
    try:
        folder = Path(
            snapshot_download(
                backbone.model, revision=revision, allow_patterns=NEEDED_FILES, ignore_patterns=SKIPPED_FILES
            )
        )
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise Refusal(f"it is no local folder, and the model hub gave: {error}") from None
    files = sorted(file.name for file in folder.iterdir())
    storage.write_record(
        path, path.stem, model=backbone.model, commit=folder.name, folder=str(folder), files=files
    )
    return LocalModel(folder, folder.name)


def fetch_models(plan: Plan, systems: Iterable[str]) -> None:
    """Fetches these systems' backbones, and checks that their tokenizers can ask each task."""
    tasks_of: dict[str, set[str]] = {}
    for system in map(plan.lineup.systems.__getitem__, sorted(systems)):
        tasks_of.setdefault(system.backbone, set()).update(system.tasks)
    for name, tasks in tasks_of.items():
        from riskfold.llm.encoding import ChatFormat, TaskEncoder

        backbone = plan.study.backbones[name]
        try:
            chat = ChatFormat.load((find_model(plan, backbone) or _download(plan, backbone)).folder)
            for task in sorted(tasks):
                TaskEncoder(plan.codebook.tasks[task], chat, plan.study.training.max_post_tokens)
        except (Refusal, OSError, ValueError) as error:
            raise Refusal(f"backbones.{name}.model: cannot use {backbone.model}: {error}") from None
