"""The table of the high-risk posts that each system misses, against the posts that it flags."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from riskfold.analysis.misses import MissCounts, Screening, count_misses, screening
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, Row, Table
from riskfold.report.wording import quoted
from riskfold.study.high_risk import high_risk_labels

# The limits on the missed share that the table tries.
LIMITS = (0.05, 0.1, 0.2)
SCREENING_HEADER = ["high risk", "missed share", "flagged", "false positive rate"]
SCREENING_HEADER += ["missed", "others", "false positives"]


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
    yield "as configured", heldout.answers(name, task)
    rivals = scoreboard.with_probabilities(task)
    if not (isinstance(asked, ChoiceTask) and rivals and name == scoreboard.lead_among(task, rivals)):
        return
    for share in LIMITS:
        rule = scoreboard.study.decisions.miss_limit_rule(asked, share, screen.labels)
        crossed = heldout.cross_fitted(rule, name, task)
        too_few = any(rule.fitted["too_few"] for rule in crossed.per_fold)
        yield f"miss at most {share:.0%}{f' (too few {asked.unit}s)' if too_few else ''}", crossed.output


def screening_cells(counts: MissCounts, shares: Screening, marks: str) -> Row:
    """Return the cells under `SCREENING_HEADER`."""
    scores = (MarkedScore.of(share, marks) for share in shares)
    return [counts.high_risk, *scores, counts.missed, counts.others, counts.false_positives]


def screening_notes(task: ChoiceTask | ChecklistTask, labels: list[str]) -> list[str]:
    high = quoted(labels, "or") if isinstance(task, ChoiceTask) else "the label of the row"
    return [
        f"High risk means {high}. A post is flagged if the prediction is high risk.",
        "The missed share is the share of high-risk posts that were not flagged, or 1 minus sensitivity.",
        "The false positive rate is the share of the other posts that were flagged, or 1 minus specificity.",
    ]


def misses(scoreboard: Scoreboard, task: str) -> Table:
    asked, gold = scoreboard.codebook.tasks[task], scoreboard.heldout.posts[task]
    shown, rows, unanswered = screens(scoreboard, task), list[Row](), []
    for screen in shown:
        for rule, answers in _under_limits(scoreboard, task, screen):
            counts = count_misses(asked, screen.labels, gold, answers)
            shares = screened(scoreboard, task, screen, answers)
            rows.append(
                [screen.name, rule, *screening_cells(counts, shares, scoreboard.marks(screen.system, task))]
            )
            unanswered.append(counts.unanswered_high_risk)
    is_choice = isinstance(asked, ChoiceTask)
    notes = screening_notes(scoreboard.labelled_task(task), shown[0].labels)
    if len(rows) > len(shown):
        notes.append(
            "A row such as “miss at most 10%” keeps that limit with 95% confidence (the rule max_missed). "
            "Its threshold was tuned by nested cross-validation. With too few high-risk posts to guarantee "
            "the limit, it flags every post."
        )
    notes += scoreboard.task_notes(task, list(dict.fromkeys(screen.system for screen in shown)))
    whose = "" if is_choice else f" of {shown[0].system}"
    caption = f"Task {task}: missed high-risk posts and false positives{whose}, {scoreboard.on_held_out}."
    header = ["system" if is_choice else "label", "rule", *SCREENING_HEADER]
    if any(unanswered):
        header.append("high risk, no answer")
        rows = [[*row, count] for row, count in zip(rows, unanswered, strict=True)]
    return scoreboard.table(caption, header, rows, notes)
