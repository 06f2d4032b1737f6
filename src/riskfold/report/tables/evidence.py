"""The tables that count quoted evidence: by level, and by the folds that agree on it."""

import pandas as pd

from riskfold.combine.quoting import quote
from riskfold.core.codebook import SpansTask
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Row, Table

COUNTS_NOTE = "These figures show how much was extracted, not whether it was correct."


def by_level(scoreboard: Scoreboard, task: str) -> Table:
    heldout, asked = scoreboard.heldout, scoreboard.codebook.tasks[task]
    assert isinstance(asked, SpansTask) and asked.explains
    level, labels = asked.explains, scoreboard.labels(asked.explains)

    def counts(evidence: pd.Series, levels: pd.Series) -> Row:
        has_evidence = evidence.dropna().map(bool)
        of_labels = (has_evidence[levels.reindex(has_evidence.index) == label] for label in labels)
        return [f"{posts.sum()} of {len(posts)}" for posts in of_labels]

    rows: list[Row] = [["annotators", "annotators", *counts(heldout.posts[task], heldout.posts[level])]]
    for name in heldout.answering(task):
        source, _ = scoreboard.lineup.level_source(name, task) or (name, level)
        if (source, level) in heldout.tables:
            given = counts(heldout.answers(name, task), heldout.answers(source, level))
            rows.append([scoreboard.named(name, task), source, *given])
    caption = f"Task {task}: number of posts with at least one phrase, by their level of {level}."
    return scoreboard.table(caption, ["phrases from", "level from", *labels], rows, [COUNTS_NOTE])


def consensus(scoreboard: Scoreboard, task: str) -> Table:
    """Build the table of phrases per new post, by the number of folds that must agree."""
    asked, name, heldout = scoreboard.codebook.tasks[task], scoreboard.study.final[task], scoreboard.heldout
    assert isinstance(asked, SpansTask)

    def density(answers: pd.Series) -> float:
        return float(answers.dropna().map(len).astype(float).mean())

    rows: list[Row] = [
        ["annotators", "labelled", density(heldout.posts[task])],
        ["one model, in cross-validation", "labelled", density(heldout.answers(name, task))],
    ]
    folds = heldout.posts["fold"].nunique()
    further, rule = scoreboard.further, scoreboard.lineup.rule(name, task)
    votes_used = rule.min_votes
    for split in further.posts:
        table = further.predictions(name, split, task)
        for votes in range(1, folds + 1):
            used = " (used)" if votes == votes_used else ""
            rows.append(
                [f"at least {votes} of {folds} folds{used}", split, density(quote(table, asked, votes))]
            )
        if votes_used is None:
            rows.append([f"{rule.title} (used)", split, density(further.final_answers(split)[task])])
    caption = f"Task {task}: phrases per post from {name}, by how many folds' models must agree on a phrase."
    return scoreboard.table(caption, ["phrases", "posts", "per post"], rows, [COUNTS_NOTE])
