"""A post as tokens, in pieces that the backbone can read."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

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


class Windows:
    """A backbone's tokenizer, with the tokens of its own that stand before and after each window."""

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
