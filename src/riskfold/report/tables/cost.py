"""The table of each system's score beside what it costs to answer new posts."""

from collections.abc import Mapping
from typing import Any

from riskfold.report.conditions import Outline
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import Cell, Hours, Table
from riskfold.report.tables.study import NOT_RECORDED
from riskfold.study.lineup import Lineup
from riskfold.systems.workspace import ANSWERING

POSTS = 1_000_000
HOURS_NOTE = (
    "Hours are scaled up from the wall time in which the held-out posts were answered, on the machines as "
    "they were then. They cover all tasks of a system's mix, and leave out training and loading."
)
FOLDS_NOTE = "A score is that of one fold's model of each member, also where all folds answer a new post."


def _timed(lineup: Lineup, task: str) -> list[str]:
    """Those that do their own work, on the study's machines. A selection costs what its choice does."""

    def works_here(member: str) -> bool:
        system = lineup.systems[member]
        return system.traits.answers_new_posts and not system.host

    return [
        name
        for name, tasks in lineup.tasks_of.items()
        if task in tasks and not lineup.is_selection(name) and all(map(works_here, lineup.members(name)))
    ]


def applies(outline: Outline, task: str) -> bool:
    """Whether there is a choice to make between systems, floors aside."""
    floors = {name for name, system in outline.lineup.systems.items() if system.traits.is_floor}
    return len(set(_timed(outline.lineup, task)) - floors) > 1


def _heldout_records(scoreboard: Scoreboard, system: str) -> list[Mapping[str, Any]]:
    """Those of its jobs that were timed. Version 0.1 timed none."""
    records = scoreboard.further.job_records[system]["score"]
    return [record for record in records if record.get(ANSWERING, {}).get("split") == "heldout"]


def _models(scoreboard: Scoreboard, system: str) -> int:
    """How many of its models answer a new post."""
    if scoreboard.study.has_one_model or not scoreboard.lineup.systems[system].traits.per_fold:
        return 1
    return int(scoreboard.heldout.posts["fold"].nunique())


def _hours(scoreboard: Scoreboard, name: str) -> Cell:
    hours = 0.0
    for member in scoreboard.lineup.members(name):
        timings = [record[ANSWERING] for record in _heldout_records(scoreboard, member)]
        if not (posts := sum(timing["posts"] for timing in timings)):
            return NOT_RECORDED
        seconds_per_post = sum(timing["seconds"] for timing in timings) / posts
        hours += _models(scoreboard, member) * seconds_per_post * POSTS / 3600
    return Hours(hours)


def cost(scoreboard: Scoreboard, task: str) -> Table:
    metric, names = scoreboard.codebook.tasks[task].metric, _timed(scoreboard.lineup, task)
    rows: list[list[Cell]] = []
    for name in names:
        members = scoreboard.lineup.members(name)
        records = [record for member in members for record in _heldout_records(scoreboard, member)]
        rows.append(
            [
                scoreboard.named(name, task),
                scoreboard.ranked(name, task, metric),
                sum(_models(scoreboard, member) for member in members),
                _hours(scoreboard, name),
                "; ".join(sorted({record.get("device", "CPU") for record in records})) or None,
            ]
        )
    header = ["system", title(metric), "models per post", "hours per million posts", "device"]
    caption = f"{task}: the score {scoreboard.on_held_out}, against the cost of answering new posts."
    notes = [HOURS_NOTE] if scoreboard.study.validation else [HOURS_NOTE, FOLDS_NOTE]
    return scoreboard.table(caption, header, rows, [*notes, *scoreboard.task_notes(task, names)])
