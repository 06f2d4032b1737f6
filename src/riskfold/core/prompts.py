"""The text of a task's prompt, and of the answers that a model is taught to write."""

from collections.abc import Sequence
from dataclasses import dataclass

from riskfold.core.codebook import PLACEHOLDER, ChecklistTask, ChoiceTask, LabelledTask, SpansTask, Task

# The last tokens of an instruction can merge with the start of a post, so each post has its own copy of them.
JOINT_TOKENS = 3


@dataclass(frozen=True)
class Slot:
    """A place in an answer: fixed text, then one of the options."""

    lead: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Prompt:
    """A task's question around the post, and the form of its answer."""

    before_post: str
    after_post: str
    slots: tuple[Slot, ...] = ()
    # Free-text answers only.
    lead: str = ""
    none_word: str = ""


def build_prompt(task: Task) -> Prompt:
    # The post is never substituted into the template, so nothing in it can act as a placeholder.
    before, after = (_fill(part, task) for part in task.prompt.strip().split("{post}"))
    match task:
        case ChoiceTask():
            words = tuple(task.answer_words.get(label, label) for label in task.labels)
            return Prompt(before, after, (Slot(task.answer_prefix.rstrip(), words),))
        case ChecklistTask():
            words = (task.present_word, task.absent_word)
            leads = [f"\n{label}:" if index else f"{label}:" for index, label in enumerate(task.labels)]
            return Prompt(before, after, tuple(Slot(lead, words) for lead in leads))
        case SpansTask():
            return Prompt(before, after, lead=task.answer_prefix.rstrip(), none_word=task.none_word)


def _fill(template: str, task: Task) -> str:
    if not isinstance(task, LabelledTask):
        return template
    words = task.answer_words if isinstance(task, ChoiceTask) else {}
    shown = {label: f"{words[label]} ({label})" if label in words else label for label in task.labels}
    lines = [
        f"{shown[label]}: {text.strip()}" if text else shown[label] for label, text in task.labels.items()
    ]
    values = {"definitions": "\n".join(lines), "labels": ", ".join(shown.values())}
    return PLACEHOLDER.sub(lambda match: values[match[1]], template)


def write_answer(slots: Sequence[Slot], picks: Sequence[int]) -> str:
    """Write the answer that has, in each slot, the option at that index of `picks`."""
    return "".join(f"{slot.lead} {slot.options[pick]}" for slot, pick in zip(slots, picks, strict=True))


def write_phrases(phrases: list[str], none_word: str) -> str:
    """Write one phrase a line. The leading space lets the model copy the tokens that the post has."""
    return "\n".join(" " + " ".join(phrase.split()) for phrase in phrases or [none_word])


def read_phrases(answer: str, none_word: str) -> list[str]:
    lines = (line.strip() for line in answer.splitlines())
    return [line for line in lines if line and line.casefold().rstrip(".") != none_word.casefold()]
