"""Every table and figure, each defined once. A new one is an entry in `TASK_TABLES` or `STUDY_TABLES`.

The planned files, the written ones, those that are retired and the report all follow from these lists.
Planning imports this module, so a builder imports matplotlib, scipy and the like only when it runs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from riskfold.core.codebook import Codebook
from riskfold.report import conditions as when
from riskfold.report.conditions import Outline
from riskfold.report.figures import plots as figures
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Table
from riskfold.report.tables import ablation, learning_curves
from riskfold.report.tables import agreement as agreement_table
from riskfold.report.tables import cost as cost_table
from riskfold.report.tables import decisions as decision_tables
from riskfold.report.tables import errors as error_tables
from riskfold.report.tables import evidence as evidence_tables
from riskfold.report.tables import pairs as pair_tables
from riskfold.report.tables import scores as score_tables
from riskfold.report.tables import screening as screening_tables
from riskfold.report.tables import study as study_tables
from riskfold.report.tables import subgroups as subgroup_tables
from riskfold.report.tables import test_sets as tested_tables
from riskfold.study.lineup import FINAL

# The tables that have a fixed place in the report.
COMPARISONS, DATA, TEST, COMPUTE = (f"study/{name}" for name in ("comparisons", "data", "test", "compute"))
# Made on request by a target of its own, and so in none of the lists below, nor in the report.
FAITHFULNESS = "study/faithfulness"
# It gives None only in a partial run, if the systems that the table needs have not answered yet.
Builder = Callable[[Scoreboard], Table | None]


@dataclass(frozen=True)
class TaskTable:
    """A kind of table that each task can have, with the figures that stand under it in the report."""

    # Under `tables/`. The main tables have none.
    folder: str
    applies: Callable[[Outline, str], bool]
    build: Callable[[Scoreboard, str], Table]
    # By their folder under `figures/`. A task has them when it has the table.
    drawers: Mapping[str, figures.Drawer] = field(default_factory=dict)
    # For a table of one system: the others' tables, which only the report shows.
    of_other_systems: Callable[[Scoreboard, str], list[Table]] | None = None
    # It reads `Scoreboard.further`, so the report's job writes it, and a partial run does not.
    needs_further: bool = False
    # These two become the table's own.
    title: str = ""
    is_main: bool = False

    def name_of(self, task: str) -> str:
        return f"{self.folder}/{task}" if self.folder else task

    def figures_of(self, task: str) -> dict[str, figures.Drawer]:
        return {f"{folder}/{task}": drawer for folder, drawer in self.drawers.items()}

    def build_if_answered(self, scoreboard: Scoreboard, task: str) -> Table | None:
        return _titled(self, self.build(scoreboard, task) if scoreboard.heldout.answering(task) else None)


@dataclass(frozen=True)
class StudyTable:
    """A table that a study has once. The fields mean what those of `TaskTable` do."""

    name: str
    applies: Callable[[Outline], bool]
    build: Builder
    needs_further: bool = False
    title: str = ""
    is_main: bool = False

    def build_if_answered(self, scoreboard: Scoreboard) -> Table | None:
        return _titled(self, self.build(scoreboard))


def _titled(kind: TaskTable | StudyTable, table: Table | None) -> Table | None:
    return table and replace(table, title=kind.title or table.caption, is_main=kind.is_main)


# In the order of the report.
TASK_TABLES = [
    TaskTable(
        "",
        when.always,
        score_tables.by_backbone_and_mix,
        {"intervals": figures.intervals},
        title="Main scores",
        is_main=True,
    ),
    TaskTable(
        "test",
        when.has_tested_systems,
        tested_tables.by_system,
        needs_further=True,
        title="Test scores",
        is_main=True,
    ),
    TaskTable(
        "test_details",
        when.has_tested_systems,
        tested_tables.details,
        needs_further=True,
        title="Every test score",
    ),
    TaskTable(
        "test_misses",
        when.has_tested_misses,
        tested_tables.misses,
        needs_further=True,
        title="High-risk test posts missed",
    ),
    TaskTable("details", when.always, score_tables.details, title="Every score"),
    TaskTable("selection", when.has_selection, screening_tables.selection, title="Choice among candidates"),
    TaskTable("subgroups", when.has_subgroups, subgroup_tables.subgroups, title="Subgroups"),
    TaskTable(
        "test_subgroups",
        when.has_tested_subgroups,
        subgroup_tables.subgroups_on_tests,
        needs_further=True,
        title="Subgroups of test sets",
    ),
    TaskTable(
        "learning_curve",
        when.has_learning_curve,
        learning_curves.table,
        {"learning_curve": learning_curves.figure},
        needs_further=True,
        title="Learning curve",
    ),
    TaskTable("cost", cost_table.applies, cost_table.cost, needs_further=True, title="Score against cost"),
    TaskTable("published", when.has_published_values, score_tables.published, title="Published scores"),
    TaskTable(
        "zero_shot", when.has_untrained_control, pair_tables.gain_from_training, title="Gain from training"
    ),
    TaskTable(
        "confusion",
        when.is_choice,
        error_tables.confusion,
        {"confusion": figures.confusion},
        of_other_systems=error_tables.other_confusions,
        title="Confusion matrix",
        is_main=True,
    ),
    TaskTable("triage", when.is_scale, error_tables.triage, title="Kinds of error"),
    TaskTable(
        "misses",
        when.has_high_risk_labels,
        screening_tables.misses,
        {"misses": figures.misses},
        title="High-risk posts missed",
    ),
    TaskTable(
        "missing", when.is_choice_that_may_go_unanswered, error_tables.missing, title="Posts with no answer"
    ),
    TaskTable("length", when.is_choice, error_tables.length, title="Length of posts"),
    TaskTable(
        "calibration",
        when.has_label_probabilities,
        decision_tables.calibration,
        {"calibration": figures.calibration},
        title="Calibration",
    ),
    TaskTable(
        "recalibration", when.has_label_probabilities, screening_tables.recalibration, title="Recalibration"
    ),
    TaskTable(
        "deferral",
        when.has_label_probabilities,
        screening_tables.deferral,
        title="Setting unsure posts aside",
    ),
    TaskTable(
        "correlations",
        when.is_choice_with_several_systems,
        pair_tables.correlations,
        title="Correlation of errors",
    ),
    TaskTable(
        "disagreement",
        when.is_choice_with_an_ensemble,
        pair_tables.disagreement,
        title="Where members disagree",
    ),
    TaskTable("rules", when.is_checklist_with_a_rule, decision_tables.rules, title="Decision rules"),
    TaskTable("labels", when.is_checklist, decision_tables.labels, title="Scores by label"),
    TaskTable("by_level", when.explains_a_level, evidence_tables.by_level, title="Evidence by level"),
    TaskTable(
        "consensus",
        when.quotes_new_posts,
        study_tables.consensus,
        needs_further=True,
        title="Consensus of folds",
    ),
]
STUDY_TABLES = [
    StudyTable(
        FINAL,
        lambda outline: bool(outline.study.final),
        score_tables.final,
        title="Final system",
        is_main=True,
    ),
    StudyTable(
        COMPARISONS,
        lambda outline: bool(outline.study.comparisons),
        pair_tables.comparisons,
        title="Paired comparisons",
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
        agreement_table.annotators,
        needs_further=True,
        title="Agreement of annotators",
    ),
    StudyTable(DATA, when.always, study_tables.data, needs_further=True, title="Data", is_main=True),
    StudyTable(
        "study/posts_cut",
        when.has_length_limits,
        study_tables.posts_cut,
        needs_further=True,
        title="Posts cut short",
    ),
    StudyTable(COMPUTE, when.always, study_tables.compute, needs_further=True, title="Compute"),
    StudyTable(
        TEST,
        when.has_final_on_test,
        tested_tables.final_on_test,
        needs_further=True,
        title="Final system on the test set",
        is_main=True,
    ),
    StudyTable(
        "study/test_comparisons",
        when.has_tested_comparisons,
        tested_tables.comparisons,
        needs_further=True,
        title="Paired comparisons on test sets",
        is_main=True,
    ),
]


def task_tables(outline: Outline, task: str) -> list[TaskTable]:
    """The kinds of table that this task has."""
    return [kind for kind in TASK_TABLES if kind.applies(outline, task)]


def study_wide_tables(outline: Outline) -> list[StudyTable]:
    """The tables that this study has, beside those of its tasks."""
    return [kind for kind in STUDY_TABLES if kind.applies(outline)]


def heldout_tables(outline: Outline) -> dict[str, Builder]:
    """The study's tables that need only its out-of-fold predictions, by name."""
    return _task_builders(outline, needs_further=False) | _study_builders(outline, needs_further=False)


def further_tables(outline: Outline) -> dict[str, Builder]:
    """The study's other tables, by name."""
    return _study_builders(outline, needs_further=True) | _task_builders(outline, needs_further=True)


def figures_of(outline: Outline) -> dict[str, Callable[[Scoreboard], dict[str, bytes]]]:
    """The study's figures by name, each as the function that gives its files."""
    return {
        name: partial(figures.render, drawer, task=task)
        for task in outline.lineup.tasks
        for kind in task_tables(outline, task)
        for name, drawer in kind.figures_of(task).items()
    }


def build_tables(builders: Mapping[str, Builder], scoreboard: Scoreboard) -> dict[str, Table]:
    """The tables by name, without those that a partial run cannot fill yet."""
    return {name: table for name, build in builders.items() if (table := build(scoreboard))}


def in_order(outline: Outline, tables: Mapping[str, Table]) -> dict[str, Table]:
    """All the study's tables: each task's in turn, and then those of the whole study."""
    names = [kind.name_of(task) for task in outline.lineup.tasks for kind in task_tables(outline, task)]
    return {name: tables[name] for name in [*names, *(kind.name for kind in study_wide_tables(outline))]}


def _task_builders(outline: Outline, needs_further: bool) -> dict[str, Builder]:
    return {
        kind.name_of(task): partial(kind.build_if_answered, task=task)
        for task in outline.lineup.tasks
        for kind in task_tables(outline, task)
        if kind.needs_further == needs_further
    }


def _study_builders(outline: Outline, needs_further: bool) -> dict[str, Builder]:
    return {
        kind.name: kind.build_if_answered
        for kind in study_wide_tables(outline)
        if kind.needs_further == needs_further
    }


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
