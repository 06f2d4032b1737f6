"""The table of the target `faithfulness`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from riskfold.analysis.faithfulness import Fall
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, Row, Table

NOTES = [
    "Each figure is the mean drop in the predicted label's probability. Comprehensiveness is the drop when "
    "the evidence is removed, and higher is better. Sufficiency is the drop when only the evidence is kept, "
    "and lower is better.",
    "The random control uses spans of the same number and length, placed anywhere in the post. The "
    "difference is evidence minus random, on the same posts.",
    "The models were not trained on shortened posts, so judge each figure only against its control.",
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
            f"For {task}, the phrases come from {final[task]}, and the predicted {choice} from "
            f"{final[choice]}. Of the {posts:,} posts, those with no extracted phrase are excluded."
        )
        if result.cutting:
            notes.append(
                f"For {task}, some posts are longer than {', '.join(result.cutting)} can read. Random spans "
                "can fall in the unread part, which makes the evidence look more comprehensive than it is."
            )
    header = ["task", "measure", "posts", "evidence", "random", "difference"]
    return scoreboard.table(
        f"Faithfulness of the final system's evidence, {scoreboard.on_held_out}.", header, rows, notes
    )
