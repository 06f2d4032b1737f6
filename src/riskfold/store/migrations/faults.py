"""This module says which results of an earlier release were wrong. Only those are made again.

A digest cannot say so, as it is known before the model is fetched or asked. So new results carry
`CORRECTIONS` in their record, and one without them is judged by its backbone's files or by its answers.
"""

from pathlib import Path

import pandas as pd

from riskfold.core import storage
from riskfold.store.folder import ResultsFolder
from riskfold.store.migrations.migrate import was_upgraded
from riskfold.store.migrations.v0_1 import tokens
from riskfold.store.migrations.v0_1.tokens import RIGHT_TOKENS
from riskfold.store.migrations.v0_2 import RIGHT_NF4, had_wrong_nf4
from riskfold.store.result import Result
from riskfold.study.releases import WRONG_NF4, splits_nf4_blocks
from riskfold.systems.base import System
from riskfold.systems.pretrained import Pretrained

CORRECTIONS = RIGHT_TOKENS | RIGHT_NF4
WRONG_TOKENS = "an earlier riskfold gave its model the wrong tokens"
NO_ANSWER = "an earlier riskfold stored it though no reply to one of its tasks was usable"


def earlier_fault(
    result: Result, system: System, folder: ResultsFolder, model: Path | None = None
) -> str | None:
    """Return why a sound result must be made again. `model` is where a moved backbone is now."""
    if not (system.backbone or system.host):
        return None
    record = result.record
    # 0.1 scored no corpus, and every result that it did store is kept.
    is_from_0_1 = bool(result.store) and not RIGHT_TOKENS.items() <= record.items()
    if not isinstance(system, Pretrained):
        return NO_ANSWER if is_from_0_1 and system.host and any(map(_holds_no_answer, result.files)) else None
    if had_wrong_nf4(record, system, folder, model):
        return WRONG_NF4
    if not is_from_0_1:
        return None
    is_wrong = tokens.had_wrong_tokens(system, model) if model else tokens.remembered_verdict(system, folder)
    return WRONG_TOKENS if is_wrong else None


def _holds_no_answer(path: Path) -> bool:
    table = pd.read_parquet(path)
    missing = table["status"] == "missing" if "status" in table else table["probability"].isna()
    return len(table) > 0 and bool(missing.all())


def checkpoint_digest(
    made_from: str, system: System, folder: ResultsFolder, model: Path | None, *, is_shard: bool = False
) -> str:
    """Change a checkpoint's digest if an earlier release's checkpoint of the same job would be wrong."""
    if not (isinstance(system, Pretrained) and model and was_upgraded(folder)):
        return made_from
    from riskfold.llm.gpus import pick_device

    if not is_shard and tokens.had_wrong_tokens(system, model):
        made_from = storage.digest([made_from, RIGHT_TOKENS])
    if splits_nf4_blocks(system, model) and pick_device(system.backbone_settings).type == "cpu":
        made_from = storage.digest([made_from, RIGHT_NF4])
    return made_from
