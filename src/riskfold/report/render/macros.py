"""LaTeX commands for the numbers in a paper's text."""

import re
from collections.abc import Iterator
from itertools import product

from riskfold.report.render import latex
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, PValue, cell_parts, format_number
from riskfold.report.tables.pairs import tested
from riskfold.report.tables.test_sets import marked_scores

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


def macros(scoreboard: Scoreboard) -> str:
    """Return the text of `macros.tex`."""
    prefix = scoreboard.study.tables.latex_prefix
    # Into the name of every command, and of the place where they keep their values.
    preamble = re.sub(r"\\rf|\\riskfold|csname riskfold", rf"\g<0>{prefix}", PREAMBLE)
    lines = (rf"\riskfold{prefix}set{{{key}}}{{{value}}}" for key, value in _values(scoreboard))
    notes = (f"% {' '.join(note.split())}" for note in scoreboard.notes)
    return "\n".join([*notes, preamble, *lines, ""])


def _values(scoreboard: Scoreboard) -> Iterator[tuple[str, object]]:
    style, posts = scoreboard.study.tables, scoreboard.heldout.posts
    yield from {"count/posts": len(posts), "count/users": posts["user"].nunique()}.items()
    yield "count/folds", posts["fold"].nunique()
    scores: dict[tuple[str, ...], object] = {
        (system, task, metric): scoreboard.cell(system, task, metric)
        for (system, task), metrics in scoreboard.scores.items()
        for metric in metrics
    }
    for test, (pair, adjusted) in tested(scoreboard).items():
        scores[test] = MarkedScore.of(pair.difference)
        yield "/".join(["holm", *test]), latex.number(format_number(PValue(adjusted), style))
    for test_set in (part for test in scoreboard.further.tests.values() for part in test.with_whole):
        for name, alone in product(test_set.shown, [False, True]):
            row = f"{name} ({test_set.name} alone)" if alone else f"{name} ({test_set.name})"
            scores |= {(row, *key): score for key, score in marked_scores(test_set, name, alone).items()}
    for parts, score in scores.items():
        assert isinstance(score, MarkedScore)
        key, (value, marks, interval) = "/".join(parts), cell_parts(score, style)
        yield f"score/{key}", latex.number(value)
        yield f"interval/{key}", f"{{{latex.number(interval or 'n/a')}}}"
        yield f"posts/{key}", score.n
        yield f"marks/{key}", latex.superscript(marks)
