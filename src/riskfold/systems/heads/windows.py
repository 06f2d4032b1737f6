"""A post as tokens, in pieces that the backbone can read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from riskfold.core.errors import Refusal
from riskfold.core.phrases import Span
from riskfold.llm.tokenizer import (
    encode_by_word,
    framing_tokens,
    load_tokenizer,
    longest_input,
    plain_tokenizer,
    require_offsets,
    runs_as_encoder,
)


@dataclass(frozen=True)
class Tokenised:
    """The part of a post that is read."""

    post: str
    # Never none, and none is empty.
    windows: list[list[int]]
    # Where each token of all windows stands in the post.
    offsets: list[Span]
    is_cut: bool

    @property
    def length(self) -> int:
        return sum(map(len, self.windows))


class PostReader(ABC):
    """A backbone's tokenizer, with its limit on the length of a post."""

    tokenizer: Any

    @abstractmethod
    def tokenise(self, post: str) -> Tokenised: ...

    def framed(self, window: list[int]) -> list[int]:
        """Return the tokens that the backbone reads for a window."""
        return window


class Truncation(PostReader):
    """A reader that truncates a post to one window. That holds the special tokens too, at empty offsets."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        # A post that holds <mask> or </s> stays text.
        self.tokenizer, self._max_tokens = load_tokenizer(folder, split_special_tokens=True), max_tokens
        self._before, self._after = ([(0, 0)] * len(tokens) for tokens in framing_tokens(self.tokenizer))

    def tokenise(self, post: str) -> Tokenised:
        limit, has_offsets = self._max_tokens, self.tokenizer.is_fast
        encoded = self.tokenizer(post, truncation=True, max_length=limit, return_offsets_mapping=has_offsets)
        tokens = encoded["input_ids"]
        if has_offsets:
            offsets = encoded["offset_mapping"]
        else:
            count = len(tokens) - len(self._before) - len(self._after)
            offsets = [*self._before, *encode_by_word(self.tokenizer, post)[1][:count], *self._after]
        is_cut = len(self.tokenizer(post, truncation=True, max_length=limit + 1)["input_ids"]) > limit
        return Tokenised(post, [tokens], offsets, is_cut)


class Windows(PostReader):
    """A reader that splits a long post into windows. Special tokens stand `before` and `after` each one."""

    def __init__(self, folder: Path, window_tokens: int, max_windows: int) -> None:
        self.tokenizer = tokenizer = load_tokenizer(folder)
        require_offsets(tokenizer)
        self._window_tokens, self._max_windows = window_tokens, max_windows
        self.is_encoder = True
        if runs_as_encoder(folder):
            self.before, self.after = framing_tokens(tokenizer)
        elif tokenizer.cls_token_id is not None and tokenizer.sep_token_id is not None:
            self.before, self.after = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
        else:
            # A language model's first state is a sink for attention, and says nothing of its token.
            start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
            self.before, self.after, self.is_encoder = [] if start is None else [start], [], False
        if not (framing := [*self.before, *self.after]):
            raise Refusal("its tokenizer has no token for the start or the end of a text")
        self._filler = framing[0]
        self.padding: int = self._filler if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._plain = plain_tokenizer(tokenizer) if tokenizer.is_fast else None

        room = longest_input(folder, tokenizer) - len(framing)
        if room < window_tokens:
            raise Refusal(f"it reads {room} tokens of a post at once. Lower training.max_post_tokens.")

    def framed(self, window: list[int]) -> list[int]:
        return [*self.before, *window, *self.after]

    def _encode(self, post: str) -> tuple[list[int], list[Span]]:
        if self._plain is None:
            return encode_by_word(self.tokenizer, post)
        encoded = self._plain.encode(post)
        return encoded.ids, encoded.offsets

    def tokenise(self, post: str) -> Tokenised:
        (all_tokens, all_offsets), most = self._encode(post), self._window_tokens * self._max_windows
        # Some tokenizers drop every character of a post, such as one of control characters alone.
        tokens, offsets = all_tokens[:most] or [self._filler], all_offsets[:most] or [(0, 0)]
        # Of equal length, so that the last window is no scrap without context.
        count = -(-len(tokens) // self._window_tokens)
        ends = [len(tokens) * index // count for index in range(count + 1)]
        windows = [tokens[start:end] for start, end in pairwise(ends)]
        return Tokenised(post, windows, offsets, len(all_tokens) > most)
