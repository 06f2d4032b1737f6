"""Prompts as token ids, built from segments in the same way for training and scoring."""

import json
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Task
from riskfold.core.errors import Refusal
from riskfold.core.phrases import locate_all
from riskfold.core.prompts import Slot, build_prompt, write_phrases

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


@dataclass(frozen=True)
class TokenSlot:
    lead: list[int]
    # Each option from the token at which the options part.
    options: list[list[int]]

    @property
    def first_tokens(self) -> list[int]:
        return [option[0] for option in self.options]


class ChatFormat:
    """A tokenizer's chat frame, and a way to encode text that can never yield a control token."""

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise Refusal("its tokenizer has no chat template; use an instruction-tuned model")
        self._tokenizer = tokenizer
        # split_special_tokens would still match added tokens that are not special, such as <think>.
        plain = json.loads(tokenizer.backend_tokenizer.to_str())
        plain.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
        self._plain = Tokenizer.from_str(json.dumps(plain))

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


class TaskEncoder:
    def __init__(self, task: Task, chat: ChatFormat, max_post_tokens: int) -> None:
        self.task, self.chat, self._max_post_tokens = task, chat, max_post_tokens
        self.prompt = build_prompt(task)
        # A space before the post belongs to the post's first token.
        instruction = self.prompt.before_post.rstrip(" ")
        self._indent = self.prompt.before_post[len(instruction) :]
        self.trunk = (*chat.opening, *chat.encode(instruction))
        self.slots = [self._encode_slot(slot) for slot in self.prompt.slots]

    def _encode_slot(self, slot: Slot) -> TokenSlot:
        # Options are encoded in context: " 3" can be the tokens " " and "3".
        whole = [self.chat.encode(f"{slot.lead} {option}") for option in slot.options]
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*whole, strict=False))))
        options = [tokens[shared:] for tokens in whole]
        firsts = [option[:1] for option in options]
        alike = [
            word
            for word, first in zip(slot.options, firsts, strict=True)
            if not first or firsts.count(first) > 1
        ]
        if alike:
            raise Refusal(
                f"its tokenizer cannot tell the answers {', '.join(map(repr, alike))} from the others by one "
                "token; give those labels words that begin differently (answer_words in the codebook)"
            )
        return TokenSlot(whole[0][:shared], options)

    def visible(self, post: str) -> str:
        """The part of a post that the model reads."""
        return self.chat.cut(post, self._max_post_tokens)

    def question(self, post: str) -> list[int]:
        """The branch up to the first answer."""
        text = self._indent + self.visible(post) + self.prompt.after_post
        lead = self.slots[0].lead if self.slots else self.chat.encode(self.prompt.lead)
        return [*self.chat.encode(text), *self.chat.handover, *lead]

    def continuation(self, slot: int, option: int) -> list[int]:
        """From the answer at one slot up to the answer at the next."""
        return self.slots[slot].options[option] + self.slots[slot + 1].lead

    def example(self, post: str, gold: str | list[str]) -> Example | None:
        """None if the post has evidence that the model cannot see: 'none' would be a false target."""
        branch = self.question(post)
        match self.task:
            case ChoiceTask():
                picks = [list(self.task.labels).index(str(gold))]
            case ChecklistTask():
                picks = [0 if label in gold else 1 for label in self.task.labels]
            case _:
                return self._spans_example(branch, post, list(gold))
        answers = [len(branch)]
        for slot, pick in enumerate(picks[:-1]):
            branch += self.continuation(slot, pick)
            answers.append(len(branch))
        return Example(self.trunk, [*branch, self.slots[-1].first_tokens[picks[-1]]], answers)

    def _spans_example(self, question: list[int], post: str, gold: list[str]) -> Example | None:
        limit = len(self.visible(post))
        phrases = [post[start:end] for start, end in locate_all(post, gold, fuzzy=True) if end <= limit]
        if gold and not phrases:
            return None
        branch = [
            *question,
            *self.chat.encode(write_phrases(phrases, self.prompt.none_word)),
            self.chat.end_token,
        ]
        return Example(self.trunk, branch, list(range(len(question), len(branch))))
