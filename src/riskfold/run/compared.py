"""One side of `riskfold compare`, from a finished study's results folder."""

from collections.abc import Sequence
from pathlib import Path

from riskfold.analysis.commands.compare import Side
from riskfold.analysis.heldout import HeldOut
from riskfold.combine.rules.base import Rule
from riskfold.core.errors import Refusal, suggest
from riskfold.core.predictions import split_of_test
from riskfold.plan.stored_plans import finished_plan, release_notes
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MARK_MEANINGS, Mark
from riskfold.run.jobs.final import decide
from riskfold.run.jobs.tables import read_scoreboard


def read_side(results: Path, system: str | None, test: str | None) -> Side:
    """Read the answers of `system`, or of each task's leader, to a test set or the held-out posts."""
    plan = finished_plan(results)
    scoreboard = read_scoreboard(plan)
    fitted_to = {"training": plan.stored(plan.data.training)} if plan.data.training else {}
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
        rules = {task: _heldout_rule(heldout, name, task) for task, name in systems.items()}
        notes = [*release_notes(plan), *plan.notes, *marks]
        return Side(plan.study, plan.codebook, heldout.posts, systems, answers, rules, fitted_to, notes)
    if test not in plan.study.test_sets:
        raise Refusal(f"--test: {results} has no test set {test!r}; {suggest(test, plan.study.test_sets)}")
    split = split_of_test(test)
    systems = _systems(
        scoreboard, plan.lineup.tested_pairs(test), system, f"The test set {test} of {results}"
    )
    decided = {task: decide(plan, name, split, task) for task, name in systems.items()}
    answers = {task: decided[task].over_the_file for task in systems}
    rules = {task: _spell_out(decided[task].rule, on_new_posts=True) for task in systems}
    fitted_to["validation" if plan.data.training else "training"] = plan.stored(plan.data.labelled)
    tested = plan.data.tests[split]
    notes = [*release_notes(plan), *plan.notes, *tested.leaks, *tested.remarks]
    return Side(plan.study, plan.codebook, plan.posts(split), systems, answers, rules, fitted_to, notes)


def _heldout_rule(heldout: HeldOut, name: str, task: str) -> str:
    # A selection's folds can differ: a candidate with hard answers keeps them.
    rules = heldout.answered(name, task).per_fold or [heldout.lineup.rule(name, task)]
    return " or ".join(sorted(set(map(_spell_out, rules))))


def _spell_out(rule: Rule, on_new_posts: bool = False) -> str:
    """Return a rule's name, with its options and the shared keys that it reads."""
    settings = rule.options.model_dump(mode="json", exclude={"rule"}, exclude_none=True)
    settings |= rule.shared_settings(on_new_posts)
    listed = ", ".join(f"{key}: {value}" for key, value in settings.items())
    return f"{rule.name} ({listed})" if listed else rule.name


def _systems(
    scoreboard: Scoreboard, answered: Sequence[tuple[str, str]], system: str | None, where: str
) -> dict[str, str]:
    """Choose the system that stands for the study on each task, among those that `answered`."""
    names = dict.fromkeys(name for name, _ in answered)
    if system is not None and system not in names:
        raise Refusal(f"{where} has no answers of {system!r}; {suggest(system, names)}")
    systems = {}
    for task in scoreboard.codebook.tasks:
        if candidates := [name for name in names if (name, task) in answered and system in (None, name)]:
            systems[task] = scoreboard.lead_among(task, candidates)
    return systems
