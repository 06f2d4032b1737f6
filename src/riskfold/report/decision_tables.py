"""The tables of probabilities, and of the rules that turn them into answers."""

from riskfold.analysis import probabilities
from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.labels import label_f1
from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.cutoffs import Threshold
from riskfold.combine.settings import plain_rules
from riskfold.core.codebook import ChecklistTask, LabelledTask
from riskfold.core.metrics import scorable
from riskfold.report.board import ABSENT_LABEL, Board
from riskfold.report.names import has_probabilities
from riskfold.report.table import Cell, Figure, Mark, Table


def calibrations(board: Board, task: str) -> dict[str, probabilities.Calibration]:
    heldout, asked = board.heldout, board.codebook.tasks[task]
    assert isinstance(asked, LabelledTask)
    gold = heldout.posts[task]
    return {
        name: probabilities.calibration(heldout.bootstrap, asked, gold, heldout.probabilities(name, task))
        for name in heldout.answering(task)
        if has_probabilities(board.lineup, name, task)
    }


def calibration(board: Board, task: str) -> Table:
    rows: list[list[Cell]] = [
        [name, board.figure(own.brier, task, name), board.figure(own.error, task, name)]
        for name, own in calibrations(board, task).items()
    ]
    checklist = isinstance(board.codebook.tasks[task], ChecklistTask)
    notes = [
        f"Brier: the probabilities' squared error, {'averaged' if checklist else 'summed'} over labels.",
        f"ECE: the mean gap between stated probability and frequency in {probabilities.BINS} equal bins, for "
        f"{'all labels' if checklist else 'the likeliest label'}. Chance alone keeps it above 0.",
        "Lower is better for both.",
    ]
    return board.table(
        f"{task}: calibration of out-of-fold probabilities.", ["system", "Brier", "ECE"], rows, notes
    )


def rules(board: Board, task: str) -> Table:
    heldout, asked = board.heldout, board.codebook.tasks[task]

    used = board.study.decisions.rule_for(task, asked)
    compared = {name: board.study.decisions.plain_rule(name, asked) for name in plain_rules(asked.kind)}
    compared[used.name] = used

    def cell(name: str, rule: Rule) -> Cell:
        scores = heldout.bootstrap.scores(asked, heldout.posts[task], heldout.answers_by(rule, name, task))
        return board.figure(scores[asked.metric], task, name)

    names = [name for name in heldout.answering(task) if not board.lineup.is_decided(name, task)]
    rows: list[list[Cell]] = [[name, *(cell(name, rule) for rule in compared.values())] for name in names]
    notes = [
        "Nested: each fold's thresholds and positive rates are those with the best F1 on the other folds.",
        f"The other tables use {used.title}. A rule that is picked from this table is the best of several.",
        ABSENT_LABEL,
    ]
    caption = f"{task}: out-of-fold macro F1 under each decision rule."
    return board.table(caption, ["system", *(rule.title for rule in compared.values())], rows, notes)


def labels(board: Board, task: str) -> Table:
    heldout, name, asked = board.heldout, board.lead(task), board.codebook.tasks[task]
    assert isinstance(asked, ChecklistTask)
    bootstrap, gold, answers = heldout.bootstrap, heldout.posts[task], heldout.answers(name, task)
    posts, stated = scorable(gold, answers), heldout.probabilities(name, task)
    f1, auroc = label_f1(bootstrap, asked, gold, answers), probabilities.label_auroc(bootstrap, gold, stated)
    support, decided = gold[posts].explode().value_counts(), board.lineup.is_decided(name, task)
    rows: list[list[Cell]] = []
    cutoffs = board.study.decisions.plain_rule(Threshold.name, asked).fit(heldout.tables[name, task], gold)
    assert isinstance(cutoffs, Threshold)
    for label in asked.labels:
        scores = (Figure.of(own, board.marks(name, task)) for own in (auroc[label].estimate(), f1[label]))
        rows.append([label, int(support.get(label, 0)), *scores])
        fitted = min(max(cutoffs.threshold(label), 0), 1), cutoffs.rate(label)
        rows[-1] += [
            None if decided else Figure.of(Estimate(float(own)), Mark.NOT_HELD_OUT) for own in fitted
        ]
    notes = [
        "The threshold has the best F1 on all folds, and the rate is the share of posts above it. "
        "They serve new posts, and play no part in this F1.",
        "With few positive posts, an interval is itself unsure.",
        *board.task_notes(task, [name]),
    ]
    header = ["label", "support", "AUROC", "F1", "threshold", "rate"]
    return board.table(f"{task}: out-of-fold scores of {name}, by label.", header, rows, notes)
