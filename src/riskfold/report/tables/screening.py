"""The table of the high-risk posts that each system misses, against the posts that it flags."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from riskfold.analysis.misses import Screening, screening
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Row, Table
from riskfold.study.high_risk import high_risk_labels

# The limits on the missed share that the table tries.
LIMITS = (0.05, 0.1, 0.2)
SCREENING_HEADER = ["high risk", "missed share", "flagged", "false positive rate"]


class Screen(NamedTuple):
    """One system on one set of high-risk labels, under its name in a table or figure."""

    name: str
    system: str
    labels: list[str]


def screens(scoreboard: Scoreboard, task: str) -> list[Screen]:
    """Return every system on a choice, or the final or best one on each high-risk label of a checklist."""
    labels = high_risk_labels(scoreboard.study, task, scoreboard.codebook.tasks[task])
    if isinstance(scoreboard.codebook.tasks[task], ChoiceTask):
        return [
            Screen(scoreboard.named(name, task), name, labels) for name in scoreboard.heldout.answering(task)
        ]
    return [Screen(label, scoreboard.lead(task), [label]) for label in labels]


def screened(scoreboard: Scoreboard, task: str, screen: Screen, answers: pd.Series) -> Screening:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    return screening(heldout.bootstrap, asked, screen.labels, heldout.posts[task], answers)


def _under_limits(scoreboard: Scoreboard, task: str, screen: Screen) -> Iterator[tuple[str, pd.Series]]:
    """Yield the answers under the study's rule and, for a choice's leading system, under other limits."""
    heldout, asked, name = scoreboard.heldout, scoreboard.codebook.tasks[task], screen.system
    yield "the study's", heldout.answers(name, task)
    rivals = scoreboard.with_probabilities(task)
    if not (isinstance(asked, ChoiceTask) and rivals and name == scoreboard.lead_among(task, rivals)):
        return
    for share in LIMITS:
        rule = scoreboard.study.decisions.miss_limit_rule(asked, share, screen.labels)
        crossed = heldout.cross_fitted(rule, name, task)
        too_few = any(rule.fitted["too_few"] for rule in crossed.per_fold)
        yield f"miss {share:.0%}{f' (too few {asked.unit}s)' if too_few else ''}", crossed.output


def screening_notes(task: ChoiceTask | ChecklistTask, labels: list[str]) -> list[str]:
    high = "the label"
    if isinstance(task, ChoiceTask):
        high = f"one of {', '.join(labels)}" if len(labels) > 1 else f"the label {labels[0]}"
    return [
        f"A post is high risk if it has {high}, and flagged if its answer does.",
        "Missed share: of the high-risk posts, those not flagged, or 1 minus sensitivity.",
        "False positive rate: of the rest, those flagged, or 1 minus specificity.",
    ]


def misses(scoreboard: Scoreboard, task: str) -> Table:
    shown, rows = screens(scoreboard, task), list[Row]()
    for screen in shown:
        for rule, answers in _under_limits(scoreboard, task, screen):
            shares = screened(scoreboard, task, screen, answers)
            rows.append([screen.name, rule, shares.missed.n])
            rows[-1] += [scoreboard.marked(share, task, screen.system) for share in shares]
    is_choice = isinstance(scoreboard.codebook.tasks[task], ChoiceTask)
    notes = screening_notes(scoreboard.labelled_task(task), shown[0].labels)
    if len(rows) > len(shown):
        notes.append(
            "A row named miss uses the rule max_missed, nested, with that share as its limit at 95% "
            "confidence. With too few posts for that, it flags every post."
        )
    notes += scoreboard.task_notes(task, list(dict.fromkeys(screen.system for screen in shown)))
    whose = "" if is_choice else f" of {shown[0].system}"
    caption = f"{task}: {scoreboard.held_out} misses{whose}, against flags."
    header = ["system" if is_choice else "label", "rule", *SCREENING_HEADER]
    return scoreboard.table(caption, header, rows, notes)
