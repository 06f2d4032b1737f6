"""The tokens that riskfold 0.1 gave a model, so that only the results that were wrong are made again.

It put the answer after the generation prompt, and encoded each part of a conversation by itself.
"""

from riskfold.core.prompts import write_answer, write_phrases
from riskfold.llm.chat_template import ANSWER, QUESTION, around, render
from riskfold.llm.tokenizer import plain_tokenizer
from riskfold.systems.language.encoding import TRIAL_PHRASES, TRIAL_POSTS, TaskEncoder


class FirstEncoding:
    """0.1's encoding, for the tokenizer of one model."""

    def __init__(self, encoder: TaskEncoder) -> None:
        tokenizer = encoder.chat.tokenizer
        self._encoder, self._plain = encoder, plain_tokenizer(tokenizer)
        frame = [
            *around(render(tokenizer, QUESTION), QUESTION),
            around(render(tokenizer, QUESTION, ANSWER), ANSWER)[1],
        ]
        self._opening, self._handover, closing = (
            tokenizer.encode(text, add_special_tokens=False) for text in frame
        )
        ends = [token for token in closing if token in tokenizer.added_tokens_decoder]
        self._end = ends[0] if ends else tokenizer.eos_token_id

    def _encode(self, *parts: str) -> list[int]:
        return [token for part in parts for token in self._plain.encode(part).ids]

    def _conversation(self, post: str, answer_parts: list[str]) -> list[int]:
        prompt = self._encoder.prompt
        instruction = prompt.before_post.rstrip(" ")
        rest = prompt.before_post[len(instruction) :] + self._encoder.visible(post) + prompt.after_post
        question = self._encode(instruction, rest)
        return [*self._opening, *question, *self._handover, *self._encode(*answer_parts), self._end]

    def was_right(self) -> bool:
        """Whether it gave the trial examples the tokens that they have today."""
        encoder, prompt, pairs = self._encoder, self._encoder.prompt, []
        for post in TRIAL_POSTS:
            if not prompt.slots:
                parts = [prompt.lead, write_phrases(TRIAL_PHRASES, prompt.none_word)]
                pairs.append((encoder.phrases_example(post, TRIAL_PHRASES), self._conversation(post, parts)))
                continue
            for picks in encoder.trial_picks():
                parts = [write_answer([slot], [pick]) for slot, pick in zip(prompt.slots, picks, strict=True)]
                pairs.append((encoder.slots_example(post, picks), self._conversation(post, parts)))
        # An example ends with the first token of its last answer.
        return all(
            [*now.trunk, *now.branch] == first[: len(now.trunk) + len(now.branch)] for now, first in pairs
        )
