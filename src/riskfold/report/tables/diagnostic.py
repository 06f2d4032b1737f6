"""The tables that a clinical journal asks of a choice: diagnostic accuracy, and scores by label."""

from riskfold.analysis import errors
from riskfold.analysis.answered import AnsweredPosts
from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.diagnostic import predictive_values
from riskfold.analysis.labels import label_scores
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MarkedScore, Row, Table
from riskfold.report.tables import test_sets
from riskfold.report.wording import listing, quoted

SHOWN = ("sensitivity", "specificity", "ppv", "npv", "positive_f1", "auroc", "auprc")
LABEL_HEADER = ["label", "support", "precision", "recall", "F1"]
LABEL_NOTE = (
    "Each label is scored against all others. Precision is undefined for a label that was never predicted."
)


def _accuracy_header(scoreboard: Scoreboard, task: str) -> list[str]:
    prevalences = scoreboard.study.tables.prevalence.get(task, [])
    stated = [f"{name} at {100 * share:g}%" for share in prevalences for name in ("PPV", "NPV")]
    return ["high risk", "others", *map(title, SHOWN), *stated]


def _accuracy_cells(scoreboard: Scoreboard, task: str, scores: dict[str, Estimate], marks: str) -> Row:
    sensitivity, specificity = scores["sensitivity"], scores["specificity"]
    shown = [scores[metric] for metric in SHOWN]
    for prevalence in scoreboard.study.tables.prevalence.get(task, []):
        shown += predictive_values(sensitivity, specificity, prevalence)
    return [sensitivity.n, specificity.n, *(MarkedScore.of(score, marks) for score in shown)]


def _accuracy_notes(scoreboard: Scoreboard, task: str, names: list[str]) -> list[str]:
    notes = [
        f"The high-risk (positive) class is {quoted(scoreboard.heldout.high_risk(task), 'or')}.",
        "PPV, NPV, positive F1 and AUPRC depend on prevalence, so they will differ in other populations.",
    ]
    if task in scoreboard.study.tables.prevalence:
        notes.append(
            "PPV and NPV at a stated prevalence follow from Bayes' rule. They assume that sensitivity and "
            "specificity stay the same."
        )
    if hard := [name for name in dict.fromkeys(names) if not scoreboard.lineup.has_probabilities(name, task)]:
        notes.append(
            f"For {listing(hard)}, AUROC and AUPRC use the predicted labels, for lack of probabilities."
        )
    return notes


def accuracy(scoreboard: Scoreboard, task: str) -> Table:
    names = scoreboard.heldout.answering(task)
    rows = [
        [
            scoreboard.named(name, task),
            *_accuracy_cells(scoreboard, task, scoreboard.scores[name, task], scoreboard.marks(name, task)),
        ]
        for name in names
    ]
    notes = [*_accuracy_notes(scoreboard, task, names), *scoreboard.task_notes(task, names)]
    caption = f"Task {task}: {scoreboard.held_out} diagnostic accuracy for high risk."
    return scoreboard.table(caption, ["system", *_accuracy_header(scoreboard, task)], rows, notes)


def accuracy_on_tests(scoreboard: Scoreboard, task: str) -> Table:
    answers, rows = list(test_sets.answers_to(scoreboard, task)), []
    for test, name in answers:
        scores = {metric: draws.estimate() for metric, draws in test.all_scores(name, task).items()}
        cells = _accuracy_cells(scoreboard, task, scores, test_sets.leak_mark(test))
        rows.append([scoreboard.named(name, task, f"{test.name}: {name}"), *cells])
    header = ["test set: system", *_accuracy_header(scoreboard, task)]
    notes = _accuracy_notes(scoreboard, task, [name for _, name in answers])
    if not scoreboard.study.has_one_model:
        notes.append("AUROC and AUPRC use the mean probability of all folds' models.")
    return test_sets.table(
        scoreboard,
        task,
        f"Task {task}: diagnostic accuracy for high risk on the test posts.",
        header,
        rows,
        notes,
    )


def _label_rows(
    scoreboard: Scoreboard, answered: AnsweredPosts, name: str, task: str, marks: str
) -> list[Row]:
    gold, answers = answered.posts[task], answered.answers(name, task)
    return [
        [label, scores.recall.n, *(MarkedScore.of(score, marks) for score in scores)]
        for label, scores in label_scores(
            answered.bootstrap, scoreboard.labelled_task(task), gold, answers
        ).items()
    ]


def labels(scoreboard: Scoreboard, task: str, name: str | None = None) -> Table:
    name = name or scoreboard.lead(task)
    rows = _label_rows(scoreboard, scoreboard.heldout, name, task, scoreboard.marks(name, task))
    notes = [LABEL_NOTE, *scoreboard.task_notes(task, [name])]
    if not scoreboard.heldout.high_risk(task):
        notes.append(
            "To get sensitivity, specificity and AUROC, name the task's positive label in the codebook."
        )
    return scoreboard.table(
        f"Task {task}: {scoreboard.held_out} scores of {name} on each label.", LABEL_HEADER, rows, notes
    )


def labels_on_tests(scoreboard: Scoreboard, task: str) -> Table:
    rows = [
        [f"{test.name}: {name}", *row]
        for test, name in test_sets.answers_to(scoreboard, task)
        for row in _label_rows(scoreboard, test, name, task, test_sets.leak_mark(test))
    ]
    header = ["test set: system", *LABEL_HEADER]
    return test_sets.table(
        scoreboard, task, f"Task {task}: test scores on each label.", header, rows, [LABEL_NOTE]
    )


def confusion_on_tests(scoreboard: Scoreboard, task: str) -> Table:
    asked, rows = scoreboard.labelled_task(task), list[Row]()
    for test, name in test_sets.answers_to(scoreboard, task):
        counts = errors.confusion(asked, test.posts[task], test.answers(name, task)).tolist()
        rows += [
            [f"{test.name}: {name}", label, *given] for label, given in zip(asked.labels, counts, strict=True)
        ]
    caption = f"Task {task}: confusion matrices of the test posts. Columns are the predicted labels."
    header = ["test set: system", "true label", *asked.labels, "no answer"]
    return test_sets.table(scoreboard, task, caption, header, rows, [])
