"""When a study has a table. This follows from its config alone, so that planning can name the files."""

from typing import Protocol

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.core.predictions import TEST
from riskfold.report.tables.learning_curves import curves
from riskfold.report.tables.pairs import untrained_controls
from riskfold.study.config import Study
from riskfold.study.high_risk import high_risk_labels, scored_high_risk
from riskfold.study.lineup import Lineup
from riskfold.study.publishing_checks import compared_tasks


class Outline(Protocol):
    """What is known of a study before any job has run. A plan is one, and so is a scoreboard."""

    @property
    def study(self) -> Study: ...
    @property
    def codebook(self) -> Codebook: ...
    @property
    def lineup(self) -> Lineup: ...


def _answering(outline: Outline, task: str) -> list[str]:
    return [name for name, tasks in outline.lineup.tasks_of.items() if task in tasks]


def always(outline: Outline, task: str = "") -> bool:
    return True


def has_length_limits(outline: Outline) -> bool:
    return bool(outline.lineup.pretrained)


def is_choice(outline: Outline, task: str) -> bool:
    return isinstance(outline.codebook.tasks[task], ChoiceTask)


def is_scale(outline: Outline, task: str) -> bool:
    asked = outline.codebook.tasks[task]
    return isinstance(asked, ChoiceTask) and asked.ordered


def is_checklist(outline: Outline, task: str) -> bool:
    return isinstance(outline.codebook.tasks[task], ChecklistTask)


def has_published_values(outline: Outline, task: str) -> bool:
    return task in outline.study.published


def has_untrained_control(outline: Outline, task: str) -> bool:
    return bool(untrained_controls(outline.lineup, task))


def is_choice_that_may_go_unanswered(outline: Outline, task: str) -> bool:
    systems = [system for system in outline.lineup.systems.values() if task in system.tasks]
    return is_choice(outline, task) and any(system.traits.may_abstain for system in systems)


def has_label_probabilities(outline: Outline, task: str) -> bool:
    return any(outline.lineup.has_probabilities(name, task) for name in _answering(outline, task))


def has_high_risk_labels(outline: Outline, task: str) -> bool:
    return bool(high_risk_labels(outline.study, task, outline.codebook.tasks[task]))


def has_selection(outline: Outline, task: str) -> bool:
    return any(map(outline.lineup.is_selection, _answering(outline, task)))


def is_choice_with_several_systems(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and len(outline.lineup.systems.keys() & _answering(outline, task)) > 1


def is_choice_with_an_ensemble(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and any(map(outline.lineup.combines, _answering(outline, task)))


def is_checklist_with_a_rule(outline: Outline, task: str) -> bool:
    decided = [outline.lineup.is_decided(name, task) for name in _answering(outline, task)]
    return is_checklist(outline, task) and not all(decided)


def explains_a_level(outline: Outline, task: str) -> bool:
    asked = outline.codebook.tasks[task]
    return isinstance(asked, SpansTask) and asked.explains in outline.lineup.tasks


def quotes_new_posts(outline: Outline, task: str) -> bool:
    study, is_spans = outline.study, isinstance(outline.codebook.tasks[task], SpansTask)
    has_new_posts = bool(study.unlabelled or study.test_sets)
    return is_spans and task in study.final and has_new_posts and not study.has_one_model


def _tested(outline: Outline, task: str) -> list[str]:
    """The systems that answer this task on some test set."""
    lineup = outline.lineup
    return [name for test in outline.study.test_sets for name, one in lineup.tested(test) if one == task]


def has_tested_systems(outline: Outline, task: str) -> bool:
    """Whether there is more to show than `study/test` does."""
    tested = _tested(outline, task)
    return bool(tested) and (
        list(outline.study.test_sets) != [TEST] or tested != [outline.study.final.get(task)]
    )


def has_tested_misses(outline: Outline, task: str) -> bool:
    return bool(
        _tested(outline, task) and scored_high_risk(outline.study, task, outline.codebook.tasks[task])
    )


def has_tested_comparisons(outline: Outline) -> bool:
    return any(
        {(name, task) for name in comparison.systems} <= set(outline.lineup.tested(test))
        for test in outline.study.test_sets
        for comparison in outline.study.comparisons
        for task in compared_tasks(comparison, outline.lineup.all_tasks_of)
    )


def has_final_on_test(outline: Outline) -> bool:
    return TEST in outline.study.test_sets and bool(outline.study.final)


def has_subgroups(outline: Outline, task: str) -> bool:
    return bool(outline.study.tables.by)


def has_tested_subgroups(outline: Outline, task: str) -> bool:
    return bool(outline.study.tables.by and _tested(outline, task))


def has_learning_curve(outline: Outline, task: str) -> bool:
    return bool(curves(outline.lineup, task))
