"""All tables of out-of-fold scores, by name."""

from collections.abc import Callable, Iterator

from riskfold.report import decision_tables, error_tables, pair_tables, score_tables
from riskfold.report.board import Board
from riskfold.report.names import COMPARISONS, task_kinds
from riskfold.report.table import Table
from riskfold.study.lineup import FINAL

BUILDERS: dict[str, Callable[[Board, str], Table]] = {
    "details": score_tables.details,
    "published": score_tables.published,
    "zero_shot": pair_tables.zero_shot,
    "correlations": pair_tables.correlations,
    "disagreement": pair_tables.disagreement,
    "confusion": error_tables.confusion,
    "triage": error_tables.triage,
    "missing": error_tables.missing,
    "length": error_tables.length,
    "calibration": decision_tables.calibration,
    "rules": decision_tables.rules,
    "labels": decision_tables.labels,
}


def paper_tables(board: Board) -> Iterator[tuple[str, Table]]:
    """A task that no system has answered yet has none."""
    for task in filter(board.heldout.answering, board.lineup.tasks):
        yield task, score_tables.by_backbone_and_mix(board, task)
        for kind in task_kinds(board.study, board.codebook, board.lineup, task):
            yield f"{kind}/{task}", BUILDERS[kind](board, task)
    if any(system == FINAL for system, _ in board.scores):
        yield FINAL, score_tables.final(board)
    if board.study.comparisons:
        yield COMPARISONS, pair_tables.comparisons(board)
