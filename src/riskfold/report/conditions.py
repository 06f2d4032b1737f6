"""These conditions say when a study has a table. They read no result, so planning can use them."""

from itertools import product
from typing import Protocol

from riskfold.analysis.heldout import floors
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.core.predictions import TEST
from riskfold.study.config import Study
from riskfold.study.high_risk import can_alarm, high_risk_labels
from riskfold.study.lineup import Lineup
from riskfold.study.publishing_checks import compared_tasks

# First system, second system, task and metric.
PairedTest = tuple[str, str, str, str]


class Outline(Protocol):
    """A study's config, codebook and lineup, as known before any job. Plans and scoreboards have them."""

    @property
    def study(self) -> Study: ...
    @property
    def codebook(self) -> Codebook: ...
    @property
    def lineup(self) -> Lineup: ...
    @property
    def has_rounds(self) -> bool: ...
    @property
    def has_order(self) -> bool: ...


def planned_tests(outline: Outline) -> list[PairedTest]:
    """Return one test for each task of each of the config's comparisons."""
    tests = []
    for comparison in outline.study.comparisons:
        first, second = comparison.systems
        for task in compared_tasks(comparison, outline.lineup.all_tasks_of):
            tests.append((first, second, task, comparison.metric or outline.codebook.tasks[task].metric))
    return tests


def curves(lineup: Lineup, task: str) -> dict[str, list[str]]:
    """Group the systems that differ only in `user_share`, smallest first, under the largest one's name."""
    by_recipe: dict[str, list[str]] = {}
    for system in sorted(lineup.systems.values(), key=lambda system: system.entry.user_share):
        if task in system.tasks:
            # A training key that is left out takes the study's value, which need not be its default.
            recipe = system.entry.model_dump_json(exclude={"user_share"}, exclude_unset=True)
            by_recipe.setdefault(recipe, []).append(system.name)
    return {
        names[-1]: names
        for names in by_recipe.values()
        if len({lineup.systems[name].entry.user_share for name in names}) > 1
    }


def curve_points(outline: Outline, task: str) -> set[str]:
    """Return the systems that are only points of a learning curve. They compete with no other system."""
    points = {name for curve in curves(outline.lineup, task).values() for name in curve[:-1]}
    return points - {outline.study.final.get(task, "")}


def untrained_controls(lineup: Lineup, task: str) -> list[tuple[str, str]]:
    """Return each adapted system, with the same backbone untrained."""
    prompted = [
        system for system in lineup.systems.values() if system.traits.prompted and task in system.tasks
    ]
    return [
        (system.name, control.name)
        for system, control in product(prompted, prompted)
        if system.traits.per_fold and not control.traits.per_fold and system.backbone == control.backbone
    ]


def timed_systems(lineup: Lineup, task: str) -> list[str]:
    """Return the names of the systems whose inference runs locally, without the selections."""
    local = {
        name for name, system in lineup.systems.items() if system.traits.answers_new_posts and not system.host
    }
    names = (name for name, tasks in lineup.tasks_of.items() if task in tasks)
    return [
        name for name in names if local.issuperset(lineup.members(name)) and not lineup.is_selection(name)
    ]


def _answering(outline: Outline, task: str) -> list[str]:
    return [name for name, tasks in outline.lineup.tasks_of.items() if task in tasks]


def always(outline: Outline, task: str = "") -> bool:
    return True


def has_rivals(outline: Outline, task: str) -> bool:
    return len(set(_answering(outline, task)) - curve_points(outline, task)) > 1


def has_length_limits(outline: Outline) -> bool:
    return bool(outline.lineup.pretrained)


def is_choice(outline: Outline, task: str) -> bool:
    return isinstance(outline.codebook.tasks[task], ChoiceTask)


def is_choice_of_posts(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and outline.codebook.tasks[task].unit == "post"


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


def is_screening(outline: Outline, task: str) -> bool:
    """Return whether it is a choice that sets high-risk labels against the rest."""
    return is_choice(outline, task) and has_high_risk_labels(outline, task)


def has_alarms(outline: Outline, task: str) -> bool:
    return outline.has_order and can_alarm(outline.study, task, outline.codebook.tasks[task])


def has_selection(outline: Outline, task: str) -> bool:
    return any(map(outline.lineup.is_selection, _answering(outline, task)))


def is_choice_with_several_systems(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and len(outline.lineup.systems.keys() & _answering(outline, task)) > 1


def is_choice_with_an_ensemble(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and any(map(outline.lineup.combines, _answering(outline, task)))


def is_checklist_with_a_rule(outline: Outline, task: str) -> bool:
    decided = [outline.lineup.gives_yes_or_no(name, task) for name in _answering(outline, task)]
    return is_checklist(outline, task) and not all(decided)


def explains_a_level(outline: Outline, task: str) -> bool:
    asked = outline.codebook.tasks[task]
    return isinstance(asked, SpansTask) and asked.explains in outline.lineup.tasks


def quotes_new_posts(outline: Outline, task: str) -> bool:
    study, is_spans = outline.study, isinstance(outline.codebook.tasks[task], SpansTask)
    has_new_posts = bool(study.unlabelled or study.test_sets)
    return is_spans and task in study.final and has_new_posts and not study.has_one_model


def _tested(outline: Outline, task: str) -> list[str]:
    """Return the systems that answer this task on some test set."""
    lineup = outline.lineup
    return [
        name for test in outline.study.test_sets for name, asked in lineup.tested_pairs(test) if asked == task
    ]


def has_tested_systems(outline: Outline, task: str) -> bool:
    """Return whether there is more to show than `study/test` does."""
    tested = _tested(outline, task)
    return bool(tested) and (
        list(outline.study.test_sets) != [TEST] or tested != [outline.study.final.get(task)]
    )


def has_systems_on_tests(outline: Outline) -> bool:
    return any(has_tested_systems(outline, task) for task in outline.lineup.tasks)


def has_tested_misses(outline: Outline, task: str) -> bool:
    return has_high_risk_labels(outline, task) and bool(_tested(outline, task))


def is_tested_choice(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and bool(_tested(outline, task))


def is_tested_screening(outline: Outline, task: str) -> bool:
    return is_screening(outline, task) and bool(_tested(outline, task))


def has_tested_comparisons(outline: Outline) -> bool:
    return any(
        {(first, task), (second, task)} <= set(outline.lineup.tested_pairs(test))
        for test in outline.study.test_sets
        for first, second, task, _ in planned_tests(outline)
    )


def has_final_on_test(outline: Outline) -> bool:
    return TEST in outline.study.test_sets and bool(outline.study.final)


def has_subgroups(outline: Outline, task: str) -> bool:
    return bool(outline.study.tables.by)


def has_tested_subgroups(outline: Outline, task: str) -> bool:
    return bool(outline.study.tables.by and _tested(outline, task))


def has_learning_curve(outline: Outline, task: str) -> bool:
    return bool(curves(outline.lineup, task))


def has_scores_by_round(outline: Outline, task: str) -> bool:
    is_spans = isinstance(outline.codebook.tasks[task], SpansTask)
    return outline.has_rounds and task in outline.study.final and not is_spans


def has_several_timed_systems(outline: Outline, task: str) -> bool:
    return len(set(timed_systems(outline.lineup, task)) - floors(outline.lineup)) > 1
