"""A conversation as a model's token ids, and the token sequences that it learns from."""

import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from riskfold.core.errors import Refusal
from riskfold.llm.chat_template import Frame, render
from riskfold.llm.tokenizer import load_tokenizer, plain_tokenizer

# Added tokens that are ordinary text: runs of spaces or line breaks, and words of an extended vocabulary.
TEXT_TOKEN = re.compile(r"[\w\s▁]+")


def _is_text(token: AddedToken) -> bool:
    return not token.special and bool(TEXT_TOKEN.fullmatch(token.content))


@dataclass(frozen=True)
class Example:
    """A token sequence: a trunk that it shares with others, then its own branch."""

    trunk: tuple[int, ...]
    branch: list[int]
    # The offsets in the branch of the tokens to learn. The branch ends with the last of them.
    answers: list[int]


class ChatFormat:
    """A model's chat template and tokenizer, under which no message yields a control token.

    A conversation is encoded whole, since a tokenizer treats the start of a text and the joints of its parts
    in ways of its own. A copy of the tokenizer does that, in which the template's control tokens have random
    names. The frame uses those names, and no post can.
    """

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.is_fast:
            raise Refusal(
                "its tokenizer gives no offsets, which a system that prompts needs. Use `kind: heads`."
            )
        self.tokenizer, self._frame = tokenizer, Frame.of(tokenizer)
        self._copy = plain_tokenizer(tokenizer)
        # Per id in the copy: the model's own.
        self._ids: dict[int, int] = {}
        self._names: dict[str, str] = {}
        frame = self._frame
        for token_id, token in tokenizer.added_tokens_decoder.items():
            if _is_text(token):
                self._add(token_id, token, token.content)
            elif token.content in frame.opening + frame.handover + frame.closing:
                self._names[token.content] = f"<{uuid.uuid4().hex}>"
                self._add(token_id, token, self._names[token.content])
        self._control = re.compile("|".join(map(re.escape, sorted(self._names, key=len)[::-1])) or "(?!)")

        # An answer ends with the first control token after it.
        end = self._control.search(frame.closing)
        self._closing = frame.closing[: end.end()] if end else ""
        self.end_token: int = tokenizer.convert_tokens_to_ids(end[0]) if end else tokenizer.eos_token_id
        if self.end_token is None:
            raise Refusal("neither its chat template nor its tokenizer has a token that ends an answer.")
        self.stop_tokens = {self.end_token, tokenizer.eos_token_id}
        # A template writes the start token itself. Without one, the tokenizer may add it.
        starts = not tokenizer.chat_template and tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._start = [tokenizer.bos_token_id] if starts else []

    @classmethod
    def load(cls, folder: Path) -> "ChatFormat":
        return cls(load_tokenizer(folder))

    def _add(self, token_id: int, token: AddedToken, name: str) -> None:
        habits = {key: getattr(token, key) for key in ("single_word", "lstrip", "rstrip", "normalized")}
        self._copy.add_tokens([AddedToken(name, **habits)])
        in_copy = self._copy.token_to_id(name)
        assert in_copy is not None
        self._ids[in_copy] = token_id

    def _renamed(self, frame_text: str) -> str:
        return self._control.sub(lambda match: self._names[match[0]], frame_text)

    def _without_second_space(self, answer: str) -> str:
        return answer.lstrip(" ") if self._frame.handover.endswith(" ") else answer

    def conversation(self, question: str, answer: str, *, ended: bool = False) -> list[int]:
        """Encode up to the end of `answer`, or if it has `ended` up to the token that ends it."""
        frame = self._frame
        question = question.strip() if frame.trims_question else question
        answer = answer.lstrip() if frame.trims_answer else self._without_second_space(answer)
        text = self._renamed(frame.opening) + question + self._renamed(frame.handover) + answer
        if not ended:
            return [*self._start, *self.encode(text)]
        if self._closing:
            return [*self._start, *self.encode(text + self._renamed(self._closing))]
        return [*self._start, *self.encode(text), self.end_token]

    def beginning(self, text: str) -> list[int]:
        """Encode up to the end of the first words of a question. The last tokens depend on what follows."""
        text = text.lstrip() if self._frame.trims_question else text
        return [*self._start, *self.encode(self._renamed(self._frame.opening) + text)]

    def check(self, question: str, answer: str) -> None:
        """Refuse unless `conversation` gives what the model's template and tokenizer give by themselves."""
        # The two are meant to differ on a control token in a message.
        for token in self.tokenizer.added_tokens_decoder.values():
            if not _is_text(token):
                question, answer = question.replace(token.content, "a"), answer.replace(token.content, "a")
        frame, ours = self._frame, self.conversation(question, answer, ended=bool(self._closing))
        answer = self._without_second_space(answer)
        if frame.is_generation_prompt:
            text = render(self.tokenizer, question) + (answer.lstrip() if frame.trims_answer else answer)
        else:
            text = render(self.tokenizer, question, answer).removesuffix(frame.closing)
        theirs = [*self._start, *self.tokenizer.encode(text + self._closing, add_special_tokens=False)]
        if ours != theirs:
            same = len(shared_start([ours, theirs]))
            near = slice(max(0, same - 2), same + 3)
            got, expected = (self.tokenizer.convert_ids_to_tokens(tokens[near]) for tokens in (ours, theirs))
            raise Refusal(
                f"riskfold would give it {got} where its own template and tokenizer give {expected}. "
                "Its template must leave a message as it is."
            )

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(token, token) for token in self._copy.encode(text).ids]

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def cut(self, text: str, max_tokens: int) -> str:
        offsets = self._copy.encode(text).offsets
        return text if len(offsets) <= max_tokens else text[: offsets[max_tokens][0]]


def shared_start(sequences: list[list[int]]) -> list[int]:
    """Return the tokens that all of these begin with."""
    shared = []
    for tokens in zip(*sequences, strict=False):
        if len(set(tokens)) > 1:
            break
        shared.append(tokens[0])
    return shared
