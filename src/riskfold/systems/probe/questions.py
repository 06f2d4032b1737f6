"""Which statements a probe asks for each task, and how their answers make the reader's own answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask, Task
from riskfold.systems.probe.sentences import sentence_texts
from riskfold.systems.reads_once import Questions


@dataclass(frozen=True)
class TaskStatements:
    """A task's statements: one for each label, or those that its evidence supports."""

    task: Task
    # One label of a choice may have an empty one. It holds where no other does.
    texts: list[str]

    @classmethod
    def of(cls, codebook: Codebook, name: str) -> "TaskStatements":
        task = codebook.tasks[name]
        if not isinstance(task, SpansTask):
            return cls(task, list(map(task.statement_of, task.labels)))
        if task.statement or not task.explains:
            return cls(task, [" ".join(task.statement.split())])
        return cls(task, cls.of(codebook, task.explains).asked)

    @property
    def asked(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.texts)))

    @property
    def by_regression(self) -> list[list[str]]:
        """Return the statements whose states each of the task's regressions reads."""
        return [[text] for text in self.texts] if isinstance(self.task, ChecklistTask) else [self.asked]

    def own_answer(self, answers: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return logits of [regressions, texts, logits], from each statement's log-odds."""
        even = np.zeros_like(answers[self.asked[0]])
        log_odds = np.stack([answers.get(text, even) for text in self.texts])
        if isinstance(self.task, ChoiceTask):
            return log_odds.T[None]
        return (log_odds if isinstance(self.task, ChecklistTask) else log_odds.max(axis=0)[None])[..., None]


def questions(tasks: Sequence[TaskStatements], posts: Sequence[str]) -> list[Questions]:
    """Return all that a reader must read of these posts."""

    def asked(tasks: Sequence[TaskStatements]) -> list[str]:
        return list(dict.fromkeys(text for task in tasks for text in task.asked))

    of_evidence = asked([task for task in tasks if isinstance(task.task, SpansTask)])
    if not of_evidence:
        return [(list(posts), asked(tasks))]
    # A post of one sentence has been read whole.
    return [(list(posts), asked(tasks)), (sorted(set(sentence_texts(posts)) - set(posts)), of_evidence)]


def missing_statements(codebook: Codebook, name: str) -> Iterator[str]:
    """Yield what the codebook must say of a task before a probe can answer it."""
    task = codebook.tasks[name]
    if isinstance(task, SpansTask):
        if task.explains and not task.statement:
            yield from missing_statements(codebook, task.explains)
        elif not task.statement.strip():
            yield f"tasks.{name} needs `explains`, or a `statement` that its evidence supports"
        return
    lacking = [label for label in task.labels if not task.statement_of(label)]
    texts = [text for text in map(task.statement_of, task.labels) if text]
    if len(set(texts)) < len(texts):
        yield f"tasks.{name} has two labels with the statement {mode(texts)!r}. Give each its own"
    if isinstance(task, ChoiceTask) and len(lacking) == 1 and lacking[0] in task.statements:
        return
    if lacking:
        shown = ", ".join(lacking[:5]) + (f" and {len(lacking) - 5} more" if len(lacking) > 5 else "")
        yield (
            f"tasks.{name} has no definition or statement for {shown}. Write a sentence for each that is "
            'true of a post with that label, such as "The writer feels hopeless."'
        )
