"""A local model is known by its content, so moving it reruns nothing and replacing it reruns its jobs.

Digests hold a model's path as written. So each content goes on under the path that it was first seen at.
"""

from collections.abc import Mapping
from pathlib import Path

from riskfold.core import storage
from riskfold.core.checksums import model_content
from riskfold.core.digests import ModelIdentity
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.plan.folder import ResultsFolder


def record_path(folder: ResultsFolder, backbone: BackboneSettings) -> Path:
    """The file that says where a model from the hub was put, and at which commit."""
    return folder.model_record(storage.digest([backbone.model, backbone.revision]))


def _names_by_content(folder: ResultsFolder) -> dict[str, dict[str, str]]:
    """Per content: its name in digests, by each path that it was given as."""
    records = (storage.read_record(path) for path in sorted(folder.local_model("*").parent.glob("*.json")))
    return {record["digest"]: record["names"] for record in records if record}


def identify(folder: ResultsFolder, backbones: Mapping[str, BackboneSettings]) -> dict[str, ModelIdentity]:
    """The backbones that are folders."""
    known, identities = _names_by_content(folder), {}
    taken = {name for names in known.values() for name in names.values()}
    for backbone, settings in backbones.items():
        if not (path := Path(settings.model).expanduser()).is_dir():
            continue
        content, written = model_content(path), settings.model
        if names := known.get(content):
            name = names.get(written, next(iter(names.values())))
        else:
            name = f"{written}@{content}" if written in taken else written
        identities[backbone] = ModelIdentity(content=content, name=name)
    return identities


def remember(
    folder: ResultsFolder, backbones: Mapping[str, BackboneSettings], identities: Mapping[str, ModelIdentity]
) -> None:
    known = _names_by_content(folder)
    for backbone, identity in identities.items():
        names = known.setdefault(identity.content, {})
        if backbones[backbone].model not in names:
            names[backbones[backbone].model] = identity.name
            storage.write_record(folder.local_model(identity.content), identity.content, names=names)


def require_unchanged(path: Path, identity: ModelIdentity | None) -> None:
    if identity and model_content(path) != identity.content:
        raise Refusal(
            f"{path} is not the model that the study was run with: its weights, config or tokenizer differ. "
            "Put that model back, or run the workflow again to use this one."
        )
