"""A backbone's shape and tokenizer, without its weights and without torch."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from riskfold.core.errors import Refusal
from riskfold.llm.families import family_of, longest_in_tree, text_keys
from riskfold.llm.readers import SENTENCE_ENCODER_FILE, ReaderName, reader_name
from riskfold.llm.sizes import PAPER_SHAPES, Shape
from riskfold.plan.plan import Plan

# About what a language model's tokenizer makes of English.
ROUGH_TOKEN = re.compile(r"\w{1,9}|[^\w\s]|\n")
WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "dim")


@dataclass(frozen=True)
class ModelFacts:
    """What is known of a backbone before it is loaded."""

    shape: Shape | None
    tokenizer: Tokenizer | None
    # Whether the engine can compute a task's instruction once for many posts.
    uses_prefix_tree: bool
    # Whether it is of a family of language models that the engine knows.
    is_known_decoder: bool
    # How it would read for a probe, and how many numbers a state of it has.
    reader: ReaderName = "language"
    width: int | None = None

    @classmethod
    def of(cls, plan: Plan, name: str) -> "ModelFacts":
        backbone = plan.study.backbones[name]
        known = PAPER_SHAPES.get(backbone.model)
        config = _small_file(plan, name, "config.json", may_download=not known)
        vocabulary = config and _small_file(plan, name, "tokenizer.json", may_download=not known)
        try:
            keys = json.loads(config.read_bytes()) if config else {}
            shape = Shape.of(keys) if config else known
            tokenizer = Tokenizer.from_file(str(vocabulary)) if vocabulary else None
        except Exception as error:  # tokenizers raises plain exceptions
            raise Refusal(f"The config or tokenizer of {backbone.model} is damaged: {error}") from None
        if tokenizer:
            tokenizer.no_truncation()
            tokenizer.no_padding()
        uses_tree = backbone.fast_paths and (not config or longest_in_tree(keys) > 0)
        is_read = any(system.traits.reads_once for system in plan.lineup.systems_on(name))
        is_encoder = is_read and bool(
            config and _small_file(plan, name, SENTENCE_ENCODER_FILE, may_download=not known)
        )
        width = shape.hidden if shape else next(filter(None, map(text_keys(keys).get, WIDTH_KEYS)), None)
        reader = reader_name(keys, is_encoder) if config else "language"
        return cls(shape, tokenizer, uses_tree, bool(known or family_of(keys)), reader, width)

    def count(self, text: str) -> int:
        if self.tokenizer:
            return len(self.tokenizer.encode(text, add_special_tokens=False))
        return len(ROUGH_TOKEN.findall(text))


def _small_file(plan: Plan, name: str, file: str, *, may_download: bool) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if model := plan.backbone_files.find(name):
        return model.folder / file if (model.folder / file).is_file() else None
    backbone, cache = plan.study.backbones[name], plan.backbone_files.cache
    if isinstance(cached := try_to_load_from_cache(backbone.model, file, cache, backbone.revision), str):
        return Path(cached)
    if may_download:
        # The hub's and its HTTP client's errors share no base class. The forecast says what it lacks.
        with suppress(Exception):
            return Path(hf_hub_download(backbone.model, file, revision=backbone.revision, cache_dir=cache))
    return None
