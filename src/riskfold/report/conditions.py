"""When a study has a table. This follows from its config alone, so that planning can name the files."""

from typing import Protocol

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.report.decision_tables import has_probabilities
from riskfold.report.pair_tables import untrained_controls
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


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
    if not (is_choice(outline, task) or is_checklist(outline, task)):
        return False
    return any(has_probabilities(outline.lineup, name, task) for name in _answering(outline, task))


def is_choice_with_several_systems(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and len(outline.lineup.systems.keys() & _answering(outline, task)) > 1


def is_choice_with_an_ensemble(outline: Outline, task: str) -> bool:
    return is_choice(outline, task) and bool(outline.study.ensembles.keys() & _answering(outline, task))


def is_checklist_with_a_rule(outline: Outline, task: str) -> bool:
    decided = [outline.lineup.is_decided(name, task) for name in _answering(outline, task)]
    return is_checklist(outline, task) and not all(decided)


def explains_a_level(outline: Outline, task: str) -> bool:
    asked = outline.codebook.tasks[task]
    return isinstance(asked, SpansTask) and asked.explains in outline.lineup.tasks


def quotes_new_posts(outline: Outline, task: str) -> bool:
    study, is_spans = outline.study, isinstance(outline.codebook.tasks[task], SpansTask)
    return is_spans and task in study.final and bool(study.unlabelled or study.test)
