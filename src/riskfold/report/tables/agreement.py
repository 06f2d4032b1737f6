"""The agreement between a study's annotators, beside its systems' scores."""

from collections.abc import Iterator

import pandas as pd

from riskfold.analysis.agreement import Agreement, agreement, users_of
from riskfold.analysis.bootstrap import Bootstrap
from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.data.corpus.ratings import ANNOTATOR
from riskfold.report.scoreboard import Scoreboard, title
from riskfold.report.table import MarkedScore, Row, Table
from riskfold.report.wording import unit_of

NOTES = [
    "Annotators were scored against each other, on the posts that at least two of them labelled. Systems "
    "were scored against the study's true labels.",
    "The annotators' score is therefore not an upper limit for the systems. A label that several annotators "
    "agreed on is easier to match than one annotator's label.",
    "Kappa is Cohen's kappa, averaged over pairs of annotators, and alpha is Krippendorff's alpha. For "
    "ordered levels, kappa has quadratic weights and alpha is ordinal. For a checklist, both are averaged "
    "over the labels for which they are defined.",
]


def annotators(scoreboard: Scoreboard) -> Table:
    """Build the table with a row for each task's annotators, followed by one for each system."""
    ratings = scoreboard.further.ratings
    assert ratings is not None
    bootstrap = Bootstrap(users_of(ratings), scoreboard.study.intervals)
    rows: list[Row] = []
    for name, task in scoreboard.codebook.tasks.items():
        if not (found := agreement(bootstrap, name, task, ratings)):
            continue
        main = found.statistics.get(task.metric)
        score = MarkedScore.of(main) if main else None
        count = ratings.dropna(subset=name)[ANNOTATOR].nunique()
        row_name = f"{name}, {title(task.metric)}: {count} annotators"
        rows.append([row_name, score.n if score else found.posts, score, *_beyond_chance(task, found)])
        rows += _system_rows(scoreboard, name, task)
    return scoreboard.table(
        "Inter-annotator agreement, and the agreement of each system with the true labels.",
        ["rater", "posts", "score", "kappa", "alpha"],
        rows,
        [*NOTES, *scoreboard.further.rating_remarks],
        f"the annotators' {bootstrap.users} {unit_of(users_of(ratings))}, "
        f"or the study's {scoreboard.heldout.bootstrap.users} {scoreboard.unit}",
    )


def _system_rows(scoreboard: Scoreboard, name: str, task: Task) -> Iterator[Row]:
    heldout = scoreboard.heldout
    for system in heldout.answering(name):
        found = None
        if not isinstance(task, SpansTask):
            sides = [
                pd.DataFrame({"post": side.index, name: side.to_numpy(), ANNOTATOR: number})
                for number, side in enumerate([heldout.posts[name], heldout.answers(system, name)])
            ]
            found = agreement(heldout.bootstrap, name, task, pd.concat(sides, ignore_index=True))
        yield [
            scoreboard.named(system, name, f"{name}, {title(task.metric)}: {system}"),
            scoreboard.main(system, name).n,
            scoreboard.cell(system, name),
            *_beyond_chance(task, found, scoreboard.marks(system, name)),
        ]


def _beyond_chance(task: Task, found: Agreement | None, marks: str = "") -> Row:
    """Return the cells of kappa and alpha."""
    is_scale = isinstance(task, ChoiceTask) and task.ordered
    statistics = found.statistics if found else {}
    return [
        MarkedScore.of(statistics[key], marks) if key in statistics else None
        for key in (("qwk", "ordinal_alpha") if is_scale else ("kappa", "alpha"))
    ]
