"""The report and the model card, which can be shared: neither is given a post, a phrase or a user."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2

from riskfold import __version__
from riskfold.core.codebook import LabelledTask, SpansTask
from riskfold.core.errors import WARNING
from riskfold.core.metrics import METRICS
from riskfold.report import catalogue
from riskfold.report.render import exhibits
from riskfold.report.render.exhibits import Exhibit, FigureFiles, Notes
from riskfold.report.render.formats import escape_markdown, markdown
from riskfold.report.render.line_breaks import whole_words
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import (
    ROLE_MEANINGS,
    Cell,
    Mark,
    MarkedScore,
    Table,
    is_total,
    legend,
    roles_of,
)
from riskfold.report.tables import scores as score_tables
from riskfold.report.text import findings, methods
from riskfold.report.text.checklist import checklist
from riskfold.report.text.outcomes import outcome_of
from riskfold.report.text.ranking import short_ranking
from riskfold.report.text.task_findings import TaskFindings
from riskfold.report.text.terms import Terms
from riskfold.study.high_risk import high_risk_labels
from riskfold.study.lineup import FINAL

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("riskfold.report"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["text"] = escape_markdown
TEMPLATES.filters["whole_words"] = whole_words
# The study whose report guides a newcomer.
DEMO = "demo"
# A column with a longer text holds sentences, and needs room for several words to a line.
MAX_NAME_WORDS = 6


def _facts(scoreboard: Scoreboard, audit: Sequence[str]) -> dict[str, Any]:
    return {"study": scoreboard.study.study, "audit": audit, "version": __version__}


def report(
    scoreboard: Scoreboard,
    tables: Mapping[str, Table],
    figures: FigureFiles,
    texts: Mapping[str, str],
    audit: Sequence[str],
) -> str:
    """Render `report.html`. `texts` are the study's other files, by their paths in the results folder."""
    files = exhibits.by_stem(texts)
    items = Exhibit(checklist(scoreboard), files.pop("for_paper/checklist"))
    methods_files = files.pop("for_paper/methods")
    sections = exhibits.sections(scoreboard, tables, figures, items)
    shown = exhibits.tables_in(sections)
    tasks = [TaskFindings(scoreboard, task) for task in scoreboard.lineup.tasks]
    written = methods.paragraphs(scoreboard)
    warnings = findings.warnings(scoreboard, tasks, shown)
    return TEMPLATES.get_template("report.html").render(
        _facts(scoreboard, audit),
        notice=scoreboard.study.notice,
        is_demo=scoreboard.study.study == DEMO,
        what_was_run=findings.what_was_run(scoreboard),
        systems=findings.what_each_system_is(scoreboard),
        warnings=warnings,
        warning_prefix=WARNING,
        composites=findings.composites(scoreboard),
        tasks=tasks,
        sections=sections,
        tables=tables,
        main_table=tables[catalogue.MAIN],
        methods=written,
        references=methods.references(written),
        methods_files=methods_files,
        other_files=list(files.values()),
        notes=Notes(shown, scoreboard.notes, [*warnings.main, *warnings.of_other_systems]),
        terms=Terms(_names(scoreboard)),
        metrics=METRICS,
        mark_meanings={mark: legend(mark)[0].removeprefix(f"{mark} ") for mark in Mark},
        role_meanings=ROLE_MEANINGS,
        roles_of=roles_of,
        is_total=is_total,
        column_classes=_column_classes,
        outcome_of=outcome_of,
        high_risk={task.task: high_risk_labels(scoreboard.study, task.task, task.asked) for task in tasks},
        short_ranking=short_ranking,
        sort_value=_sort_value,
    )


def _names(scoreboard: Scoreboard) -> Iterator[str]:
    yield from (*scoreboard.lineup.all_tasks_of, *scoreboard.study.mixes, *scoreboard.codebook.tasks)
    for task in scoreboard.codebook.tasks.values():
        if isinstance(task, LabelledTask):
            yield from task.labels


def _column_classes(table: Table) -> list[str]:
    """Return what each column holds, from which its alignment and its width follow."""
    classes = []
    for index, (column, is_numeric) in enumerate(zip(table.columns, table.numeric, strict=True)):
        has_sentences = index > 0 and any(
            isinstance(cell, str) and len(cell.split()) > MAX_NAME_WORDS for cell in column
        )
        classes.append("number" if is_numeric else "sentences" if has_sentences else "names")
    return classes


def _sort_value(cell: Cell) -> float | None:
    value = cell.value if isinstance(cell, MarkedScore) else cell
    return None if value is None or isinstance(value, str) or math.isnan(value) else float(value)


def model_card(scoreboard: Scoreboard, tables: Mapping[str, Table], audit: Sequence[str]) -> str:
    study = scoreboard.study
    tasks = list(study.final) or scoreboard.lineup.tasks
    asked = {task: scoreboard.codebook.tasks[task] for task in tasks}
    lineup = scoreboard.lineup
    members = {task: lineup.members(scoreboard.lead(task)) for task in tasks}
    described = {name for names in members.values() for name in names}
    shown = [tables.get(FINAL) or score_tables.best(scoreboard), tables.get(catalogue.TEST)]
    shown += [tables.get(f"{folder}/{task}") for task in tasks for folder in ("diagnostic", "triage")]
    shown += [tables.get(f"misses/{task}") for task in tasks if task in study.decisions.tasks]
    return TEMPLATES.get_template("model_card.md").render(
        _facts(scoreboard, audit),
        notes=scoreboard.notes,
        purposes={task: outcome_of(asked[task]) for task in tasks},
        statements=dict.fromkeys(
            text for system in lineup.reading_once.values() for text in system.statements
        ),
        scored=findings.what_was_scored(scoreboard),
        folds=None if study.validation else scoreboard.heldout.posts["fold"].nunique(),
        refit=any(map(lineup.is_refitted, described)),
        has_final=bool(study.final),
        has_levels=any(high_risk_labels(study, task, asked[task]) for task in tasks),
        has_evidence=any(isinstance(task, SpansTask) for task in asked.values()),
        has_subgroups=bool(study.tables.by),
        is_trained=any(lineup.systems[name].traits.per_fold for name in described),
        cuts_posts=not described.isdisjoint(lineup.pretrained),
        members={task: [_describe(scoreboard, name) for name in names] for task, names in members.items()},
        combined_by={
            task: scoreboard.worded(combiner.describe())
            for task in tasks
            if (combiner := lineup.combiner(scoreboard.lead(task), task))
        },
        tables=[markdown(table) for table in shown if table],
    )


def _describe(scoreboard: Scoreboard, name: str) -> str:
    system = scoreboard.lineup.systems[name]
    teacher = [f"taught by {system.entry.teacher}"] if system.entry.teacher else []
    return f"{name} ({', '.join([*system.describe(), *teacher])}; tasks: {', '.join(system.tasks)})"
