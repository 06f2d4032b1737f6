"""A local model is known by its content, so moving it reruns nothing and replacing it reruns its jobs.

Digests hold a model's path as written. So each content goes on under the path that it was first seen at.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.checksums import holds_model, model_content, sampled_checksum
from riskfold.core.digests import ModelIdentity
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.store.folder import ResultsFolder


def _records_by_content(folder: ResultsFolder) -> dict[str, dict[str, Any]]:
    """Read each known model's `checksum`, and under `names` what digests call it for each path."""
    records = (storage.read_record(path) for path in sorted(folder.local_model("*").parent.glob("*.json")))
    return {record["digest"]: record for record in records if record}


def _content(path: Path, checksum: str, known: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the checksum by which results know these files. An earlier release's is sampled."""
    sampled = model_content(path, sampled_checksum)
    return sampled if sampled in known and known[sampled].get("checksum", checksum) == checksum else checksum


def identify(folder: ResultsFolder, backbones: Mapping[str, BackboneSettings]) -> dict[str, ModelIdentity]:
    """Identify each backbone that is a local folder."""
    known, identities = _records_by_content(folder), {}
    taken = {name for record in known.values() for name in record["names"].values()}
    for backbone, settings in backbones.items():
        if not (path := Path(settings.model).expanduser()).is_dir():
            continue
        checksum, written = model_content(path), settings.model
        if (content := _content(path, checksum, known)) in known:
            names = known[content]["names"]
            name = names.get(written, next(iter(names.values())))
        else:
            name = f"{written}@{content}" if written in taken else written
        identities[backbone] = ModelIdentity(content=content, name=name, checksum=checksum)
    return identities


def remember(
    folder: ResultsFolder, backbones: Mapping[str, BackboneSettings], identities: Mapping[str, ModelIdentity]
) -> None:
    for backbone, identity in identities.items():
        path, written = folder.local_model(identity.content), backbones[backbone].model
        record = storage.read_record(path)
        if written not in (names := record.get("names", {})) or "checksum" not in record:
            names.setdefault(written, identity.name)
            storage.write_record(path, identity.content, names=names, checksum=identity.checksum)


def require_unchanged(path: Path, identity: ModelIdentity | None) -> None:
    if identity and not holds_model(path, identity.checksum or identity.content):
        raise Refusal(
            f"{path} is not the model that the study was run with: its weights, config or tokenizer differ. "
            "Put that model back, or run the workflow again to use this one."
        )
