"""How a system's evidence agrees with its level."""

import pandas as pd

from riskfold.core.codebook import ChoiceTask, SpansTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Cell, Table


def by_level(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    assert isinstance(asked, SpansTask) and asked.explains
    level, choice = asked.explains, scoreboard.codebook.tasks[asked.explains]
    assert isinstance(choice, ChoiceTask)

    def counts(evidence: pd.Series, levels: pd.Series) -> list[Cell]:
        has_evidence = evidence.dropna().map(bool)
        of_labels = (has_evidence[levels.reindex(has_evidence.index) == label] for label in choice.labels)
        return [f"{posts.sum()} of {len(posts)}" for posts in of_labels]

    rows: list[list[Cell]] = [["gold", "gold", *counts(heldout.posts[task], heldout.posts[level])]]
    for name in heldout.answering(task):
        source, _ = scoreboard.lineup.level_source(name, task) or (name, level)
        if (source, level) in heldout.tables:
            rows.append(
                [
                    scoreboard.named(name, task),
                    source,
                    *counts(heldout.answers(name, task), heldout.answers(source, level)),
                ]
            )
    return scoreboard.table(
        f"{task}: how many posts have any, by the {level} that they were given {scoreboard.on_held_out}.",
        [task, level, *choice.labels],
        rows,
        ["These are counts, not scores."],
    )
