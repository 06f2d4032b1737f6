"""What a study shares: its report and its model card. Neither is given a post, a phrase or a user."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from riskfold import __version__
from riskfold.report import error_tables, names, score_tables
from riskfold.report.board import Board
from riskfold.report.formats import escape_markdown, markdown
from riskfold.report.table import Table
from riskfold.study.lineup import FINAL

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("riskfold.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["text"] = escape_markdown


def _facts(board: Board, findings: Sequence[str]) -> dict[str, Any]:
    posts = board.heldout.posts
    counts = {"posts": len(posts), "users": posts["user"].nunique(), "folds": posts["fold"].nunique()}
    return counts | {
        "study": board.study.study,
        "notes": board.notes,
        "findings": findings,
        "version": __version__,
    }


def report(
    board: Board, tables: Mapping[str, Table], images: Mapping[str, bytes], findings: Sequence[str]
) -> str:
    tasks = {
        task: {"main": tables[task]}
        | {
            kind: tables[f"{kind}/{task}"]
            for kind in (*names.TASK_TABLES, "consensus")
            if f"{kind}/{task}" in tables
        }
        for task in board.lineup.tasks
    }
    confusions = {
        task: [
            error_tables.confusion(board, task, name)
            for name in board.heldout.answering(task)
            if name != board.lead(task)
        ]
        for task in tasks
        if "confusion" in tasks[task]
    }
    return TEMPLATES.get_template("report.html").render(
        _facts(board, findings),
        headline=tables.get(FINAL) or score_tables.best(board),
        test=tables.get(names.TEST),
        comparisons=tables.get(names.COMPARISONS),
        tasks=tasks,
        confusions=confusions,
        data=tables[names.DATA],
        compute=tables[names.COMPUTE],
        images={name: b64encode(image).decode() for name, image in images.items()},
    )


def model_card(board: Board, tables: Mapping[str, Table], findings: Sequence[str]) -> str:
    tasks = list(board.study.final) or board.lineup.tasks
    shown = [tables.get(FINAL) or score_tables.best(board), tables.get(names.TEST)]
    shown += [tables.get(f"triage/{task}") for task in tasks]
    return TEMPLATES.get_template("model_card.md").render(
        _facts(board, findings),
        has_final=bool(board.study.final),
        members={
            task: [_describe(board, own) for own in board.lineup.members(board.lead(task))] for task in tasks
        },
        combined_by={
            task: combiner.describe()
            for task in tasks
            if (combiner := board.lineup.combiner(board.lead(task), task))
        },
        tables=[markdown(table) for table in shown if table],
    )


def _describe(board: Board, name: str) -> str:
    system = board.lineup.systems[name]
    return f"{name} ({', '.join(system.describe())}; tasks: {', '.join(system.tasks)})"
