"""What each task predicts, in words that come from the codebook alone."""

import re
from dataclasses import dataclass, field

from riskfold.core.codebook import PLAIN_PROMPTS, ChoiceTask, SpansTask, Task
from riskfold.report.text.sentences import Sentence, named, say

# A longer list of labels starts folded.
MAX_OPEN_LABELS = 8
SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.?!](?=\s|$)|[。？！]")
# A sentence that holds one of these may hold an example post: a placeholder, a quotation, an empty line,
# or a line that is a heading or starts with one.
NO_INSTRUCTION = re.compile(r"""[{"“「]|(?<!\w)['‘]|\n\s*\n|[:：]\s*\n|^[^\n:：]{1,20}[:：]""", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    """The outcome that a task's systems predict."""

    kind: Sentence
    instruction: str
    # By label. A label that the codebook does not define has an empty text.
    definitions: dict[str, str] = field(default_factory=dict)

    @property
    def is_folded(self) -> bool:
        return len(self.definitions) > MAX_OPEN_LABELS

    @property
    def has_definitions(self) -> bool:
        return any(self.definitions.values())


def outcome_of(task: Task) -> Outcome:
    if isinstance(task, SpansTask):
        kind = say("Systems quote phrases from each post.")
        if task.explains:
            kind = say(
                "Systems quote phrases from each post as evidence for its {} label.", named(task.explains)
            )
        return Outcome(kind, _instruction(task))
    count = len(task.labels)
    if not isinstance(task, ChoiceTask):
        labels = f"which of {count:,} labels apply to" if count > 1 else "whether one label applies to"
    else:
        labels = f"one of {count:,} {'ordered ' * task.ordered}labels for"
    source = ", from all of the user's posts" if task.unit == "user" else ""
    kind = say("Systems predict {} each {}{}.", labels, task.unit, source)
    if isinstance(task, ChoiceTask) and task.ordered:
        kind += say(" The lowest label is listed first.")
    definitions = {label: text.strip() for label, text in task.labels.items()}
    return Outcome(kind, _instruction(task), definitions)


def _instruction(task: Task) -> str:
    """Return the first sentence of the codebook's own prompt. The rest can quote posts as examples."""
    prompt = task.prompt.lstrip()
    sentence = prompt[: end.end()] if (end := SENTENCE_END.search(prompt)) else ""
    if NO_INSTRUCTION.search(sentence) or PLAIN_PROMPTS[task.kind].startswith(sentence):
        return ""
    return " ".join(sentence.split())
