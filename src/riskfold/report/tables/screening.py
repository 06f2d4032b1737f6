"""The tables that a screening rests on: misses, calibration, deferral, and the choice among candidates."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from riskfold.analysis import misses as analysis
from riskfold.analysis.probabilities import calibration
from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.deferral import doubt, doubt_cutoff
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Mark, MarkedScore, Table
from riskfold.study.high_risk import high_risk_labels

# The limits that the table of misses tries, and the shares of posts that the table of deferral sets aside.
SHARES = (0.05, 0.1, 0.2)
SCREENING_HEADER = ["high risk", "missed share", "flagged", "false alarms"]


def labelled_task(scoreboard: Scoreboard, task: str) -> ChoiceTask | ChecklistTask:
    asked = scoreboard.codebook.tasks[task]
    assert isinstance(asked, ChoiceTask | ChecklistTask)
    return asked


def _with_probabilities(scoreboard: Scoreboard, task: str) -> list[str]:
    return [
        name for name in scoreboard.heldout.answering(task) if scoreboard.lineup.has_probabilities(name, task)
    ]


class Screen(NamedTuple):
    """One system on one set of high-risk labels, under its name in a table or figure."""

    name: str
    system: str
    labels: list[str]


def screens(scoreboard: Scoreboard, task: str) -> list[Screen]:
    """Every system on a choice, or the final or best one on each high-risk label of a checklist."""
    labels = high_risk_labels(scoreboard.study, task, scoreboard.codebook.tasks[task])
    if isinstance(scoreboard.codebook.tasks[task], ChoiceTask):
        return [
            Screen(scoreboard.named(name, task), name, labels) for name in scoreboard.heldout.answering(task)
        ]
    return [Screen(label, scoreboard.lead(task), [label]) for label in labels]


def screened(scoreboard: Scoreboard, task: str, screen: Screen, answers: pd.Series) -> analysis.Screening:
    heldout = scoreboard.heldout
    return analysis.screening(
        heldout.bootstrap, labelled_task(scoreboard, task), screen.labels, heldout.posts[task], answers
    )


def _under_limits(scoreboard: Scoreboard, task: str, screen: Screen) -> Iterator[tuple[str, pd.Series]]:
    """The answers under the study's rule and, for the final or best one of a choice, under other limits."""
    heldout, asked, name = scoreboard.heldout, scoreboard.codebook.tasks[task], screen.system
    yield "the study's", heldout.answers(name, task)
    rivals = _with_probabilities(scoreboard, task)
    if not (isinstance(asked, ChoiceTask) and rivals and name == scoreboard.lead_among(task, rivals)):
        return
    for share in SHARES:
        rule = scoreboard.study.decisions.miss_limit_rule(asked, share, screen.labels)
        crossed = heldout.cross_fitted(rule, name, task)
        too_few = any(rule.fitted["too_few"] for rule in crossed.per_fold)
        yield f"miss {share:.0%}{' (too few posts)' if too_few else ''}", crossed.output


def screening_notes(task: ChoiceTask | ChecklistTask, labels: list[str]) -> list[str]:
    high = f"one of {', '.join(labels)}" if isinstance(task, ChoiceTask) else "the label"
    return [
        f"A post is high risk if it has {high}, and flagged if its answer does.",
        "Missed share: of the high-risk posts, those not flagged. False alarms: of the rest, those flagged.",
    ]


def misses(scoreboard: Scoreboard, task: str) -> Table:
    shown, rows = screens(scoreboard, task), list[list[Cell]]()
    for screen in shown:
        for rule, answers in _under_limits(scoreboard, task, screen):
            shares = screened(scoreboard, task, screen, answers)
            rows.append([screen.name, rule, shares.missed.n])
            rows[-1] += [scoreboard.marked(share, task, screen.system) for share in shares]
    is_choice = isinstance(scoreboard.codebook.tasks[task], ChoiceTask)
    notes = screening_notes(labelled_task(scoreboard, task), shown[0].labels)
    if len(rows) > len(shown):
        notes.append(
            "A row named miss uses the rule max_missed, nested, with that share as its limit at 95% "
            "confidence. With too few posts for that, it flags every post."
        )
    notes += scoreboard.task_notes(task, list(dict.fromkeys(screen.system for screen in shown)))
    caption = (
        f"{task}: {scoreboard.held_out} misses{'' if is_choice else f' of {shown[0].system}'}, against flags."
    )
    header = ["system" if is_choice else "label", "rule", *SCREENING_HEADER]
    return scoreboard.table(caption, header, rows, notes)


def recalibration(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked, rows = scoreboard.heldout, labelled_task(scoreboard, task), list[list[Cell]]()
    for name in _with_probabilities(scoreboard, task):
        calibrated = average_folds(heldout.calibrated(Calibrator(asked), name, task), asked.labels)
        before, after = (
            calibration(heldout.bootstrap, asked, heldout.posts[task], probabilities)
            for probabilities in (heldout.probabilities(name, task), calibrated)
        )
        scores = before.error, after.error, before.brier, after.brier
        rows.append(
            [scoreboard.named(name, task), *(scoreboard.marked(score, task, name) for score in scores)]
        )
    method = "a temperature and a bias for each label" if isinstance(asked, ChoiceTask) else "Platt scaling"
    notes = [
        f"Nested: each fold is calibrated by {method}, as fitted to the other folds.",
        "ECE and Brier are those of the table of calibration. Lower is better for both.",
    ]
    header = ["system", "ECE before", "ECE after", "Brier before", "Brier after"]
    return scoreboard.table(
        f"{task}: {scoreboard.held_out} probabilities, before and after calibration.", header, rows, notes
    )


def deferral(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked, rows = scoreboard.heldout, labelled_task(scoreboard, task), list[list[Cell]]()
    names = _with_probabilities(scoreboard, task)
    for name in names:
        doubts, answers = doubt(asked, heldout.tables[name, task]), heldout.answers(name, task)
        rows.append([scoreboard.named(name, task), scoreboard.cell(name, task, asked.metric)])
        for share in SHARES:
            kept = answers[doubts.index[doubts <= doubt_cutoff(doubts, share)]]
            score = heldout.bootstrap.scores(asked, heldout.posts[task], kept)[asked.metric]
            rows[-1].append(MarkedScore.of(score.estimate(), scoreboard.marks(name, task), Mark.FEWER_POSTS))
    notes = [
        "The least sure posts are those whose likeliest answer has the lowest probability. Each system sets "
        "aside its own, and equally sure posts stay together.",
        "The rest are easier posts with other labels, so these scores compare with no score on all posts.",
        *scoreboard.task_notes(task, names),
    ]
    caption = (
        f"{task}: {scoreboard.held_out} {title(asked.metric)} on the rest, "
        "with the least sure posts set aside."
    )
    return scoreboard.table(caption, ["system", "none", *(f"{share:.0%}" for share in SHARES)], rows, notes)


def selection(scoreboard: Scoreboard, task: str) -> Table:
    heldout, rows = scoreboard.heldout, list[list[Cell]]()
    names = list(filter(scoreboard.lineup.is_selection, heldout.answering(task)))
    for name in names:
        chosen = [fold.combiner.chosen_name for fold in heldout.nested(name, task)]
        metric = scoreboard.codebook.tasks[task].metric
        for candidate in scoreboard.study.ensembles[name].members:
            rows.append(
                [
                    scoreboard.named(candidate, task),
                    scoreboard.cell(candidate, task, metric),
                    chosen.count(candidate),
                ]
            )
            rows[-1].append("chosen" if candidate == heldout.chosen(name, task) else None)
        rows.append([scoreboard.named(name, task), scoreboard.cell(name, task, metric), None, None])
    notes = ["New posts go to the candidate that is best on all folds.", *scoreboard.task_notes(task, names)]
    parts = "slices" if scoreboard.study.validation else "folds"
    header = [
        "system",
        title(scoreboard.codebook.tasks[task].metric),
        f"{parts} that chose it",
        "for new posts",
    ]
    return scoreboard.table(
        f"{task}: the choice among several candidates, {scoreboard.on_held_out}.", header, rows, notes
    )
