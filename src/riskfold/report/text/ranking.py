"""The short ranking that stands beside a task's findings."""

import math
from dataclasses import dataclass

from riskfold.report.table import Role, format_number
from riskfold.report.text.task_findings import TaskFindings

# The best and the final system are shown wherever they rank.
TOP = 5


@dataclass(frozen=True)
class Place:
    """One system in the ranking."""

    rank: int
    name: str
    roles: tuple[Role, ...]
    score: str
    marks: str
    # The interval's low end, the score and the high end, in percent of the width that is drawn.
    positions: tuple[float, ...]
    follows_a_gap: bool


def short_ranking(task: TaskFindings) -> list[Place]:
    """Return the top systems with the best and the final one, or nothing for a lone system."""
    if len(task.ranking) < 2:
        return []
    names = [
        name for index, name in enumerate(task.ranking) if index < TOP or name in (task.best, task.final)
    ]
    spans = {}
    for name in names:
        score = task.scores[name]
        spans[name] = [score.value] * 3 if math.isnan(score.low) else [score.low, score.value, score.high]
    lowest, highest = min(span[0] for span in spans.values()), max(span[2] for span in spans.values())
    return [
        Place(
            task.rank(name),
            name,
            task.scoreboard.roles(name, task.task),
            format_number(task.scores[name].value, task.style),
            task.scoreboard.marks(name, task.task),
            tuple(round(100 * (value - lowest) / (highest - lowest or 1), 1) for value in spans[name]),
            name != names[0] and task.ranking[task.ranking.index(name) - 1] not in names,
        )
        for name in names
    ]
