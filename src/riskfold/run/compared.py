"""One side of `riskfold compare`, from a finished study's results folder."""

from collections.abc import Sequence
from pathlib import Path

from riskfold.core.errors import Refusal, suggest
from riskfold.core.predictions import split_of_test
from riskfold.plan.finished import finished_plan
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MARK_MEANINGS, Mark
from riskfold.report.two_studies import Side
from riskfold.run.final_jobs import decide
from riskfold.run.table_jobs import read_scoreboard


def read_side(results: Path, system: str | None, test: str | None) -> Side:
    """The answers of `system`, or of each task's leading one, to this test set or to the held-out posts."""
    plan = finished_plan(results)
    scoreboard = read_scoreboard(plan)
    if test is None:
        heldout = scoreboard.heldout
        systems = _systems(scoreboard, list(heldout.tables), system, str(results))
        answers = {task: heldout.answers(name, task) for task, name in systems.items()}
        marks = [
            f"{name} on {task}: {MARK_MEANINGS[mark]}."
            for task, name in systems.items()
            for mark in Mark
            if mark in scoreboard.marks(name, task)
        ]
        return Side(plan.study, plan.codebook, heldout.posts, systems, answers, [*plan.notes, *marks])
    if test not in plan.study.test_sets:
        raise Refusal(f"--test: {results} has no test set {test!r}; {suggest(test, plan.study.test_sets)}")
    split = split_of_test(test)
    systems = _systems(scoreboard, plan.lineup.tested(test), system, f"The test set {test} of {results}")
    answers = {task: decide(plan, name, split, task).over_the_file for task, name in systems.items()}
    notes = [*plan.notes, *plan.data.tests[split].leaks, *plan.data.tests[split].remarks]
    return Side(plan.study, plan.codebook, plan.posts(split), systems, answers, notes)


def _systems(
    scoreboard: Scoreboard, answered: Sequence[tuple[str, str]], system: str | None, where: str
) -> dict[str, str]:
    """What stands for the study on each task, of the systems and tasks that have `answered`."""
    names = dict.fromkeys(name for name, _ in answered)
    if system is not None and system not in names:
        raise Refusal(f"{where} has no answers of {system!r}; {suggest(system, names)}")
    systems = {}
    for task in scoreboard.codebook.tasks:
        if candidates := [name for name in names if (name, task) in answered and system in (None, name)]:
            systems[task] = scoreboard.lead_among(task, candidates)
    return systems
