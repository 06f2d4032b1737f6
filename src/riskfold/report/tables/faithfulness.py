"""The table of the target `faithfulness`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from riskfold.analysis.faithfulness import Fall
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, Row, Table

NOTES = [
    "Each figure is the mean fall in the decided label's probability, from the whole post to the post "
    "without the spans (comprehensiveness: higher is better) or to the spans alone (sufficiency: lower is "
    "better).",
    "Random: as many spans, of as many words, anywhere in the post. Difference: evidence minus random, on "
    "the same posts.",
    "The models never learned from posts with words taken out. Read each figure against random, not alone.",
]


@dataclass(frozen=True)
class Faithfulness:
    """The faithfulness scores of one spans task."""

    task: str
    # The choice task that it explains.
    choice: str
    # By measure. Empty if no post got evidence.
    falls: Mapping[str, Fall]
    # The systems that cut a post, whole or altered, to their length limit.
    cutting: Sequence[str]


def faithfulness_table(scoreboard: Scoreboard, results: Sequence[Faithfulness]) -> Table:
    final, posts = scoreboard.study.final, len(scoreboard.heldout.posts)
    rows: list[Row] = []
    notes = list(NOTES)
    for result in results:
        task, choice = result.task, result.choice
        for measure, fall in result.falls.items():
            figures = fall.evidence, fall.random, fall.evidence.minus(fall.random)
            rows.append([task, measure, fall.evidence.n, *map(MarkedScore.of, figures)])
        if not result.falls:
            rows.append([task, None, 0, None, None, None])
        notes.append(
            f"{task}: the phrases of {final[task]}, against the {choice} that {final[choice]} decided. "
            f"Of the {posts} posts, those that got no phrase are left out."
        )
        if result.cutting:
            notes.append(
                f"{task}: some posts are longer than {', '.join(result.cutting)} can read. Random spans can "
                "fall in the unread part, which flatters the evidence's comprehensiveness."
            )
    header = ["task", "measure", "posts", "evidence", "random", "difference"]
    return scoreboard.table(
        f"Faithfulness of the final system's evidence, {scoreboard.on_held_out}.", header, rows, notes
    )
