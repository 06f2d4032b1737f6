"""What a study shares: its report and its model card. Neither is given a post, a phrase or a user."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from riskfold import __version__
from riskfold.report import catalogue, score_tables
from riskfold.report.formats import escape_markdown, markdown
from riskfold.report.scoreboard import Scoreboard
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


def _facts(scoreboard: Scoreboard, findings: Sequence[str]) -> dict[str, Any]:
    posts = scoreboard.heldout.posts
    counts = {"posts": len(posts), "users": posts["user"].nunique(), "folds": posts["fold"].nunique()}
    return counts | {
        "study": scoreboard.study.study,
        "notes": scoreboard.notes,
        "findings": findings,
        "version": __version__,
    }


@dataclass(frozen=True)
class _Exhibit:
    """A table of a task's section, with what stands under it."""

    table: Table
    # PNG files in base 64.
    images: list[str]
    # The same table for each of the other systems, folded away.
    of_other_systems: list[Table]


def _exhibits(
    scoreboard: Scoreboard, task: str, tables: Mapping[str, Table], images: Mapping[str, bytes]
) -> list[_Exhibit]:
    exhibits = []
    for kind in catalogue.task_tables(scoreboard, task):
        pictures = [b64encode(images[name]).decode() for name in kind.figures_of(task)]
        others = kind.of_other_systems(scoreboard, task) if kind.of_other_systems else []
        exhibits.append(_Exhibit(tables[kind.name_of(task)], pictures, others))
    return exhibits


def report(
    scoreboard: Scoreboard, tables: Mapping[str, Table], images: Mapping[str, bytes], findings: Sequence[str]
) -> str:
    """`report.html`, from the study's tables and the PNG files of its figures, both by name."""
    unplaced = {kind.name: tables[kind.name] for kind in catalogue.study_wide_tables(scoreboard)}
    placed = {
        "headline": unplaced.pop(FINAL, None) or score_tables.best(scoreboard),
        "test": unplaced.pop(catalogue.TEST, None),
        "comparisons": unplaced.pop(catalogue.COMPARISONS, None),
        "data": unplaced.pop(catalogue.DATA),
        "compute": unplaced.pop(catalogue.COMPUTE),
    }
    return TEMPLATES.get_template("report.html").render(
        _facts(scoreboard, findings) | placed,
        tasks={task: _exhibits(scoreboard, task, tables, images) for task in scoreboard.lineup.tasks},
        other_tables=list(unplaced.values()),
    )


def model_card(scoreboard: Scoreboard, tables: Mapping[str, Table], findings: Sequence[str]) -> str:
    tasks = list(scoreboard.study.final) or scoreboard.lineup.tasks
    shown = [tables.get(FINAL) or score_tables.best(scoreboard), tables.get(catalogue.TEST)]
    shown += [tables.get(f"triage/{task}") for task in tasks]
    return TEMPLATES.get_template("model_card.md").render(
        _facts(scoreboard, findings),
        has_final=bool(scoreboard.study.final),
        members={
            task: [
                _describe(scoreboard, member) for member in scoreboard.lineup.members(scoreboard.lead(task))
            ]
            for task in tasks
        },
        combined_by={
            task: combiner.describe()
            for task in tasks
            if (combiner := scoreboard.lineup.combiner(scoreboard.lead(task), task))
        },
        tables=[markdown(table) for table in shown if table],
    )


def _describe(scoreboard: Scoreboard, name: str) -> str:
    system = scoreboard.lineup.systems[name]
    return f"{name} ({', '.join(system.describe())}; tasks: {', '.join(system.tasks)})"
