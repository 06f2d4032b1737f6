"""Says from a model's config how it can read a text beside a statement. It needs no torch."""

from collections.abc import Mapping
from typing import Any, Literal

from riskfold.llm.families import family_of

ReaderName = Literal["entailment", "language", "embedding"]
# The file that sentence-transformers writes, also for an encoder that is built from a language model.
SENTENCE_ENCODER_FILE = "modules.json"


def reader_name(config: Mapping[str, Any], is_sentence_encoder: bool) -> ReaderName:
    """Judge by a config.json, and by whether the model has a `SENTENCE_ENCODER_FILE`."""
    classes = config.get("architectures") or []
    if any(name.endswith("ForSequenceClassification") for name in classes):
        return "entailment"
    writes_text = family_of(config) or any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in classes)
    return "language" if writes_text and not is_sentence_encoder else "embedding"
