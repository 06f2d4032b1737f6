"""The last lines of a successful run: the main scores, and where to look."""

from collections.abc import Iterator
from pathlib import Path

from riskfold.analysis.bootstrap import Estimate
from riskfold.analysis.tested import Tested
from riskfold.core import storage
from riskfold.core.predictions import split_of_test
from riskfold.core.timelines import cases
from riskfold.plan.faithfulness import faithfulness_job, faithfulness_problems
from riskfold.plan.plan import Plan
from riskfold.plan.targets import faithfulness_files
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MARK_MEANINGS, Mark, MarkedScore, format_number, mark_if
from riskfold.report.tables.test_sets import leak_mark
from riskfold.run.jobs.tables import read_scoreboard
from riskfold.store.job import Job
from riskfold.store.store import Store
from riskfold.study.lineup import FINAL

# By the name of a stored row, the task and the metric.
StoredScores = dict[tuple[str, str, str], Estimate]


def closing_lines(plan: Plan) -> Iterator[str]:
    """Yield the scores and paths that are current, whichever targets the run had."""
    folder, store = plan.folder, Store(plan.folder)
    has_scores = plan.study.has_labels and _is_current(store, plan.metrics_job())
    has_report = has_scores and _is_current(store, plan.report_job())
    yield ""
    if has_scores:
        scoreboard = read_scoreboard(plan)
        yield from _heldout_lines(plan, scoreboard)
        for test in plan.study.test_sets if has_report else ():
            yield from _test_lines(plan, scoreboard, test)
    yield from plan.notes
    if plan.study.has_labels and not has_report:
        missing = "report is" if has_scores else "scores and the report are"
        yield f"The {missing} not up to date. To update all results, run Snakemake with no target."
    yield f"Results are in {folder.root}"
    if plan.study.unlabelled and plan.study.has_labels and _is_current(store, plan.submission_job()):
        yield f"Predictions for the unlabelled posts: {folder.submission}"
    if _has_faithfulness(plan, store):
        yield f"Table of faithfulness: {faithfulness_files(plan)[0]}"
    if has_report:
        yield f"Report: {folder.report}"
    if plan.study.has_labels and _is_current(store, plan.errors_job()):
        yield f"Page of errors (it holds posts, so keep it private): {folder.errors_page}"


def _is_current(store: Store, job: Job) -> bool:
    """Return whether the job is done, and so is every job that it follows from."""
    waiting, seen = [job], set()
    while waiting:
        if (job := waiting.pop()).output not in seen:
            if store.status(job).is_due:
                return False
            seen.add(job.output)
            waiting += job.inputs
    return True


def _has_faithfulness(plan: Plan, store: Store) -> bool:
    if not plan.folder.faithfulness_record.exists() or any(faithfulness_problems(plan)):
        return False
    return _is_current(store, faithfulness_job(plan))


def _heldout_lines(plan: Plan, scoreboard: Scoreboard) -> Iterator[str]:
    source = (
        "on the validation set" if plan.study.validation else f"from {len(plan.folds)}-fold cross-validation"
    )
    yield f"Scores {source}:"
    scores = {}
    for task in filter(scoreboard.heldout.answering, plan.codebook.tasks):
        name = scoreboard.lead(task)
        scores[task] = scoreboard.marked(scoreboard.main(name, task), task, name)
        yield _score_line(scoreboard, task, name, scores[task])
    yield from _mark_lines(scores)


def _test_lines(plan: Plan, scoreboard: Scoreboard, name: str) -> Iterator[str]:
    split, job = split_of_test(name), plan.report_job()
    known = plan.data.tests[split]
    test = Tested(name, plan.stored_posts(split), {}, known.leaks, known.remarks, plan.study, plan.codebook)
    stored, alone = _read(plan.folder.test_metrics, job), _read(plan.folder.test_metrics_alone, job)
    yield "Scores on the test set:" if split == name else f"Scores on the test set {name}:"
    scores = {}
    for task, asked in plan.codebook.tasks.items():
        systems = [system for system, tested in plan.lineup.tested_pairs(name) if tested == task]
        if not systems or test.posts[task].isna().all():
            continue
        system = scoreboard.lead_among(task, systems)
        row = FINAL if system == plan.study.final.get(task) else system
        key = f"{row} ({name})", task, asked.metric
        is_short = stored[key].n < len(cases(test.posts, asked))
        scores[task] = MarkedScore.of(stored[key], leak_mark(test), mark_if(is_short, Mark.FEWER_POSTS))
        yield _score_line(scoreboard, task, system, scores[task])
        if (single := _with_interval(scoreboard, alone[key])) != _with_interval(scoreboard, stored[key]):
            yield f"    When each post is predicted on its own, as `riskfold predict` does: {single}"
    yield from _mark_lines(scores)
    yield from (f"  {leak}" for leak in known.leaks)


def _read(path: Path, job: Job) -> StoredScores:
    rows = storage.read_table(path, job.digest).itertuples()
    return {(row.system, row.task, row.metric): Estimate(row.value, row.low, row.high, row.n) for row in rows}


def _with_interval(scoreboard: Scoreboard, estimate: Estimate) -> str:
    score = MarkedScore.of(estimate)
    value, low, high = (
        format_number(number, scoreboard.study.tables) for number in (score.value, score.low, score.high)
    )
    return f"{value} (95% CI {low} to {high})" if score.has_interval else value


def _score_line(scoreboard: Scoreboard, task: str, system: str, score: MarkedScore) -> str:
    if system == scoreboard.study.final.get(task):
        system = f"the final system, {system}"
    elif len(scoreboard.heldout.answering(task)) > 1 and system == scoreboard.best(task):
        system = f"the best system, {system}"
    unit = "users" if scoreboard.codebook.are_of_users([task]) else "posts"
    number = f"{scoreboard.metric_title(task)} {_with_interval(scoreboard, score)}"
    return f"  {task}: {number} on {score.n:,} {unit}, by {system}"


def _mark_lines(scores: dict[str, MarkedScore]) -> Iterator[str]:
    """Say in words what the report's marks say of these tasks' scores."""
    for mark in Mark:
        if tasks := [task for task, score in scores.items() if mark in score.marks]:
            yield f"  Caution ({', '.join(tasks)}): {MARK_MEANINGS[mark].removesuffix('.')}."
