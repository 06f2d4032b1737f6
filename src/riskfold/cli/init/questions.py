"""What `riskfold init` is told about a file, and how it asks for the rest."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from riskfold.cli.terminal import text_table
from riskfold.core.errors import Refusal
from riskfold.core.reading import Reading


@dataclass(frozen=True)
class Statements:
    """The options of `riskfold init`. Each wins over any guess."""

    columns: Mapping[str, str]
    tasks: Sequence[str]
    # By a task's column: its kind; and its labels between commas, lowest first.
    kinds: Mapping[str, str]
    orders: Mapping[str, str]
    reading: Reading


class PossibleAnswer(NamedTuple):
    """One answer to a question."""

    # The words that give it on the command line.
    options: Sequence[str]
    evidence: str
    is_likeliest: bool = False


class Question(NamedTuple):
    """Something that the file leaves open."""

    text: str
    candidates: Sequence[PossibleAnswer]


def refuse_open_questions(questions: Sequence[Question], command: Sequence[str]) -> None:
    """Refuse with each question's candidates, and with the `command` that gives the likeliest answers."""
    if not questions:
        return
    blocks, answers = ["Nothing was written yet. The file leaves this open:"], []
    for question in questions:
        rows = [[shlex.join(candidate.options), candidate.evidence] for candidate in question.candidates]
        blocks.append(text_table(rows, heading=question.text))
        answers += [word for answer in question.candidates if answer.is_likeliest for word in answer.options]
    blocks.append("This command has the likeliest answers. Correct them where they are wrong, and run it:")
    raise Refusal("\n\n".join([*blocks, shlex.join([*command, *answers])]))
