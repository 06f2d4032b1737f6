"""Which stored results an earlier riskfold got wrong. Only those are made again.

A job's digest cannot say so, as it is known before the model is fetched or asked. So each result records its
`tokens_version`, and one without is judged by its backbone's tokenizer or, if it is hosted, by its answers.
Likewise, a CPU's result without `nf4_version` is judged by the widths of its backbone's layers.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core import storage
from riskfold.core.checksums import cache_folder
from riskfold.core.digests import ModelIdentity
from riskfold.core.errors import Refusal
from riskfold.store.folder import ResultsFolder
from riskfold.store.local_models import record_path
from riskfold.systems.pretrained import Pretrained

# In the record of every result whose tokens are those of the model's own template and tokenizer.
RIGHT_TOKENS = {"tokens_version": 2}
WRONG_TOKENS = "an earlier riskfold gave its model the wrong tokens"
# In the record of every result whose NF4 weights were unpacked rightly, whatever their shape and the CPU.
RIGHT_NF4 = {"nf4_version": 2}
WRONG_NF4 = "an earlier riskfold ran it on a CPU, where its NF4 weights could be unpacked wrongly"
NO_ANSWER = "an earlier riskfold stored it though no reply to one of its tasks was usable"
# transformers imports torch if it can, and planning never does.
WITHOUT_TORCH = "import pickle, sys; sys.modules['torch'] = None; print(pickle.load(sys.stdin.buffer)())"


def is_earlier(record: Mapping[str, Any]) -> bool:
    """Whether a result is from before the tokens were corrected."""
    return not RIGHT_TOKENS.items() <= record.items()


def is_from_earlier_cpu_job(record: Mapping[str, Any]) -> bool:
    """A record does not say whether its CPU had AVX-512, so every CPU counts."""
    return str(record.get("device")).startswith("CPU") and not RIGHT_NF4.items() <= record.items()


def splits_nf4_blocks(results: ResultsFolder, system: Pretrained, identity: ModelIdentity | None) -> bool:
    """False while the system's model is not on disk."""
    settings = system.backbone_settings
    folder = settings.model if identity else storage.read_record(record_path(results, settings)).get("folder")
    return folder is not None and system.splits_nf4_blocks(Path(folder).expanduser())


def holds_no_answer(path: Path) -> bool:
    """Whether a prediction table has posts, and the answer is missing for each of them."""
    table = pd.read_parquet(path)
    missing = table["status"] == "missing" if "status" in table else table["probability"].isna()
    return len(table) > 0 and bool(missing.all())


def had_wrong_tokens(results: ResultsFolder, system: Pretrained, identity: ModelIdentity | None) -> bool:
    """Whether the system's earlier results are wrong. While its model is not on disk, they pass as right."""
    settings = system.backbone_settings
    if identity:
        folder, known_by = Path(settings.model).expanduser(), identity.checksum or identity.content
        needed = ["config.json"]
    elif record := storage.read_record(record_path(results, settings)):
        folder, known_by = Path(record["folder"]), record["commit"]
        needed = [name for name in record["files"] if not name.endswith((".safetensors", ".bin"))]
    else:
        return False
    # A purge of scratch space can take some files and leave others.
    is_on_disk = all((folder / name).is_file() for name in needed)
    if not system.traits.prompted:
        return is_on_disk and system.had_wrong_tokens(folder)

    key = storage.digest([RIGHT_TOKENS, known_by, system.result_settings()["prompts"]])
    path = cache_folder() / "tokens" / f"{key}.json"
    if remembered := storage.read_record(path):
        return remembered["wrong"]
    if not is_on_disk:
        return False
    verdict = _without_torch(partial(system.had_wrong_tokens, folder), settings.model)
    with suppress(OSError):
        storage.write_record(path, key, wrong=verdict)
    return verdict


def _without_torch(question: Callable[[], bool], model: str) -> bool:
    command = [sys.executable, "-P", "-c", WITHOUT_TORCH]
    same_modules = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(command, input=pickle.dumps(question), capture_output=True, env=same_modules)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"Cannot tell whether an earlier riskfold gave {model} the right tokens: {cause}")
    return process.stdout.split()[-1] == b"True"
