"""The tables of predicted probabilities: their calibration, and deferral of the least sure posts."""

from riskfold.analysis.calibration import BINS, Calibration, measure_calibration
from riskfold.combine.average import average_folds
from riskfold.combine.calibration import Calibrator
from riskfold.combine.deferral import doubt, doubt_cutoff
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Mark, MarkedScore, Table

DEFERRED_SHARES = (0.05, 0.1, 0.2)


def calibrations(scoreboard: Scoreboard, task: str) -> dict[str, Calibration]:
    """Return the calibration of each system that gives probabilities."""
    heldout, asked = scoreboard.heldout, scoreboard.labelled_task(task)
    return {
        name: measure_calibration(
            heldout.bootstrap, asked, heldout.posts[task], heldout.probabilities(name, task)
        )
        for name in scoreboard.with_probabilities(task)
    }


def calibration(scoreboard: Scoreboard, task: str) -> Table:
    curves = calibrations(scoreboard, task)
    rows = [scoreboard.row(name, task, curve.brier, curve.error) for name, curve in curves.items()]
    checklist = isinstance(scoreboard.codebook.tasks[task], ChecklistTask)
    notes = [
        "The Brier score is the mean squared error of the probabilities, "
        f"{'averaged' if checklist else 'summed'} over the labels.",
        "The expected calibration error (ECE) is the mean gap between predicted probability and observed "
        f"frequency, in {BINS} equal bins, for {'all labels' if checklist else 'the most probable label'}. "
        "Sampling error alone keeps it above 0.",
        "Lower Brier scores and ECEs are better.",
    ]
    caption = f"Task {task}: calibration of the {scoreboard.held_out} probabilities."
    return scoreboard.table(caption, ["system", "Brier", "ECE"], rows, notes)


def recalibration(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked, rows = scoreboard.heldout, scoreboard.labelled_task(task), []
    for name, before in calibrations(scoreboard, task).items():
        calibrated = average_folds(heldout.calibrated(Calibrator(asked), name, task), asked.labels)
        after = measure_calibration(heldout.bootstrap, asked, heldout.posts[task], calibrated)
        rows.append(scoreboard.row(name, task, before.error, after.error, before.brier, after.brier))
    method = (
        "temperature scaling with a bias for each label" if isinstance(asked, ChoiceTask) else "Platt scaling"
    )
    notes = [
        f"Calibration used {method}, fitted by nested cross-validation.",
        "ECE is the expected calibration error, and Brier the Brier score. Lower is better for both.",
    ]
    header = ["system", "ECE before", "ECE after", "Brier before", "Brier after"]
    caption = f"Task {task}: error of the {scoreboard.held_out} probabilities, before and after calibration."
    return scoreboard.table(caption, header, rows, notes)


def deferral(scoreboard: Scoreboard, task: str) -> Table:
    heldout, names, rows = scoreboard.heldout, scoreboard.with_probabilities(task), []
    for name in names:
        doubts = doubt(scoreboard.labelled_task(task), heldout.tables[name, task])
        rows.append([scoreboard.named(name, task), scoreboard.cell(name, task)])
        for share in DEFERRED_SHARES:
            score = heldout.main_score(name, task, doubts.index[doubts <= doubt_cutoff(doubts, share)])
            rows[-1].append(MarkedScore.of(score, scoreboard.marks(name, task), Mark.FEWER_POSTS))
    notes = [
        "Each column gives the share of posts that were deferred to a person. Each system deferred the posts "
        "on which it was least confident, keeping ties together.",
        "The remaining posts are easier and have other label frequencies. Do not compare these scores with "
        "scores on all posts.",
        *scoreboard.task_notes(task, names),
    ]
    caption = (
        f"Task {task}: {scoreboard.held_out} {scoreboard.metric_title(task)} after the least confident "
        "predictions are deferred."
    )
    header = ["system", "none", *(f"{share:.0%}" for share in DEFERRED_SHARES)]
    return scoreboard.table(caption, header, rows, notes)
