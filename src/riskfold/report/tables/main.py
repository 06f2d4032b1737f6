"""The tables of main scores, laid out as a paper prints them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.analysis.tested import Tested
from riskfold.core.codebook import SpansTask
from riskfold.core.errors import WARNING
from riskfold.core.metrics import by_characters
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import BOLD_NOTE, Cell, Mark, MarkedScore, Row, Table, Total, cell_parts
from riskfold.report.tables import test_sets
from riskfold.report.tables.scores import SEED_NOTE, seed_groups
from riskfold.report.wording import listing
from riskfold.study.lineup import FINAL

SEVERAL_MIXES = "several mixes"
EMPTY_NOTE = "A cell is empty where the system was not scored on the task."
WORDS = "words_per_phrase"


def _seed_summaries(scoreboard: Scoreboard, task: str) -> dict[str, tuple[str, str]]:
    """Return the names of the means and SDs over seeds, each with its first system and its words."""
    return {
        name: (seeds[0], f"{what} of {len(seeds)} seeds")
        for seeds in seed_groups(scoreboard, task)
        if seeds[0] in scoreboard.shown(task)
        for what, name in zip(("mean", "SD"), seed_rows(seeds[0]), strict=True)
    }


def _seed_row_names(scoreboard: Scoreboard, task: str) -> dict[str, str]:
    summaries = _seed_summaries(scoreboard, task)
    return {name: Total(f"{first}, {words}") for name, (first, words) in summaries.items()}


def _across_tasks(
    scoreboard: Scoreboard, caption: str, header: list[str], rows: list[Row], notes: list[str], resampled: str
) -> Table:
    cells = [cell for row in rows for cell in row[1:]]
    if any(isinstance(cell, MarkedScore) and cell.is_highest for cell in cells):
        notes = [BOLD_NOTE, *notes]
    if None in cells:
        notes = [*notes, EMPTY_NOTE]
    return replace(scoreboard.table(caption, header, rows, notes, resampled), bolds_highest=True)


def _warning(tasks: Iterable[str], where: str) -> list[str]:
    warned = list(dict.fromkeys(tasks))
    return [f"Some scores on {listing(warned)} have warnings: see {where}."] if warned else []


def systems_by_tasks(scoreboard: Scoreboard) -> Table | None:
    """Build the study's main table. The notes on each task's rules are left to the tables of that task."""
    tasks = [task for task in scoreboard.lineup.tasks if scoreboard.heldout.answering(task)]
    if not tasks:
        return None
    shown = {task: scoreboard.competing(task) for task in tasks}
    names = {name: name for name in scoreboard.lineup.tasks_of if any(name in shown[task] for task in tasks)}
    summaries = {name: row for task in tasks for name, row in _seed_row_names(scoreboard, task).items()}

    def cell(name: str, task: str) -> Cell:
        if (name, task) not in scoreboard.scores:
            return None
        score = scoreboard.ranked(name, task, scoreboard.metric(task))
        # A task's only system has no role of "best", but its column would look unfinished without bold.
        is_alone = len(names) > 1 and shown[task] == [name]
        if is_alone and isinstance(score, MarkedScore) and Mark.NOT_HELD_OUT not in score.marks:
            return replace(score, is_highest=not math.isnan(score.value))
        return score

    def has_warning(task: str) -> bool:
        return any(note.startswith(WARNING) for note in scoreboard.task_notes(task, shown[task]))

    rows: list[Row] = [
        [row, *(cell(name, task) for task in tasks)] for name, row in (names | summaries).items()
    ]
    sizes = {task: f"{scoreboard.labelled(task):,} {scoreboard.codebook.tasks[task].unit}s" for task in tasks}
    size = listing(f"{size} for {task}" for task, size in sizes.items())
    if len(set(sizes.values())) == 1:
        size = sizes[tasks[0]]
    caption = f"{scoreboard.held_out.capitalize()} performance of each system, on {size}."
    header = ["system", *(f"{task} ({scoreboard.metric_title(task)})" for task in tasks)]
    notes = [note for task in tasks for note in scoreboard.unanswered_notes(task, shown[task])]
    notes += [*_warning(filter(has_warning, tasks), "the table of each task"), *[SEED_NOTE] * bool(summaries)]
    return _across_tasks(scoreboard, caption, header, rows, notes, "")


def systems_by_tested_tasks(scoreboard: Scoreboard) -> Table:
    """Build the main table of the test sets, with a column for each task of each."""
    tests = list(scoreboard.further.tests.values())
    columns, shown, warned = {}, set[str](), list[str]()
    for test in tests:
        for task in filter(test.answering, scoreboard.lineup.tasks):
            scores = test_sets.ranked_scores(scoreboard, test, task)
            heading = f"{task} ({scoreboard.metric_title(task)})"
            columns[f"{test.name}: {heading}" if len(tests) > 1 else heading] = scores
            shown |= scores.keys() & scoreboard.shown(task)
            if any(test.decided[name, task].rule.warnings() for name in scores):
                warned.append(task)
    names = [name for name in scoreboard.lineup.tasks_of if name in shown]
    rows: list[Row] = [[name, *(column.get(name) for column in columns.values())] for name in names]
    notes = [f"{test.name}: {note}" for test in tests for note in (*test.leaks, *test.remarks)]
    notes += _warning(warned, "the test scores of each task")
    notes += [note for test in tests for note in _composite_notes(scoreboard, test)]
    if any(decided.depends_on_the_file for test in tests for decided in test.decided.values()):
        notes.append("Some scores use rate matching, which ranks all posts of a test set together.")
    caption = f"Performance of each system on the test set{'s' if len(tests) > 1 else ''}."
    return _across_tasks(
        scoreboard, caption, ["system", *columns], rows, notes, test_sets.resampled(scoreboard)
    )


def _composite_notes(scoreboard: Scoreboard, test: Tested) -> Iterator[str]:
    for (task, name), score in test_sets.marked_scores(test, FINAL).items():
        if task == OVERALL and len(scoreboard.codebook.composites[name]) > 1:
            value, marks, interval = cell_parts(score, scoreboard.study.tables)
            yield f"On the set “{test.name}”, the final system's {name} score is {value}{marks} {interval}."


def of_task(scoreboard: Scoreboard, task: str) -> Table:
    """Build a task's main table: by backbone and mix if the study has a grid, and else a list of systems."""
    asked = scoreboard.codebook.tasks[task]
    notes = scoreboard.task_notes(task, scoreboard.competing(task))
    if _seed_summaries(scoreboard, task):
        notes.append(SEED_NOTE)
    if len(scoreboard.shown(task)) < len(scoreboard.listed(task)):
        notes.append("Systems that were trained on part of the data are in the table of the learning curve.")
    metrics = [asked.metric]
    if isinstance(asked, SpansTask):
        metrics.append(WORDS)
        bias = "" if by_characters(asked) else " Phrase F1 favours short phrases."
        notes.append(f"The table also gives the mean number of words in an extracted phrase.{bias}")
    is_grid = _has_grid(scoreboard, task)
    header, rows = (_by_backbone_and_mix if is_grid else _by_system)(scoreboard, task, metrics)
    caption = (
        f"Task {task}: {scoreboard.held_out} {title(asked.metric)} on {scoreboard.labelled(task):,} posts, "
        f"by {f'{header[0]} and task mix' if is_grid else 'system'}."
    )
    return scoreboard.table(caption, header, rows, notes)


def _by_system(scoreboard: Scoreboard, task: str, metrics: list[str]) -> tuple[list[str], list[Row]]:
    names = {name: name for name in scoreboard.shown(task)} | _seed_row_names(scoreboard, task)
    rows: list[Row] = [
        [row, *(scoreboard.ranked(name, task, metric) for metric in metrics)] for name, row in names.items()
    ]
    return ["system", *map(title, metrics)], rows


def _has_grid(scoreboard: Scoreboard, task: str) -> bool:
    """Return whether the study's grids give this task more than one backbone or mix."""
    in_grids = (system for key, system, _ in scoreboard.lineup.declared if key.startswith("grid"))
    return len({(system.backbone, system.entry.mix) for system in in_grids if task in system.tasks}) > 1


def _place(scoreboard: Scoreboard, name: str) -> tuple[str, str]:
    """Return the row and column of a system or ensemble."""
    systems = scoreboard.lineup.all_systems
    if name in systems:
        return scoreboard.lineup.grid_rows[name], systems[name].entry.mix
    mixes = {systems[member].entry.mix for member in scoreboard.lineup.members(name)}
    return f"{name} (ensemble)", mixes.pop() if len(mixes) == 1 else SEVERAL_MIXES


def _places(scoreboard: Scoreboard, task: str) -> dict[str, tuple[str, str]]:
    """Return each shown system's row and column. Any that would share a cell get rows with their names."""
    usual = {name: _place(scoreboard, name) for name in scoreboard.shown(task)}
    claims = Counter(usual.values())
    places = {
        name: (f"{row}: {name}" if claims[row, mix] > 1 else row, mix) for name, (row, mix) in usual.items()
    }
    for name, (first, words) in _seed_summaries(scoreboard, task).items():
        row, mix = places[first]
        places[name] = Total(f"{row}, {words}"), mix
    return places


def _by_backbone_and_mix(
    scoreboard: Scoreboard, task: str, metrics: list[str]
) -> tuple[list[str], list[Row]]:
    places = _places(scoreboard, task)
    cells = {place: name for name, place in places.items()}
    if hidden := places.keys() - cells.values():
        raise ValueError(f"the main table of {task} has no cell left for {', '.join(sorted(hidden))}")
    row_names, mixes = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    columns = [(mix, metric) for metric in metrics for mix in mixes]

    def cell(row: str, mix: str, metric: str) -> Cell:
        return scoreboard.ranked(cells[row, mix], task, metric) if (row, mix) in cells else None

    rows: list[Row] = [[row, *(cell(row, *column) for column in columns)] for row in row_names]
    systems = scoreboard.lineup.all_systems
    are_backbones = all(systems[name].backbone for name in places.keys() & systems.keys())
    header = [f"{mix} (words)" if metric == WORDS else mix for mix, metric in columns]
    return ["backbone" if are_backbones else "model", *header], rows
