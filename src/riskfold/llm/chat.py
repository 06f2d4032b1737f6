"""A model's chat frame as token ids, and the token sequences that it learns from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from riskfold.core.errors import Refusal

MARK = "RISKFOLDCONTENT"
# Qwen3 would think first, and Llama 3 would put today's date in the prompt.
TEMPLATE_SETTINGS = {
    "enable_thinking": False,
    "date_string": "26 Jul 2024",
    "strftime_now": lambda _: "26 Jul 2024",
}


@dataclass(frozen=True)
class Example:
    """A token sequence: a trunk that it shares with others, then its own branch."""

    trunk: tuple[int, ...]
    branch: list[int]
    # The offsets in the branch of the tokens to learn. The branch ends with the last of them.
    answers: list[int]


def plain_tokenizer(tokenizer: Any) -> Tokenizer:
    """One under which a post that holds <mask> or <|im_end|> stays text."""
    # split_special_tokens would still match added tokens that are not special, such as <think>.
    plain = json.loads(tokenizer.backend_tokenizer.to_str())
    plain.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
    return Tokenizer.from_str(json.dumps(plain))


class ChatFormat:
    """A tokenizer's chat frame, and a way to encode text that can never yield a control token."""

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise Refusal("its tokenizer has no chat template; use an instruction-tuned model")
        self._tokenizer = tokenizer
        self._plain = plain_tokenizer(tokenizer)

        user = {"role": "user", "content": MARK}
        self.opening, self.handover = self._frame([user], add_generation_prompt=True)
        closing = self._frame([user, {"role": "assistant", "content": MARK}], add_generation_prompt=False)[-1]
        ends = [token for token in closing if token in tokenizer.added_tokens_decoder]
        self.end_token: int = ends[0] if ends else tokenizer.eos_token_id
        self.stop_tokens = {self.end_token, tokenizer.eos_token_id}

    @classmethod
    def load(cls, folder: Path) -> "ChatFormat":
        from transformers import AutoTokenizer

        return cls(AutoTokenizer.from_pretrained(folder, local_files_only=True))

    def _frame(self, messages: list[dict[str, str]], **options: bool) -> list[list[int]]:
        text = self._tokenizer.apply_chat_template(messages, tokenize=False, **options, **TEMPLATE_SETTINGS)
        return [self._tokenizer.encode(part, add_special_tokens=False) for part in text.split(MARK)]

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text).ids

    def decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def cut(self, text: str, max_tokens: int) -> str:
        offsets = self._plain.encode(text).offsets
        return text if len(offsets) <= max_tokens else text[: offsets[max_tokens][0]]
