"""Prompts and answers as token ids, the same for training and scoring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, Task
from riskfold.core.errors import Refusal
from riskfold.core.phrases import locate_all
from riskfold.core.prompts import JOINT_TOKENS, Slot, build_prompt, write_answer, write_phrases
from riskfold.llm.chat import ChatFormat, Example, shared_start

# In place of the question, where only the tokens of the answer matter.
SHORT_QUESTION = "Why"
# What the early check asks about, with the phrases that it answers.
TRIAL_POSTS = ("I am so tired.", "So tired  of it, I can’t sleep.\n\nIt is 3 am\nand I am so tired")
TRIAL_PHRASES = ["so tired", "can’t sleep"]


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
    """One task's prompt and answers, as the tokens of one model.

    Nothing is encoded apart from what precedes it: " 3" can be the tokens " " and "3", and a tokenizer may
    put a space before every text.
    """

    def __init__(self, task: Task, chat: ChatFormat, max_post_tokens: int) -> None:
        self.task, self.chat, self._max_post_tokens = task, chat, max_post_tokens
        self.prompt = prompt = build_prompt(task)
        instruction = chat.beginning(prompt.before_post)
        self.trunk = tuple(instruction[: max(1, len(instruction) - JOINT_TOKENS)])
        if not self.trunk:
            raise Refusal(
                "it has no chat template, so each prompt of the codebook needs words before {post}."
            )
        self.slots = self._encode_slots()
        if prompt.slots:
            openings = _each_option("", prompt.slots[0])
        else:
            openings = [prompt.lead + write_phrases([], prompt.none_word), prompt.lead]
        # A question is a conversation with this answer, less the tokens that tell it from other answers.
        self._answer = openings[0]
        self._answer_tokens = len(self._answered(self._answer)) - len(self._before_parting(openings))

    def _answered(self, answer: str) -> list[int]:
        return self.chat.conversation(SHORT_QUESTION, answer)

    def _before_parting(self, answers: Iterable[str]) -> list[int]:
        return shared_start(list(map(self._answered, answers)))

    def _encode_slots(self) -> list[TokenSlot]:
        if not (slots := self.prompt.slots):
            return []
        answers, encoded = _each_option("", slots[0]), []
        before = self._before_parting(answers)
        lead = before[len(shared_start([before, self._answered("")])) :]
        for slot, following in zip(slots, [*slots[1:], None], strict=True):
            if following is None:
                paths = [self._answered(answer) for answer in answers]
            else:
                paths = [self._before_parting(_each_option(answer, following)) for answer in answers]
                answers = _each_option(answers[0], following)
            # From each option up to where the next slot's options part. What they end with is its lead.
            onward = [path[len(before) :] for path in paths]
            next_lead = shared_start([tokens[:0:-1] for tokens in onward])[::-1] if following else []
            options = [tokens[: len(tokens) - len(next_lead)] for tokens in onward]
            _require_distinct(slot, options)
            encoded.append(TokenSlot(lead, options))
            before, lead = paths[0], next_lead
        return encoded

    def visible(self, post: str) -> str:
        """Return the part of a post that the model reads."""
        return self.chat.cut(post, self._max_post_tokens)

    def _message(self, post: str) -> str:
        return self.prompt.before_post + self.visible(post) + self.prompt.after_post

    def _branch(self, post: str, answer: str, *, ended: bool = False) -> list[int]:
        tokens = self.chat.conversation(self._message(post), answer, ended=ended)
        if tuple(tokens[: len(self.trunk)]) != self.trunk:
            raise Refusal(
                "The start of a post changes the tokens of the instruction before it. "
                "In the codebook's prompt, put {post} on a line of its own, after some words."
            )
        return tokens[len(self.trunk) :]

    def question(self, post: str) -> list[int]:
        """Return the branch up to the first answer."""
        branch = self._branch(post, self._answer)
        return branch[: len(branch) - self._answer_tokens]

    def continuation(self, slot: int, option: int) -> list[int]:
        """Return the tokens from the answer at one slot up to the answer at the next."""
        return self.slots[slot].options[option] + self.slots[slot + 1].lead

    def example(self, post: str, gold: str | list[str]) -> Example | None:
        """Return an example, or None if the evidence is out of sight: 'none' would be a false target."""
        match self.task:
            case ChoiceTask():
                return self.slots_example(post, [list(self.task.labels).index(str(gold))])
            case ChecklistTask():
                return self.slots_example(post, [0 if label in gold else 1 for label in self.task.labels])
        limit = len(self.visible(post))
        phrases = [post[start:end] for start, end in locate_all(post, list(gold), fuzzy=True) if end <= limit]
        return None if gold and not phrases else self.phrases_example(post, phrases)

    def slots_example(self, post: str, picks: Sequence[int]) -> Example:
        """Return the example that answers each slot with the option at that index of `picks`."""
        branch = self.question(post)
        answers = [len(branch)]
        for slot, pick in enumerate(picks[:-1]):
            branch += self.continuation(slot, pick)
            answers.append(len(branch))
        return Example(self.trunk, [*branch, self.slots[-1].first_tokens[picks[-1]]], answers)

    def phrases_example(self, post: str, phrases: list[str]) -> Example:
        answer = self.prompt.lead + write_phrases(phrases, self.prompt.none_word)
        branch = self._branch(post, answer, ended=True)
        start = len(shared_start([self.question(post), branch]))
        return Example(self.trunk, branch, list(range(start, len(branch))))

    def trial_picks(self) -> list[list[int]]:
        """Return answers in which every option of every slot occurs."""
        return [[pick] * len(self.slots) for pick in range(len(self.slots[0].options))]

    def check(self) -> None:
        """Refuse unless trial examples have the tokens that the model's own template and tokenizer give."""
        for post in TRIAL_POSTS:
            message = self._message(post)
            if not self.slots:
                self.phrases_example(post, TRIAL_PHRASES)
                self.chat.check(
                    message, self.prompt.lead + write_phrases(TRIAL_PHRASES, self.prompt.none_word)
                )
                continue
            for picks in self.trial_picks():
                answer, example = write_answer(self.prompt.slots, picks), self.slots_example(post, picks)
                self.chat.check(message, answer)
                if self._branch(post, answer)[: len(example.branch)] != example.branch:
                    raise Refusal(
                        "its tokenizer joins an answer to the text before it. "
                        "Give the task an answer_prefix or other answer words in the codebook."
                    )


def _each_option(answer: str, slot: Slot) -> list[str]:
    """Return an answer so far, carried on with each of the slot's options."""
    return [answer + write_answer([slot], [pick]) for pick in range(len(slot.options))]


def _require_distinct(slot: Slot, options: list[list[int]]) -> None:
    firsts = [option[:1] for option in options]
    alike = [
        word for word, first in zip(slot.options, firsts, strict=True) if not first or firsts.count(first) > 1
    ]
    if alike:
        raise Refusal(
            f"its tokenizer cannot tell the answers {', '.join(map(repr, alike))} from the others by one "
            "token; give those labels words that begin differently (answer_words in the codebook)"
        )


def task_encoders(
    folder: Path, codebook: Codebook, tasks: Iterable[str], max_post_tokens: int
) -> dict[str, TaskEncoder]:
    """Return the encoders sorted by task, so that reordering the codebook's tasks changes no result."""
    chat = ChatFormat.load(folder)
    return {task: TaskEncoder(codebook.tasks[task], chat, max_post_tokens) for task in sorted(tasks)}
