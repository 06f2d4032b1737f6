"""Every table and figure, each defined once. A new one is an entry in `TASK_TABLES` or `STUDY_TABLES`.

The planned files, the written ones, those that are retired and the report all follow from these lists.
Planning imports this module, so a builder imports matplotlib, scipy and the like only when it runs.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from riskfold.core.codebook import Codebook
from riskfold.report import conditions as when
from riskfold.report.conditions import Outline
from riskfold.report.figures import curves, plots
from riskfold.report.figures.alarms import scores_by_posts_read
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Table
from riskfold.report.tables import (
    ablation,
    agreement,
    alarms,
    cost,
    data,
    decisions,
    diagnostic,
    errors,
    evidence,
    learning_curves,
    main,
    pairs,
    probabilities,
    rounds,
    scores,
    screening,
    subgroups,
    test_sets,
)
from riskfold.study.lineup import FINAL

# The tables that have a fixed place in the report.
MAIN, TEST_MAIN, TEST = "study/main", "study/test_main", "study/test"
COMPARISONS, DATA, COMPUTE = "study/comparisons", "study/data", "study/compute"
# Made on request by a target of its own, and so in none of the lists below, nor in the report.
FAITHFULNESS = "study/faithfulness"
# It gives None only in a partial run, if the systems that the table needs have not answered yet.
Builder = Callable[[Scoreboard], Table | None]


@dataclass(frozen=True, kw_only=True)
class TableKind:
    """The fields that `TaskTable` and `StudyTable` share."""

    # It reads `Scoreboard.further`, so the report's job writes it, and a partial run does not.
    needs_further: bool = False
    # These two become the table's own.
    title: str = ""
    is_main: bool = False

    def titled(self, table: Table | None) -> Table | None:
        return table and replace(table, title=self.title or table.caption, is_main=self.is_main)


@dataclass(frozen=True)
class TaskTable(TableKind):
    """A kind of table that each task can have, with the figures that stand under it in the report."""

    # Under `tables/`. The main tables have none.
    folder: str
    applies: Callable[[Outline, str], bool]
    build: Callable[[Scoreboard, str], Table]
    # By their folder under `figures/`. A task has them when it has the table.
    drawers: Mapping[str, plots.Drawer] = field(default_factory=dict)
    # For a table of one system: its builder for any system. Only the report shows the others' tables.
    of_system: Callable[[Scoreboard, str, str], Table] | None = None

    def name_of(self, task: str) -> str:
        return f"{self.folder}/{task}" if self.folder else task

    def figures_of(self, task: str) -> dict[str, plots.Drawer]:
        return {f"{folder}/{task}": drawer for folder, drawer in self.drawers.items()}

    def build_if_answered(self, scoreboard: Scoreboard, task: str) -> Table | None:
        table = self.titled(self.build(scoreboard, task) if scoreboard.heldout.answering(task) else None)
        return table and scoreboard.table_in_unit(table, task)

    def others(self, scoreboard: Scoreboard, task: str) -> list[Table]:
        """Return this table for each system but the one that `build` shows."""
        if not self.of_system:
            return []
        names = (name for name in scoreboard.heldout.answering(task) if name != scoreboard.lead(task))
        tables = (replace(self.of_system(scoreboard, task, name), title=name) for name in names)
        return [scoreboard.table_in_unit(table, task) for table in tables]


@dataclass(frozen=True)
class StudyTable(TableKind):
    """A table that a study has once."""

    name: str
    applies: Callable[[Outline], bool]
    build: Builder
    # If not, it counts posts even where the tasks are of users.
    has_scores: bool = True

    def build_if_answered(self, scoreboard: Scoreboard) -> Table | None:
        table = self.titled(self.build(scoreboard))
        return (
            scoreboard.table_in_unit(table, *scoreboard.lineup.tasks) if table and self.has_scores else table
        )


# In the order of the report.
TASK_TABLES = [
    TaskTable(
        "",
        when.always,
        main.of_task,
        {"intervals": plots.intervals},
        title="Main scores",
        is_main=True,
    ),
    TaskTable(
        "test",
        when.has_tested_systems,
        test_sets.by_system,
        needs_further=True,
        title="Test scores",
        is_main=True,
    ),
    TaskTable(
        "test_details",
        when.has_tested_systems,
        test_sets.details,
        needs_further=True,
        title="All metrics on test sets",
    ),
    TaskTable(
        "test_misses",
        when.has_tested_misses,
        test_sets.misses,
        needs_further=True,
        title="Missed high-risk test posts",
    ),
    TaskTable(
        "test_diagnostic",
        when.is_tested_screening,
        diagnostic.accuracy_on_tests,
        {"test_curves": curves.curves_on_tests},
        needs_further=True,
        title="Diagnostic accuracy on test sets",
    ),
    TaskTable(
        "test_by_label",
        when.is_tested_choice,
        diagnostic.labels_on_tests,
        needs_further=True,
        title="Precision and recall on test sets",
    ),
    TaskTable(
        "test_confusion",
        when.is_tested_choice,
        diagnostic.confusion_on_tests,
        needs_further=True,
        title="Confusion matrix of test sets",
    ),
    TaskTable(
        "diagnostic",
        when.is_screening,
        diagnostic.accuracy,
        {"curves": curves.heldout_curves},
        title="Diagnostic accuracy",
        is_main=True,
    ),
    TaskTable(
        "alarms",
        when.has_alarms,
        alarms.early_alarms,
        {"alarms": scores_by_posts_read},
        title="Early alarms",
        is_main=True,
    ),
    TaskTable("margin", when.has_rivals, pairs.margin, title="Lead of the best system"),
    TaskTable("details", when.always, scores.details, title="All metrics"),
    TaskTable("selection", when.has_selection, decisions.selection, title="Model selection"),
    TaskTable("subgroups", when.has_subgroups, subgroups.subgroups, title="Subgroups"),
    TaskTable(
        "test_subgroups",
        when.has_tested_subgroups,
        subgroups.subgroups_on_tests,
        needs_further=True,
        title="Subgroups of test sets",
    ),
    TaskTable(
        "learning_curve",
        when.has_learning_curve,
        learning_curves.table,
        {"learning_curve": plots.learning_curve},
        needs_further=True,
        title="Learning curve",
    ),
    TaskTable(
        "rounds",
        when.has_scores_by_round,
        rounds.table,
        needs_further=True,
        title="Score by round of annotation",
    ),
    TaskTable("cost", when.has_several_timed_systems, cost.cost, needs_further=True, title="Score and speed"),
    TaskTable("published", when.has_published_values, scores.published, title="Published scores"),
    TaskTable(
        "zero_shot", when.has_untrained_control, pairs.gain_from_training, title="Gain from fine-tuning"
    ),
    TaskTable(
        "confusion",
        when.is_choice,
        errors.confusion,
        {"confusion": plots.confusion},
        of_system=errors.confusion,
        title="Confusion matrix",
        is_main=True,
    ),
    TaskTable(
        "by_label",
        when.is_choice,
        diagnostic.labels,
        of_system=diagnostic.labels,
        title="Precision and recall",
    ),
    TaskTable("triage", when.is_scale, errors.triage, title="Under-triage and over-triage"),
    TaskTable(
        "misses",
        when.has_high_risk_labels,
        screening.misses,
        {"misses": plots.misses},
        title="Missed high-risk posts",
    ),
    TaskTable("missing", when.is_choice_that_may_go_unanswered, errors.missing, title="Unanswered posts"),
    TaskTable("length", when.is_choice_of_posts, errors.length, title="Score by post length"),
    TaskTable(
        "calibration",
        when.has_label_probabilities,
        probabilities.calibration,
        {"calibration": plots.calibration},
        title="Calibration",
    ),
    TaskTable(
        "recalibration", when.has_label_probabilities, probabilities.recalibration, title="Recalibration"
    ),
    TaskTable(
        "deferral", when.has_label_probabilities, probabilities.deferral, title="Deferring uncertain posts"
    ),
    TaskTable(
        "correlations", when.is_choice_with_several_systems, pairs.correlations, title="Correlation of errors"
    ),
    TaskTable(
        "disagreement",
        when.is_choice_with_an_ensemble,
        pairs.disagreement,
        title="Disagreement within ensembles",
    ),
    TaskTable("rules", when.is_checklist_with_a_rule, decisions.rules, title="Decision rules"),
    TaskTable("labels", when.is_checklist, decisions.labels, title="Scores by label"),
    TaskTable("by_level", when.explains_a_level, evidence.by_level, title="Evidence by level"),
    TaskTable(
        "consensus",
        when.quotes_new_posts,
        evidence.consensus,
        needs_further=True,
        title="Phrases in new posts",
    ),
]
STUDY_TABLES = [
    StudyTable(MAIN, when.always, main.systems_by_tasks, title="Main results", is_main=True),
    StudyTable(
        TEST_MAIN,
        when.has_systems_on_tests,
        main.systems_by_tested_tasks,
        needs_further=True,
        title="Main results on test sets",
        is_main=True,
    ),
    StudyTable(
        FINAL, lambda outline: bool(outline.study.final), scores.final, title="Final system", is_main=True
    ),
    StudyTable(
        COMPARISONS,
        lambda outline: bool(outline.study.comparisons),
        pairs.comparisons,
        title="Planned comparisons",
        is_main=True,
    ),
    StudyTable(
        "study/ablation",
        lambda outline: bool(outline.study.tables.ablation),
        ablation.ablation,
        title="Ablation",
        is_main=True,
    ),
    StudyTable(
        "study/agreement",
        lambda outline: bool(outline.study.annotators),
        agreement.annotators,
        has_scores=False,
        needs_further=True,
        title="Inter-annotator agreement",
    ),
    StudyTable(
        DATA, when.always, data.data, has_scores=False, needs_further=True, title="Data", is_main=True
    ),
    StudyTable(
        "study/posts_cut",
        when.has_length_limits,
        data.posts_cut,
        has_scores=False,
        needs_further=True,
        title="Truncated posts",
    ),
    StudyTable(
        COMPUTE, when.always, cost.compute, has_scores=False, needs_further=True, title="Computing time"
    ),
    StudyTable(
        TEST,
        when.has_final_on_test,
        test_sets.final_on_test,
        needs_further=True,
        title="Final system on the test set",
        is_main=True,
    ),
    StudyTable(
        "study/test_comparisons",
        when.has_tested_comparisons,
        test_sets.comparisons,
        needs_further=True,
        title="Planned comparisons on test sets",
        is_main=True,
    ),
]


def task_tables(outline: Outline, task: str) -> list[TaskTable]:
    """Return the kinds of table that this task has."""
    return [kind for kind in TASK_TABLES if kind.applies(outline, task)]


def study_wide_tables(outline: Outline) -> list[StudyTable]:
    """Return the kinds of table that the study has once, beside those of its tasks."""
    return [kind for kind in STUDY_TABLES if kind.applies(outline)]


def _planned(outline: Outline) -> Iterator[tuple[str, TableKind, Builder]]:
    """Yield all the study's tables: each task's in turn, and then those of the whole study."""
    for task in outline.lineup.tasks:
        for kind in task_tables(outline, task):
            yield kind.name_of(task), kind, partial(kind.build_if_answered, task=task)
    yield from ((kind.name, kind, kind.build_if_answered) for kind in study_wide_tables(outline))


def heldout_tables(outline: Outline) -> dict[str, Builder]:
    """Return the builders of the tables that need only out-of-fold predictions, by name."""
    return {name: build for name, kind, build in _planned(outline) if not kind.needs_further}


def further_tables(outline: Outline) -> dict[str, Builder]:
    """Return the builders of the study's other tables, by name."""
    return {name: build for name, kind, build in _planned(outline) if kind.needs_further}


def figures_of(outline: Outline) -> dict[str, Callable[[Scoreboard], dict[str, bytes]]]:
    """Return the study's figures by name, each as the function that gives its files."""
    return {
        name: partial(plots.render, drawer, task=task)
        for task in outline.lineup.tasks
        for kind in task_tables(outline, task)
        for name, drawer in kind.figures_of(task).items()
    }


def build_tables(builders: Mapping[str, Builder], scoreboard: Scoreboard) -> dict[str, Table]:
    """Build the tables by name, without those that a partial run cannot fill yet."""
    return {name: table for name, build in builders.items() if (table := build(scoreboard))}


def in_order(outline: Outline, tables: Mapping[str, Table]) -> dict[str, Table]:
    """Sort the tables into the order of the report."""
    return {name: tables[name] for name, _, _ in _planned(outline)}


# The names that any study with this codebook can have. An earlier config may have left their files behind.


def any_heldout_tables(codebook: Codebook) -> list[str]:
    return _any_tables(codebook, needs_further=False)


def any_further_tables(codebook: Codebook) -> list[str]:
    return _any_tables(codebook, needs_further=True)


def any_figures(codebook: Codebook) -> list[str]:
    return [name for kind in TASK_TABLES for task in codebook.tasks for name in kind.figures_of(task)]


def _any_tables(codebook: Codebook, needs_further: bool) -> list[str]:
    of_tasks = [kind for kind in TASK_TABLES if kind.needs_further == needs_further]
    names = [kind.name_of(task) for kind in of_tasks for task in codebook.tasks]
    return names + [kind.name for kind in STUDY_TABLES if kind.needs_further == needs_further]
