"""The tables of cost: the compute that was used, and each system's score beside its time on new posts."""

from collections.abc import Iterable, Mapping
from typing import Any

from riskfold.combine.cascade import PassedShares, passed_shares
from riskfold.report.conditions import timed_systems
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import NOT_RECORDED, Cell, Hours, Row, Table, Total
from riskfold.systems.workspace import ANSWERING, READING

POSTS = 1_000_000
HOURS_NOTE = (
    "Hours are extrapolated from the time taken to predict the held-out posts. They cover all of a system's "
    "tasks, and exclude training and model loading."
)
CASCADE_NOTE = (
    "A cascade passes only its uncertain posts on to its last member. That member's hours are scaled by the "
    "share of posts or of characters passed on, whichever is larger. The share may differ on other data."
)
FOLDS_NOTE = (
    "Scores use the one model that held each post out. Times include every model that reads a new post."
)


def _heldout_records(scoreboard: Scoreboard, system: str) -> list[Mapping[str, Any]]:
    """Return the records of its held-out scoring jobs that have a timing."""
    records = scoreboard.further.job_records[system]["score"]
    return [record for record in records if record.get(ANSWERING, {}).get("split") == "heldout"]


def _devices(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return where these jobs ran, or else where their posts were read."""
    return sorted(
        {name for record in records for name in record.get(READING) or [record.get("device", "CPU")]}
    )


def _models(scoreboard: Scoreboard, system: str) -> int:
    """Return how many of a system's models answer a new post."""
    if scoreboard.study.has_one_model or not scoreboard.lineup.systems[system].traits.per_fold:
        return 1
    return int(scoreboard.heldout.posts["fold"].nunique())


def _hours(scoreboard: Scoreboard, name: str, passed: PassedShares | None) -> Cell:
    hours = []
    for member in scoreboard.lineup.members(name):
        records = _heldout_records(scoreboard, member)
        timings = [record[ANSWERING] for record in records]
        if not (posts := sum(timing["posts"] for timing in timings)):
            return NOT_RECORDED
        seconds_per_post = sum(timing["seconds"] for timing in timings) / posts
        # All folds share one reading of a post.
        reading = sum(sum(record.get(READING, {}).values()) for record in records)
        hours.append((_models(scoreboard, member) * seconds_per_post + reading / posts) * POSTS / 3600)
    if passed:
        hours[-1] *= passed.of_work
    return Hours(sum(hours))


def cost(scoreboard: Scoreboard, task: str) -> Table:
    names, rows = timed_systems(scoreboard.lineup, task), []
    heldout = scoreboard.heldout
    passed = {
        name: passed_shares(heldout.tables[name, task], heldout.posts["post"])
        for name in filter(scoreboard.lineup.is_cascade, names)
    }
    for name in names:
        members = scoreboard.lineup.members(name)
        records = [record for member in members for record in _heldout_records(scoreboard, member)]
        score = scoreboard.ranked(name, task, scoreboard.metric(task))
        models = sum(_models(scoreboard, member) for member in members)
        devices = "; ".join(_devices(records)) or None
        share = [passed[name].of_posts if name in passed else None] if passed else []
        hours = _hours(scoreboard, name, passed.get(name))
        rows.append([scoreboard.named(name, task), score, models, *share, hours, devices])
    header = ["system", scoreboard.metric_title(task), "models per post"]
    header += [*["share passed on"] * bool(passed), "hours per million posts", "device"]
    caption = f"Task {task}: each system's score {scoreboard.on_held_out}, and its time to predict new posts."
    notes = [HOURS_NOTE] if scoreboard.study.validation else [HOURS_NOTE, FOLDS_NOTE]
    notes += [CASCADE_NOTE] * bool(passed)
    return scoreboard.table(caption, header, rows, [*notes, *scoreboard.task_notes(task, names)])


def compute(scoreboard: Scoreboard) -> Table:
    """Build the table of each system's jobs and hours."""
    records = dict(scoreboard.further.job_records)
    for backbone, jobs in scoreboard.further.reading_records.items():
        records[f"reading by {backbone}"] = {"train": [], "score": jobs}
    rows: list[Row] = []
    totals = [0.0, 0.0, 0.0]
    for name, steps in records.items():
        jobs = [job for of_step in steps.values() for job in of_step]
        hours = [sum(job.get("seconds", 0) for job in steps[step]) / 3600 for step in ("train", "score")]
        on_gpu = [job for job in jobs if not job.get("device", "CPU").startswith("CPU")]
        hours.append(sum(job["seconds"] * len(job.get("processes", [job])) for job in on_gpu) / 3600)
        totals = [sum(pair) for pair in zip(totals, hours, strict=True)]
        devices = sorted({job.get("device", "CPU") for job in jobs})
        rows.append([name, ", ".join(devices), len(jobs), *map(Hours, hours)])
    count = sum(len(of_step) for steps in records.values() for of_step in steps.values())
    rows.append([Total("total"), None, count, *map(Hours, totals)])
    notes = [
        "Hours are the elapsed time of the jobs behind these results, including resumed attempts. They "
        "exclude lost or replaced jobs, and the time that hosted models took."
    ]
    header = ["system", "device", "jobs", "training hours", "scoring hours", "GPU hours"]
    return scoreboard.table("Computing time of each system.", header, rows, notes)
