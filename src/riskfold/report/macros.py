"""LaTeX commands for the numbers in a paper's text."""

from collections.abc import Iterator

from riskfold.analysis.scores import FINAL_ON_TEST
from riskfold.report import latex
from riskfold.report.board import Board
from riskfold.report.pair_tables import tested
from riskfold.report.study_tables import TestFigures
from riskfold.report.table import Figure, PValue, Table

PREAMBLE = r"""% Written by riskfold. \input this file in the preamble.
\newcommand\riskfoldset[2]{\expandafter\def\csname riskfold/\detokenize{#1}\endcsname{#2}}
\DeclareRobustCommand\riskfoldget[1]{\ifcsname riskfold/\detokenize{#1}\endcsname
  \csname riskfold/\detokenize{#1}\endcsname\else\errmessage{riskfold has no \detokenize{#1}}\fi}
% {system}{task}{metric}, as in metrics.parquet
\newcommand\rfscore[3]{\riskfoldget{score/#1/#2/#3}}
\newcommand\rfinterval[3]{\riskfoldget{interval/#1/#2/#3}}
\newcommand\rfposts[3]{\riskfoldget{posts/#1/#2/#3}}
\newcommand\rfmarks[3]{\riskfoldget{marks/#1/#2/#3}}
% {first}{second}{task}{metric}, for the config's comparisons
\newcommand\rfdifference[4]{\riskfoldget{score/#1/#2/#3/#4}}
\newcommand\rfdifferenceinterval[4]{\riskfoldget{interval/#1/#2/#3/#4}}
\newcommand\rfholm[4]{\riskfoldget{holm/#1/#2/#3/#4}}
% {posts}, {users} or {folds}
\newcommand\rfcount[1]{\riskfoldget{count/#1}}
"""


def macros(board: Board, on_test: TestFigures) -> str:
    lines = (rf"\riskfoldset{{{key}}}{{{value}}}" for key, value in _values(board, on_test))
    notes = (f"% {' '.join(note.split())}" for note in board.notes)
    return "\n".join([*notes, PREAMBLE, *lines, ""])


def _values(board: Board, on_test: TestFigures) -> Iterator[tuple[str, object]]:
    style, posts = Table("", [], [], [], board.study.tables), board.heldout.posts
    yield from {"count/posts": len(posts), "count/users": posts["user"].nunique()}.items()
    yield "count/folds", posts["fold"].nunique()
    figures: dict[tuple[str, ...], object] = {
        (system, task, metric): board.cell(system, task, metric)
        for (system, task), metrics in board.scores.items()
        for metric in metrics
    }
    for test, (pair, adjusted) in tested(board).items():
        figures[test] = Figure.of(pair.difference.estimate())
        yield "/".join(["holm", *test]), latex.number(style.number(PValue(adjusted)))
    figures |= {(FINAL_ON_TEST, *key): figure for key, figure in on_test.items()}
    for parts, figure in figures.items():
        assert isinstance(figure, Figure)
        key, (value, marks, interval) = "/".join(parts), style.parts(figure)
        yield f"score/{key}", latex.number(value)
        yield f"interval/{key}", f"{{{latex.number(interval or 'n/a')}}}"
        yield f"posts/{key}", figure.n
        yield f"marks/{key}", latex.superscript(marks)
