"""The registry of the kinds of system. A new kind is its module, and its line here."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from riskfold.core.codebook import Codebook
from riskfold.core.errors import suggest
from riskfold.systems.base import Entry, StudySettings, System
from riskfold.systems.heads.encoder import EncoderSystem
from riskfold.systems.heads.system import Heads
from riskfold.systems.hosted.system import Hosted
from riskfold.systems.imported import Imported
from riskfold.systems.language.full import Full
from riskfold.systems.language.qlora import Qlora
from riskfold.systems.language.zero_shot import ZeroShot
from riskfold.systems.majority import Majority
from riskfold.systems.probe.system import Probe
from riskfold.systems.words.tfidf import Tfidf
from riskfold.systems.words.tfidf_svm import TfidfSvm

SYSTEM_TYPES: list[type[System]] = [
    Qlora,
    Heads,
    Probe,
    Full,
    EncoderSystem,
    ZeroShot,
    Tfidf,
    TfidfSvm,
    Majority,
    Hosted,
    Imported,
]
KINDS = {system.entry_type().model_fields["kind"].default: system for system in SYSTEM_TYPES}
# Those of the presets `paper` and `strong`.
DEFAULT_KIND, STRONG_KIND = "qlora", "heads"


def grid_kinds() -> list[str]:
    """Return the kinds that a grid can give a backbone and its `training` keys."""
    return [
        kind
        for kind, system in KINDS.items()
        if system.traits.stores == "adapter" or system.traits.reads_once
    ]


def read_entry(raw: Any) -> Entry:
    """Validate a system's keys by its kind. A pydantic union would put the kind into every message."""
    if isinstance(raw, Entry):
        return raw
    kind = str(raw.get("kind", DEFAULT_KIND)) if isinstance(raw, dict) else DEFAULT_KIND
    if kind not in KINDS:
        raise ValueError(f"there is no kind {kind!r}; {suggest(kind, KINDS)}")
    return KINDS[kind].entry_type().model_validate(raw)


def build_system(name: str, entry: Entry, study: StudySettings, codebook: Codebook) -> System:
    return KINDS[entry.kind](name, entry, study, codebook)


AnyEntry = Annotated[SerializeAsAny[Entry], BeforeValidator(read_entry)]
