"""The tables of probabilities, and of the rules that turn them into answers."""

from riskfold.analysis import probabilities
from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.labels import label_f1
from riskfold.combine.rules.base import Rule
from riskfold.combine.settings import plain_rules
from riskfold.core.codebook import ChecklistTask, LabelledTask
from riskfold.core.metrics import scorable
from riskfold.report.scoreboard import ABSENT_LABEL, Scoreboard
from riskfold.report.table import Cell, Mark, MarkedScore, Table


def calibrations(scoreboard: Scoreboard, task: str) -> dict[str, probabilities.Calibration]:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    assert isinstance(asked, LabelledTask)
    gold = heldout.posts[task]
    return {
        name: probabilities.calibration(heldout.bootstrap, asked, gold, heldout.probabilities(name, task))
        for name in heldout.answering(task)
        if scoreboard.lineup.has_probabilities(name, task)
    }


def calibration(scoreboard: Scoreboard, task: str) -> Table:
    rows: list[list[Cell]] = [
        [
            scoreboard.named(name, task),
            scoreboard.marked(curve.brier, task, name),
            scoreboard.marked(curve.error, task, name),
        ]
        for name, curve in calibrations(scoreboard, task).items()
    ]
    checklist = isinstance(scoreboard.codebook.tasks[task], ChecklistTask)
    notes = [
        f"Brier: the probabilities' squared error, {'averaged' if checklist else 'summed'} over labels.",
        f"ECE: the mean gap between stated probability and frequency in {probabilities.BINS} equal bins, for "
        f"{'all labels' if checklist else 'the likeliest label'}. Chance alone keeps it above 0.",
        "Lower is better for both.",
    ]
    return scoreboard.table(
        f"{task}: calibration of {scoreboard.held_out} probabilities.",
        ["system", "Brier", "ECE"],
        rows,
        notes,
    )


def rules(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]

    used = scoreboard.lineup.study_rule(task)
    compared = {name: scoreboard.study.decisions.plain_rule(name, asked) for name in plain_rules(asked.kind)}
    compared = {name: rule for name, rule in compared.items() if rule.is_always_compared}
    compared[used.name] = used

    def cell(name: str, rule: Rule) -> Cell:
        answers = heldout.cross_fitted(rule, name, task).output
        scores = heldout.bootstrap.scores(asked, heldout.posts[task], answers)
        return scoreboard.marked(scores[asked.metric], task, name)

    names = [name for name in heldout.answering(task) if not scoreboard.lineup.is_decided(name, task)]
    rows: list[list[Cell]] = [
        [scoreboard.named(name, task), *(cell(name, rule) for rule in compared.values())] for name in names
    ]
    notes = [
        "Nested: each fold's thresholds and positive rates are those with the best F1 on the other folds.",
        f"The other tables use {used.title}. A rule that is picked from this table is the best of several.",
        ABSENT_LABEL,
    ]
    if used.needs_probabilities:
        notes.insert(1, f"Under {used.title}, in place of that: {used.describe()}")
    caption = f"{task}: {scoreboard.held_out} macro F1 under each decision rule."
    return scoreboard.table(caption, ["system", *(rule.title for rule in compared.values())], rows, notes)


def labels(scoreboard: Scoreboard, task: str) -> Table:
    heldout, name, asked = scoreboard.heldout, scoreboard.lead(task), scoreboard.codebook.tasks[task]
    assert isinstance(asked, ChecklistTask)
    bootstrap, gold, answers = heldout.bootstrap, heldout.posts[task], heldout.answers(name, task)
    posts, stated = scorable(gold, answers), heldout.probabilities(name, task)
    f1, auroc = label_f1(bootstrap, asked, gold, answers), probabilities.label_auroc(bootstrap, gold, stated)
    chosen = heldout.chosen(name, task)
    support, decided = gold[posts].explode().value_counts(), scoreboard.lineup.is_decided(chosen, task)
    rows: list[list[Cell]] = []
    rule = scoreboard.study.decisions.threshold_rule(scoreboard.lineup.rule(name, task))
    cutoffs = rule.with_users(heldout.posts["user"]).fit(heldout.tables[chosen, task], gold)
    for label in asked.labels:
        scores = (
            MarkedScore.of(score, scoreboard.marks(name, task))
            for score in (auroc[label].estimate(), f1[label])
        )
        rows.append([label, int(support.get(label, 0)), *scores])
        fitted = min(max(cutoffs.threshold(label), 0), 1), cutoffs.rate(label)
        rows[-1] += [
            None if decided else MarkedScore.of(Estimate(float(value)), Mark.NOT_HELD_OUT) for value in fitted
        ]
    notes = [
        f"The threshold {cutoffs.how_chosen} on all folds, and the rate is the share of posts above it. "
        "They serve new posts, and play no part in this F1.",
        "With few positive posts, an interval is itself unsure.",
        *scoreboard.task_notes(task, [name]),
    ]
    header = ["label", "support", "AUROC", "F1", "threshold", "rate"]
    return scoreboard.table(f"{task}: {scoreboard.held_out} scores of {name}, by label.", header, rows, notes)
