"""Which tables and figures a study has. This follows from its config alone, so rules can name the files."""

from collections.abc import Iterator
from itertools import product

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.study.config import Study
from riskfold.study.lineup import FINAL, Lineup

# Each is a folder with a table per task, in the order of the report.
TASK_TABLES = (
    "details", "published", "zero_shot", "confusion", "triage", "missing", "length",
    "calibration", "correlations", "disagreement", "rules", "labels",
)  # fmt: skip
FIGURES = ("intervals", "confusion", "calibration")
FIGURE_FORMATS = ("pdf", "png")
COMPARISONS, DATA, TEST, COMPUTE = (f"study/{name}" for name in ("comparisons", "data", "test", "compute"))


def has_probabilities(lineup: Lineup, name: str, task: str) -> bool:
    return not lineup.has_hard_answers(name) and not lineup.is_decided(name, task)


def zero_shot_pairs(lineup: Lineup, task: str) -> list[tuple[str, str]]:
    """Each adapted system, with the same backbone untrained."""
    prompted = [
        system for system in lineup.systems.values() if system.traits.prompted and task in system.tasks
    ]
    return [
        (system.name, control.name)
        for system, control in product(prompted, prompted)
        if system.traits.per_fold and not control.traits.per_fold and system.backbone == control.backbone
    ]


def task_kinds(study: Study, codebook: Codebook, lineup: Lineup, task: str) -> list[str]:
    """The kinds of table that say something of this task."""
    asked = codebook.tasks[task]
    names = [name for name, tasks in lineup.tasks_of.items() if task in tasks]
    choice, checklist = isinstance(asked, ChoiceTask), isinstance(asked, ChecklistTask)
    applies = {
        "details": True,
        "published": task in study.published,
        "zero_shot": zero_shot_pairs(lineup, task),
        "confusion": choice,
        "triage": isinstance(asked, ChoiceTask) and asked.ordered,
        "missing": choice
        and any(system.traits.may_abstain and task in system.tasks for system in lineup.systems.values()),
        "length": choice,
        "calibration": (choice or checklist) and any(has_probabilities(lineup, n, task) for n in names),
        "correlations": choice and len(lineup.systems.keys() & names) > 1,
        "disagreement": choice and study.ensembles.keys() & names,
        "rules": checklist and not all(lineup.is_decided(name, task) for name in names),
        "labels": checklist,
    }
    return [kind for kind in TASK_TABLES if applies[kind]]


def heldout_tables(study: Study, codebook: Codebook, lineup: Lineup) -> Iterator[str]:
    """Those of out-of-fold scores, which need no further posts."""
    for task in lineup.tasks:
        yield task
        yield from (f"{kind}/{task}" for kind in task_kinds(study, codebook, lineup, task))
    yield from [FINAL] * bool(study.final) + [COMPARISONS] * bool(study.comparisons)


def report_tables(study: Study, codebook: Codebook) -> Iterator[str]:
    yield from [DATA, COMPUTE] + [TEST] * bool(study.test)
    if study.unlabelled or study.test:
        yield from (
            f"consensus/{task}" for task in study.final if isinstance(codebook.tasks[task], SpansTask)
        )


def figures(study: Study, codebook: Codebook, lineup: Lineup) -> Iterator[str]:
    for task in lineup.tasks:
        kinds = ["intervals", *task_kinds(study, codebook, lineup, task)]
        yield from (f"{kind}/{task}" for kind in FIGURES if kind in kinds)


def any_heldout_tables(codebook: Codebook) -> list[str]:
    """Whatever the config is, or was."""
    return [*codebook.tasks, *_per_task(TASK_TABLES, codebook), FINAL, COMPARISONS]


def any_report_tables(codebook: Codebook) -> list[str]:
    return [DATA, COMPUTE, TEST, *_per_task(("consensus",), codebook)]


def any_figures(codebook: Codebook) -> list[str]:
    return _per_task(FIGURES, codebook)


def _per_task(kinds: tuple[str, ...], codebook: Codebook) -> list[str]:
    return [f"{kind}/{task}" for kind, task in product(kinds, codebook.tasks)]
