"""This module reads what 0.2 stored otherwise, and finds its results from wrongly unpacked NF4 weights."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.store.folder import ResultsFolder
from riskfold.study.backbone_files import hub_record
from riskfold.study.releases import splits_nf4_blocks
from riskfold.systems.pretrained import Pretrained

# In the record of every result whose NF4 weights were unpacked rightly, whatever their shape and the CPU.
RIGHT_NF4 = {"nf4_version": 2}
# What 0.2 took for a word as it altered posts for `faithfulness`. Other words would mean scoring them again.
_ONE_CHARACTER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff"
RELEASED_WORD = re.compile(rf"[{_ONE_CHARACTER}]|[^\s{_ONE_CHARACTER}]+")


def recorded_inputs(record: Mapping[str, Any]) -> list[str | None] | None:
    """Return the checksums of a result's inputs, if it has them. A shard of 0.2 calls them `weights`."""
    return record.get("inputs", record.get("weights") if "stamps" in record else None)


def had_wrong_nf4(
    record: Mapping[str, Any], system: Pretrained, folder: ResultsFolder, model: Path | None = None
) -> bool:
    """Return whether a result may rest on wrongly unpacked weights. It is false while the model is gone."""
    # A record does not say whether its CPU had AVX-512, so every CPU counts.
    if RIGHT_NF4.items() <= record.items() or not str(_device(record, system, folder)).startswith("CPU"):
        return False
    settings = system.backbone_settings
    if not (model := model or Path(settings.model).expanduser()).is_dir():
        model = Path(storage.read_record(hub_record(folder.models, settings)).get("folder", model))
    return splits_nf4_blocks(system, model)


def _device(record: Mapping[str, Any], system: Pretrained, folder: ResultsFolder) -> str | None:
    if "stamps" not in record:
        return record.get("device")
    # The record of a corpus's shard names none, so it is taken to be that of the held-out scoring.
    name = system.name
    heldout = (
        folder.scored(name, 0, "heldout") if system.traits.per_fold else folder.answered(name, "heldout")
    )
    return storage.read_record(heldout / f"{system.tasks[0]}.parquet").get("device")
