"""Prompts as token ids, built from segments in the same way for training and scoring."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Task
from riskfold.core.errors import Refusal
from riskfold.core.phrases import locate_all
from riskfold.core.prompts import Slot, build_prompt, write_phrases
from riskfold.llm.chat import ChatFormat, Example


@dataclass(frozen=True)
class TokenSlot:
    """A slot of a prompt as tokens: those before the answer, and each possible answer."""

    lead: list[int]
    # Each option from the token at which the options part.
    options: list[list[int]]

    @property
    def first_tokens(self) -> list[int]:
        return [option[0] for option in self.options]


class TaskEncoder:
    """One task's prompt and answers, as the tokens of one model."""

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


def task_encoders(
    folder: Path, codebook: Codebook, tasks: Iterable[str], max_post_tokens: int
) -> dict[str, TaskEncoder]:
    """In the order of their names, so that reordering the codebook's tasks changes no result."""
    chat = ChatFormat.load(folder)
    return {task: TaskEncoder(codebook.tasks[task], chat, max_post_tokens) for task in sorted(tasks)}
