"""A backbone's tokenizer: loading it, and encoding text so that it stays text."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from riskfold.core.errors import Refusal
from riskfold.llm.families import RUN_AS_ENCODER

VOCABULARY_FILES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model")
# Without its files, transformers makes up a tokenizer of a few tokens and reads every word as unknown.
FEWEST_TOKENS = 20
# These number their positions from after the padding token's id.
SHIFTED_POSITIONS = ("camembert", "longformer", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl")
# A line break belongs to the word before it in BERTweet's tokenizer.
WORD = re.compile(r"\S+\n?")
PIECE_MARKS = re.compile(r"^(##|▁)|(@@|</w>)$")


def has_vocabulary(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in VOCABULARY_FILES)


def load_tokenizer(folder: Path, **options: Any) -> Any:
    from transformers import AutoTokenizer

    if not has_vocabulary(folder):
        raise Refusal(
            f"it has no tokenizer: none of {', '.join(VOCABULARY_FILES)} is in {folder}. "
            "Save the model's tokenizer there, with its `save_pretrained`."
        )
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False, **options
        )
    except Exception as error:  # each class of tokenizer fails in its own way, tokenizers with plain ones
        raise Refusal(f"its tokenizer does not load: {error}") from None
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < FEWEST_TOKENS:
        raise Refusal(f"its tokenizer has no vocabulary. Save the model's real tokenizer in {folder}.")
    # Some multimodal models keep their template only where transformers reads it for images.
    if not tokenizer.chat_template and (path := folder / "chat_template.json").is_file():
        tokenizer.chat_template = json.loads(path.read_bytes()).get("chat_template")
    return tokenizer


def longest_input(folder: Path, tokenizer: Any) -> int:
    """Return how many tokens the model reads at once, its own included."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    config = config.get_text_config()
    positions = getattr(config, "max_position_embeddings", sys.maxsize)
    if config.model_type in SHIFTED_POSITIONS:
        positions -= config.pad_token_id + 1
    return min(tokenizer.model_max_length, positions)


def runs_as_encoder(folder: Path) -> bool:
    """Return whether it is an encoder-decoder of which only the encoder is loaded."""
    return json.loads((folder / "config.json").read_bytes()).get("model_type") in RUN_AS_ENCODER


def framing_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the tokens that a tokenizer puts before a text, and those after it."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
    return tokens[: is_added.index(0)], tokens[len(tokens) - is_added[::-1].index(0) :]


def plain_tokenizer(tokenizer: Any) -> Tokenizer:
    """Return a tokenizer under which a post that holds <mask> or <|im_end|> stays text."""
    # split_special_tokens would still match added tokens that are not special, such as <think>.
    plain = json.loads(tokenizer.backend_tokenizer.to_str())
    if plain["model"]["type"] == "Unigram":
        # It finds any piece of its vocabulary in a text, so the special ones get names that no text has.
        special = {token["content"] for token in plain["added_tokens"] if token["special"]}
        for entry in plain["model"]["vocab"]:
            if entry[0] in special:
                entry[0] = f"\0{entry[0]}"
    plain.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
    return Tokenizer.from_str(json.dumps(plain))


def encode_by_word(tokenizer: Any, text: str) -> tuple[list[int], list[tuple[int, int]]]:
    """Return a text's tokens and where each stands, from a tokenizer that gives no offsets.

    If the pieces of a word do not spell it, each of them stands for the whole word.
    """
    pieces, offsets = [], []
    for word in WORD.finditer(text):
        of_word = tokenizer.tokenize(word[0], split_special_tokens=True)
        spellings = [PIECE_MARKS.sub("", piece) for piece in of_word]
        pieces += of_word
        if "".join(spellings).strip() != word[0].strip():
            offsets += [word.span()] * len(of_word)
            continue
        start = word.start()
        for spelling in spellings:
            offsets.append((start, start + len(spelling)))
            start += len(spelling)
    return tokenizer.convert_tokens_to_ids(pieces), offsets


def require_offsets(tokenizer: Any) -> None:
    """Refuse a tokenizer whose tokens cannot be traced to their places in a post."""
    text = "I can't sleep, it's 3 a.m. now.\nSo tired  of this\n\n(again)"
    if tokenizer.is_fast:
        return
    if encode_by_word(tokenizer, text)[0] != tokenizer.encode(text, add_special_tokens=False):
        raise Refusal(
            "its tokenizer gives no offsets, and does not work word by word, so its tokens cannot be found "
            "in a post. It can serve only `kind: encoder`, on a task that is not of the kind spans."
        )
