"""The tables of the test sets."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

from riskfold.analysis.comparisons import holm
from riskfold.analysis.misses import count_misses, screening
from riskfold.analysis.scores import OVERALL
from riskfold.analysis.tested import Tested
from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.predictions import TEST
from riskfold.core.timelines import cases
from riskfold.report.conditions import planned_tests
from riskfold.report.scoreboard import ABSENT_LABEL, Scoreboard, title
from riskfold.report.table import Mark, MarkedScore, PValue, Row, Table, Total, mark_if
from riskfold.report.tables.scores import RECALL_NOTE
from riskfold.report.tables.screening import SCREENING_HEADER, screening_cells, screening_notes
from riskfold.report.wording import about_task, listing, unit_of
from riskfold.study.lineup import FINAL

ALONE = "each post alone"
ALONE_NOTE = (
    "Rate matching ranks all posts of a file, so it cannot classify a single post. “Each post alone” is the "
    "score to expect from a deployed model. For the other score, predict with the option --rate-match."
)
WHOLE = "whole set"
WHOLE_NOTE = "“Whole set” also scores the duplicates of training posts, as other papers on this test set do."
UNREAD = "The test labels were not used for training, tuning or model selection in this workflow."
REFITTED = (
    "Each trained system was retrained on all labelled posts. Its thresholds were tuned in cross-validation, "
    "and then adjusted to the retrained model's probabilities."
)
TOGETHER = "The models of all folds were combined to predict each test post."
ONE_FOLD = "Under the rule {}, each post was predicted by the model of one fold, as in cross-validation."


def leak_mark(test: Tested) -> str:
    """Return the mark that all scores on this test set carry."""
    return mark_if(bool(test.leaks), Mark.NOT_HELD_OUT)


def marked_scores(test: Tested, name: str, alone: bool = False) -> dict[tuple[str, str], MarkedScore]:
    """Return the scores of a system or of `FINAL`, by task and metric."""
    codebook, scores, marked = test.codebook, test.system_scores(name, alone), {}
    covered = {task: scores[task][codebook.tasks[task].metric].n for task in scores.keys() - {OVERALL}}
    short = {task for task, posts in covered.items() if posts < len(cases(test.posts, codebook.tasks[task]))}
    for task, metrics in scores.items():
        for metric, draws in metrics.items():
            fewer = not short.isdisjoint(codebook.composites[metric] if task == OVERALL else [task])
            marked[task, metric] = MarkedScore.of(draws, leak_mark(test), mark_if(fewer, Mark.FEWER_POSTS))
    return marked


def ranked_scores(scoreboard: Scoreboard, test: Tested, task: str) -> dict[str, MarkedScore]:
    """Return each system's main score on a test set, and tell the highest of several if all are held out."""
    scores = {name: marked_scores(test, name)[task, scoreboard.metric(task)] for name in test.answering(task)}
    rivals = {name: score for name, score in scores.items() if name in scoreboard.competing(task)}
    if test.leaks or len(rivals) < 2:
        return scores
    highest = max((score.value for score in rivals.values() if not math.isnan(score.value)), default=None)
    return scores | {
        name: replace(score, is_highest=score.value == highest) for name, score in rivals.items()
    }


def resampled(scoreboard: Scoreboard) -> str:
    units = {test.name: unit_of(test.posts["user"]) for test in scoreboard.further.tests.values()}
    if len(shared := set(units.values())) == 1:
        return f"each test set's {shared.pop()}"
    return listing(f"the {unit} of the set “{name}”" for name, unit in units.items())


def _warnings(test: Tested, name: str, task: str) -> list[str]:
    return [f"Warning: for {name} on {task}, {text}" for text in test.decided[name, task].rule.warnings()]


def _one_fold_notes(scoreboard: Scoreboard, answers: Iterable[tuple[Tested, str, str]]) -> list[str]:
    """Name the rules that read one fold's model. `answers` are test sets with a system and its task."""
    has_folds = scoreboard.lineup.has_fold_models
    used = (test.decided[name, task].rule for test, name, task in answers if has_folds(name))
    rules = dict.fromkeys(rule.name for rule in used if rule.reads_one_fold)
    return [ONE_FOLD.format(" and ".join(rules))] if rules and not scoreboard.study.has_one_model else []


def final_on_test(scoreboard: Scoreboard) -> Table:
    """Build the table of the final system's scores on the test set of the key `test`."""
    test, final = scoreboard.further.tests[TEST], scoreboard.study.final
    header, scores = ["metric", "posts", "score"], marked_scores(test, FINAL)
    rows: list[Row] = [
        [Total(metric) if task == OVERALL else f"{task}, {title(metric)}", score.n, score]
        for (task, metric), score in scores.items()
    ]
    systems = listing(f"{name} for {task}" for task, name in final.items())
    one_fold = _one_fold_notes(scoreboard, ((test, name, task) for task, name in final.items()))
    together = "" if scoreboard.study.has_one_model or one_fold else f" {TOGETHER}"
    notes = [
        *test.leaks,
        *test.remarks,
        f"The final system is {systems}.{together}",
        *one_fold,
    ]
    if scoreboard.study.refit:
        notes.append(REFITTED)
    for task, name in final.items():
        rule = scoreboard.lineup.rule(name, task)
        if rule.learns and scoreboard.study.validation:
            notes.append(f"For {task}, the rule {rule.name} was tuned on the validation set.")
        elif task in scoreboard.study.decisions.tasks and scoreboard.study.validation:
            notes.append(about_task(task, rule.describe()))
        elif rule.learns or task in scoreboard.study.decisions.tasks:
            notes.append(about_task(task, rule.describe_on_new_posts()))
        notes += _warnings(test, name, task)
        if isinstance(scoreboard.codebook.tasks[task], ChecklistTask):
            notes.append(ABSENT_LABEL)
    if any(test.decided[name, task].depends_on_the_file for task, name in final.items()):
        header += ["rule", ALONE, "rule alone"]
        for row, ((task, _), alone) in zip(rows, marked_scores(test, FINAL, alone=True).items(), strict=True):
            decided = test.decided.get((final.get(task, ""), task))
            rules = (decided.rule.name, decided.rule_alone.name_alone()) if decided else (None, None)
            row += [rules[0], alone, rules[1]]
        notes.append(ALONE_NOTE)
    if test.whole:
        header.append(WHOLE)
        whole = marked_scores(test.whole, FINAL)
        for row, key in zip(rows, scores, strict=True):
            row.append(whole[key])
        notes.append(WHOLE_NOTE)
    notes.append(UNREAD)
    users = test.posts["user"]
    size = (
        f"{test.posts[list(final)].notna().any(axis=1).sum():,} test users"
        if scoreboard.codebook.are_of_users(final)
        else f"{len(users):,} test posts"
    )
    caption = f"Scores of the final system on {size}."
    return scoreboard.table(caption, header, rows, notes, f"the {users.nunique()} test {unit_of(users)}")


def answers_to(scoreboard: Scoreboard, task: str) -> Iterator[tuple[Tested, str]]:
    for test in scoreboard.further.tests.values():
        yield from ((test, name) for name in test.answering(task))


def _notes(scoreboard: Scoreboard, task: str) -> list[str]:
    notes = []
    for test in scoreboard.further.tests.values():
        notes += [f"{test.name}: {note}" for note in (*test.leaks, *test.remarks)]
        if any(task == asked for _, asked in test.decided) and not test.answering(task):
            notes.append(f"{test.name}: no post is annotated for {task}.")
    for test, name in answers_to(scoreboard, task):
        notes += _warnings(test, name, task)
    if scoreboard.study.validation:
        notes.append("Models were trained on the training set, and thresholds tuned on the validation set.")
    elif scoreboard.study.refit:
        notes.append(REFITTED)
    else:
        answers = ((test, name, task) for test, name in answers_to(scoreboard, task))
        notes += _one_fold_notes(scoreboard, answers) or [TOGETHER]
        notes.append("Any thresholds were tuned on the out-of-fold predictions.")
    if isinstance(scoreboard.codebook.tasks[task], ChecklistTask):
        notes.append(ABSENT_LABEL)
    return [
        *notes,
        UNREAD,
        "If you choose a system by these scores, its test score becomes optimistic.",
    ]


def table(
    scoreboard: Scoreboard, task: str, caption: str, header: list[str], rows: list[Row], notes: list[str]
) -> Table:
    """Build a task's table, with the notes that all its tables of test sets have."""
    return scoreboard.table(caption, header, rows, [*notes, *_notes(scoreboard, task)], resampled(scoreboard))


def by_system(scoreboard: Scoreboard, task: str) -> Table:
    """Build the table of each system's main test score, and its gap to the final or best system."""
    metric, answers = scoreboard.metric(task), list(answers_to(scoreboard, task))
    shows_alone = any(test.decided[name, task].depends_on_the_file for test, name in answers)
    shows_whole = any(test.whole for test, _ in answers)
    rows, leads = [], {}
    scores = {test.name: ranked_scores(scoreboard, test, task) for test in scoreboard.further.tests.values()}
    for test, name in answers:
        decided, score = test.decided[name, task], scores[test.name][name]
        lead = leads[test.name] = scoreboard.lead_among(task, test.answering(task))
        row: Row = [scoreboard.named(name, task, f"{test.name}: {name}"), score.n, decided.rule.name, score]
        gap = None if name == lead else test.pair(name, lead, task, metric).difference
        row.append(MarkedScore.of(gap, leak_mark(test)) if gap else None)
        if shows_alone:
            row += [marked_scores(test, name, alone=True)[task, metric], decided.rule_alone.name_alone()]
        if shows_whole:
            row.append(marked_scores(test.whole or test, name)[task, metric])
        rows.append(row)
    header = ["test set: system", "posts", "rule", title(metric), "difference"]
    notes = _notes(scoreboard, task)
    if leading := " or ".join(dict.fromkeys(leads.values())):
        notes.insert(
            0, f"Differences are paired, and subtract the score of {leading}. It was chosen before testing."
        )
    if shows_alone:
        header += [ALONE, "rule alone"]
        notes.append(ALONE_NOTE)
    if shows_whole:
        header.append(WHOLE)
        notes.append(WHOLE_NOTE)
    caption = f"Task {task}: {title(metric)} of each system on the test posts."
    return scoreboard.table(caption, header, rows, notes, resampled(scoreboard))


def details(scoreboard: Scoreboard, task: str) -> Table:
    answers, rows = list(answers_to(scoreboard, task)), list[Row]()
    # Only a test set whose posts are in order has those of early alarms.
    metrics = list(dict.fromkeys(metric for test, name in answers for metric in test.all_scores(name, task)))
    for test, name in answers:
        scores, row_name = marked_scores(test, name), scoreboard.named(name, task, f"{test.name}: {name}")
        rows.append([row_name, *(scores.get((task, metric)) for metric in metrics)])
    header = ["test set: system", *map(title, metrics)]
    notes = _notes(scoreboard, task)
    if "weighted_recall" in metrics:
        notes.append(RECALL_NOTE)
    return scoreboard.table(f"Task {task}: all test scores.", header, rows, notes, resampled(scoreboard))


def misses(scoreboard: Scoreboard, task: str) -> Table:
    """Build the table of misses: of a choice's high-risk labels together, or of each on a checklist."""
    asked, rows = scoreboard.labelled_task(task), list[Row]()
    high = scoreboard.heldout.high_risk(task)
    screens = {"": high} if isinstance(asked, ChoiceTask) else {f", {label}": [label] for label in high}
    for (test, name), (suffix, labels) in product(answers_to(scoreboard, task), screens.items()):
        decided = test.decided[name, task]
        scored = asked, labels, test.posts[task], decided.over_the_file
        cells = screening_cells(count_misses(*scored), screening(test.bootstrap, *scored), leak_mark(test))
        rows.append([f"{test.name}: {name}{suffix}", decided.rule.name, *cells])
    header = ["test set: system", "rule", *SCREENING_HEADER]
    caption = f"Task {task}: missed high-risk posts and false positives among the test posts."
    return table(scoreboard, task, caption, header, rows, screening_notes(asked, high))


def comparisons(scoreboard: Scoreboard) -> Table:
    """Build the table of the study's `comparisons`, on each test set that both systems answered."""
    rows: list[Row] = []
    for test in scoreboard.further.tests.values():
        differences = {}
        for first, second, task, metric in planned_tests(scoreboard):
            if {first, second} <= set(test.answering(task)):
                name = f"{test.name}, {task}, {title(metric)}: {first} vs {second}"
                differences[name] = test.pair(first, second, task, metric).difference
        adjusted = holm([difference.p_value() for difference in differences.values()])
        for (name, difference), holm_p in zip(differences.items(), adjusted, strict=True):
            score = MarkedScore.of(difference, leak_mark(test))
            rows.append([name, score, PValue(difference.p_value()), PValue(holm_p), score.n])
    notes = [
        "The difference is the first system's score minus the second's, on the posts that both answered.",
        "Holm p is corrected for all comparisons on the same test set, but p and the intervals are not.",
    ]
    header = ["comparison", "difference", "p", "Holm p", "posts"]
    return scoreboard.table("Planned comparisons of test scores.", header, rows, notes, resampled(scoreboard))
