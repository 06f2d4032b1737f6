"""The tables of what is fitted to probabilities: decision rules, thresholds and the choice of a member."""

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.labels import label_auroc, label_f1
from riskfold.combine.settings import plain_rules
from riskfold.core.metrics import scorable
from riskfold.report.scoreboard import ABSENT_LABEL, Scoreboard
from riskfold.report.table import Mark, MarkedScore, Row, Table


def rules(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    used = scoreboard.lineup.study_rule(task)
    compared = {name: scoreboard.study.decisions.plain_rule(name, asked) for name in plain_rules(asked.kind)}
    compared = {name: rule for name, rule in compared.items() if rule.is_always_compared}
    compared[used.name] = used
    rows = []
    for name in heldout.answering(task):
        if not scoreboard.lineup.gives_yes_or_no(name, task):
            answers = (heldout.cross_fitted(rule, name, task).output for rule in compared.values())
            rows.append(
                scoreboard.row(name, task, *(heldout.score_answers(task, given) for given in answers))
            )
    notes = [
        "Thresholds and rates were tuned for F1 by nested cross-validation.",
        f"The other tables use the rule “{used.title}”. If you pick a rule from this table, its score is "
        "optimistic.",
        ABSENT_LABEL,
    ]
    if used.needs_probabilities:
        notes.insert(1, f"The rule “{used.title}” is an exception. {used.describe()}")
    caption = f"Task {task}: {scoreboard.held_out} macro F1 under each decision rule."
    return scoreboard.table(caption, ["system", *(rule.title for rule in compared.values())], rows, notes)


def labels(scoreboard: Scoreboard, task: str) -> Table:
    heldout, name, asked = scoreboard.heldout, scoreboard.lead(task), scoreboard.labelled_task(task)
    bootstrap, gold, answers = heldout.bootstrap, heldout.posts[task], heldout.answers(name, task)
    posts, stated = scorable(gold, answers), heldout.probabilities(name, task)
    f1, auroc = label_f1(bootstrap, asked, gold, answers), label_auroc(bootstrap, gold, stated)
    chosen = heldout.chosen(name, task)
    support, decided = gold[posts].explode().value_counts(), scoreboard.lineup.gives_yes_or_no(chosen, task)
    rows: list[Row] = []
    rule = scoreboard.study.decisions.threshold_rule(scoreboard.lineup.rule(name, task))
    cutoffs = rule.with_users(heldout.posts["user"]).fit(heldout.tables[chosen, task], gold)
    for label in asked.labels:
        scores = (scoreboard.marked(score, task, name) for score in (auroc[label], f1[label]))
        rows.append([label, int(support.get(label, 0)), *scores])
        fitted = min(max(cutoffs.threshold(label), 0), 1), cutoffs.rate(label)
        rows[-1] += [
            None if decided else MarkedScore.of(Estimate(float(value)), Mark.NOT_HELD_OUT) for value in fitted
        ]
    notes = [
        f"The threshold {cutoffs.how_chosen}. The rate is the share of posts above it. Both were fitted to "
        "all folds for use on new posts, and neither was used for the F1 in this table.",
        "The interval of a label with few posts is itself imprecise.",
        *scoreboard.task_notes(task, [name]),
    ]
    header = ["label", "support", "AUROC", "F1", "threshold", "rate"]
    return scoreboard.table(
        f"Task {task}: {scoreboard.held_out} scores of {name} on each label.", header, rows, notes
    )


def selection(scoreboard: Scoreboard, task: str) -> Table:
    heldout, rows = scoreboard.heldout, list[Row]()
    names = list(filter(scoreboard.lineup.is_selection, heldout.answering(task)))
    for name in names:
        chosen = [fold.combiner.chosen_name for fold in heldout.nested(name, task)]
        for member in scoreboard.study.ensembles[name].members:
            used = "chosen" if member == heldout.chosen(name, task) else None
            rows.append(
                [scoreboard.named(member, task), scoreboard.cell(member, task), chosen.count(member), used]
            )
        rows.append([scoreboard.named(name, task), scoreboard.cell(name, task), None, None])
    notes = [
        "New posts are predicted by the candidate with the best score over all folds.",
        *scoreboard.task_notes(task, names),
    ]
    parts = "slices" if scoreboard.study.validation else "folds"
    header = ["system", scoreboard.metric_title(task), f"{parts} that chose it", "for new posts"]
    caption = (
        f"Task {task}: model selection among the candidates, with their scores {scoreboard.on_held_out}."
    )
    return scoreboard.table(caption, header, rows, notes)
