"""The kinds of error in one post's answer, by the rules that the scores follow."""

from collections.abc import Sequence
from typing import Any

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Task
from riskfold.core.evidence import characters
from riskfold.core.metrics import by_characters
from riskfold.core.phrase_f1 import phrase_f1

HIGH_RISK_MISSED = "high risk missed"


def error_kinds(task: Task, high_risk: Sequence[str]) -> list[str]:
    """Return the kinds of error that an answer to this task can have."""
    if isinstance(task, ChoiceTask):
        kinds = ["too low", "too high"] if task.ordered else ["wrong label"]
    elif isinstance(task, ChecklistTask):
        kinds = ["missed label", "extra label"]
    elif by_characters(task):
        kinds = ["missed characters", "extra characters"]
    else:
        kinds = ["missed phrase", "extra phrase"]
    return [*kinds, HIGH_RISK_MISSED] if high_risk else kinds


def errors_in(task: Task, high_risk: Sequence[str], gold: Any, said: Any) -> list[bool]:
    """Return whether this answer has each of `error_kinds`."""
    if isinstance(task, ChoiceTask):
        step = list(task.labels).index(said) - list(task.labels).index(gold)
        found = [step < 0, step > 0] if task.ordered else [step != 0]
        return [*found, gold in high_risk and said not in high_risk] if high_risk else found
    if isinstance(task, ChecklistTask):
        missed = set(gold) - set(said)
        found = [bool(missed), bool(set(said) - set(gold))]
        return [*found, not missed.isdisjoint(high_risk)] if high_risk else found
    if by_characters(task):
        wanted, marked = characters(gold), characters(said)
        return [bool(wanted - marked), bool(marked - wanted)]
    matched = round(phrase_f1(gold, said, task.matching) * (len(gold) + len(said)) / 2)
    return [matched < len(gold), matched < len(said)]
