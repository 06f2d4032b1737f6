"""The stored scores as tables show them: each with its marks, and the notes that go with it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import pandas as pd

from riskfold.analysis.base_rate import base_rate_warning
from riskfold.analysis.bootstrap import Draws, Estimate
from riskfold.analysis.heldout import HeldOut, floors
from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.metrics import METRICS, floor_metric
from riskfold.core.timelines import IS_ORDERED, cases
from riskfold.data.splits.unscored import is_chosen
from riskfold.report import wording
from riskfold.report.conditions import curve_points
from riskfold.report.further import Further
from riskfold.report.table import Cell, Mark, MarkedScore, Role, Row, SystemName, Table, legend, mark_if
from riskfold.report.wording import about_task, counted, listing
from riskfold.study.lineup import FINAL, NOT_RUN

ABSENT_LABEL = "If a bootstrap sample had no post with some label, that label kept its full-sample score."
NO_WIDTH = "An interval of zero width means that all bootstrap samples agreed, not that the value is certain."


def title(metric: str) -> str:
    """Return a metric's name in tables and figures."""
    return METRICS[metric].title


class Scoreboard:
    """A study's scores, with all else that a table or figure is built from. `notes` go under each."""

    def __init__(
        self, heldout: HeldOut, metrics: pd.DataFrame, notes: Sequence[str], further: Further | None = None
    ) -> None:
        self.heldout, self.notes, self._further = heldout, notes, further
        self.study, self.codebook, self.lineup = heldout.study, heldout.codebook, heldout.lineup
        self.marks, self._curve_points = cache(self._marks), cache(partial(curve_points, self))
        # What captions call the held-out scores, before and after a noun.
        self.held_out = "validation-set" if self.study.validation else "cross-validated"
        self.on_held_out = "on the validation set" if self.study.validation else "in cross-validation"
        self.has_users = wording.has_users(heldout.posts["user"])
        # What is resampled: "users" or "posts".
        self.unit = wording.unit_of(heldout.posts["user"])
        self._base_rate_warning = cache(partial(base_rate_warning, heldout))
        self.scores: dict[tuple[str, str], dict[str, Estimate]] = {}
        for row in metrics.itertuples():
            estimate = Estimate(row.value, row.low, row.high, row.n)
            self.scores.setdefault((row.system, row.task), {})[row.metric] = estimate

    @property
    def further(self) -> Further:
        """Return the study's new posts, test sets and job records."""
        assert self._further, "only a table that is defined with needs_further=True can read this"
        return self._further

    @property
    def training_unit(self) -> str:
        """Return what a system learns from a share of: "users" or "posts"."""
        return wording.unit_of(self.learnt_from["user"])

    @property
    def learnt_from(self) -> pd.DataFrame:
        """Return the posts that some fold learns from."""
        training = self.further.training_part
        return self.heldout.posts if training is None else training

    @property
    def has_rounds(self) -> bool:
        return bool(self._further and self._further.rounds)

    @property
    def has_order(self) -> bool:
        return IS_ORDERED in self.heldout.posts

    def unannotated(self, task: str) -> int:
        """Return how many held-out posts lack this task's label, without those that a model chose."""
        return int((~is_chosen(cases(self.heldout.posts, self.codebook.tasks[task]))).sum()) - self.labelled(
            task
        )

    def metric(self, task: str) -> str:
        """Return the name of the task's main metric."""
        return self.codebook.tasks[task].metric

    def metric_title(self, task: str) -> str:
        return title(self.metric(task))

    def labels(self, task: str) -> list[str]:
        return list(self.labelled_task(task).labels)

    def labelled_task(self, task: str) -> ChoiceTask | ChecklistTask:
        asked = self.codebook.tasks[task]
        assert isinstance(asked, ChoiceTask | ChecklistTask)
        return asked

    def with_probabilities(self, task: str) -> list[str]:
        """Return the systems and ensembles that give probabilities for this task."""
        return [name for name in self.heldout.answering(task) if self.lineup.has_probabilities(name, task)]

    def worded(self, sentence: str) -> str:
        """Reword a rule's, a combiner's or a warning's sentence for this study's split and users."""
        if self.study.validation:
            sentence = wording.reworded(sentence, wording.WITH_A_VALIDATION_PART)
        return sentence if self.has_users else wording.reworded(sentence, wording.WITHOUT_USERS)

    def in_unit(self, text: str, *tasks: str) -> str:
        """Reword a text that counts posts, if all these tasks are of users."""
        return wording.of_users(text, self._own_words) if self.codebook.are_of_users(tasks) else text

    def table_in_unit(self, table: Table, *tasks: str) -> Table:
        """Reword a table of these tasks, if any is of users."""
        if not self.codebook.has_user_task(tasks):
            return table
        counted = "users" if self.codebook.are_of_users(tasks) else "posts or users"
        caption, title, *notes = (
            self.in_unit(text, *tasks) for text in (table.caption, table.title, *table.notes)
        )
        header = [counted if name == "posts" else self.in_unit(name, *tasks) for name in table.header]
        return replace(table, caption=caption, title=title, header=header, notes=notes)

    @cached_property
    def _own_words(self) -> list[str]:
        """The names that the study's author chose, and the notes on its data."""
        labels = (label for task in self.codebook.tasks.values() for label in getattr(task, "labels", ()))
        tests = self._further.tests.values() if self._further else ()
        of_tests = (text for test in tests for text in (test.name, *test.leaks, *test.remarks))
        return [
            *self.lineup.all_tasks_of,
            *self.study.mixes,
            *self.codebook.tasks,
            *labels,
            *self.notes,
            *of_tests,
        ]

    @property
    def slices_note(self) -> str:
        """Return the note on the slices that replace folds in a validation part."""
        count = self.heldout.posts["fold"].nunique()
        return (
            f"The validation {self.unit} were split into {count} slices. Each slice's thresholds "
            "and weights were tuned on the other slices, without retraining the models."
        )

    def labelled(self, task: str) -> int:
        """Return how many posts are annotated for this task."""
        return int(self.heldout.posts[task].notna().sum())

    def main(self, name: str, task: str) -> Estimate:
        """Return a system's score by the task's main metric."""
        return self.scores[name, task][self.metric(task)]

    def listed(self, task: str) -> list[str]:
        """Return the systems that a table lists: those that answered, and those that are switched off."""
        names = (name for name, tasks in self.lineup.all_tasks_of.items() if task in tasks)
        return [name for name in names if (name, task) in self.scores or name not in self.lineup.tasks_of]

    def best(self, task: str) -> str:
        """Return the held-out system with the highest main score. A tie goes to the first."""
        return self._best_among(task, self.competing(task))

    def best_first(self, task: str) -> list[str]:
        """Return the systems by their main score, with those that are not held out last."""
        return sorted(self.competing(task), key=partial(self._merit, task), reverse=True)

    def _best_among(self, task: str, names: Sequence[str]) -> str:
        return max(names, key=partial(self._merit, task))

    def _merit(self, task: str, name: str) -> tuple[bool, float]:
        value = self.main(name, task).value
        return self._is_held_out(name), -math.inf if math.isnan(value) else value

    def roles(self, name: str, task: str) -> tuple[Role, ...]:
        """Return whether a system is the best of several, ties included, and whether it is final."""
        answering, roles = self.competing(task), []
        competes = name in answering and len(answering) > 1 and self._is_held_out(name)
        if competes and self.main(name, task).value == self.main(self.best(task), task).value:
            roles.append(Role.BEST)
        if name == self.study.final.get(task):
            roles.append(Role.FINAL)
        return tuple(roles)

    def tied_with_best(self, task: str) -> list[str]:
        others = (name for name in self.heldout.answering(task) if name != self.best(task))
        return [name for name in others if Role.BEST in self.roles(name, task)]

    def named(self, name: str, task: str, text: str = "") -> SystemName:
        """Return the cell that names a system's row: by `text`, or else by its name."""
        cell = SystemName(text or name)
        cell.roles = self.roles(name, task)
        return cell

    def ranked(self, name: str, task: str, metric: str) -> Cell:
        """Return a stored score, which shows its system's roles if it is the task's main score."""
        cell = self.cell(name, task, metric)
        if isinstance(cell, MarkedScore) and metric == self.metric(task):
            roles = self.roles(name, task)
            return replace(cell, roles=roles, is_highest=Role.BEST in roles)
        return cell

    def competing(self, task: str) -> list[str]:
        """Return the systems that answered, without the points of a learning curve unless no other has."""
        answering = self.heldout.answering(task)
        return [name for name in answering if name not in self._curve_points(task)] or answering

    def shown(self, task: str) -> list[str]:
        """Return the listed systems that compete, or that would if they were not switched off."""
        left_out = set(self.heldout.answering(task)).difference(self.competing(task))
        return [name for name in self.listed(task) if name not in left_out]

    def lead(self, task: str) -> str:
        """Return the system that tables of one system show: the final one, or else the best."""
        final = self.study.final.get(task, "")
        return final if (final, task) in self.scores else self.best(task)

    def lead_among(self, task: str, names: Sequence[str]) -> str:
        """Return the system that `lead` names if it is among these, or else the best of them."""
        competing = [name for name in names if name in self.competing(task)]
        return self.lead(task) if self.lead(task) in names else self._best_among(task, competing or names)

    def _is_held_out(self, name: str) -> bool:
        return not (self._chose_members_here(name) or self._chose_epoch_here(name))

    def _chose_members_here(self, name: str) -> bool:
        return name in self.study.ensembles and not self.study.ensembles[name].is_held_out

    def _chose_epoch_here(self, name: str) -> bool:
        systems = (self.lineup.systems[member] for member in self.lineup.members(name))
        return bool(self.study.validation) and any(system.traits.chooses_epoch for system in systems)

    def _marks(self, name: str, task: str) -> str:
        if name == FINAL:
            return self.marks(self.study.final[task], task)
        if name not in self.heldout.answering(task):
            seeds = [
                seed for group in self.lineup.seed_groups if name in seed_rows(group[0]) for seed in group
            ]
            return mark_if(any(seed in self.study.tables.tuned for seed in seeds), Mark.BEST_OF_SEVERAL)
        rivals = set(self.competing(task)) - floors(self.lineup)
        is_best = name == self.best(task) or Role.BEST in self.roles(name, task)
        picked = len(rivals) > 1 and (is_best or name == self.lead(task))
        if self.lineup.is_selection(name) and name == self.study.final.get(task):
            # Its choice was made without the labels that it is scored on.
            picked = False
        parts = {name, *self.lineup.candidates(name), *self.lineup.members(name)}
        tuned = not parts.isdisjoint(self.study.tables.tuned)
        return (
            mark_if(not self._is_held_out(name), Mark.NOT_HELD_OUT)
            + mark_if(picked or tuned, Mark.BEST_OF_SEVERAL)
            + mark_if(self.main(name, task).n < self.labelled(task), Mark.FEWER_POSTS)
        )

    def cell(self, name: str, task: str, metric: str = "") -> Cell:
        """Return the cell of a stored score, by default the task's main one."""
        if (name, task) not in self.scores:
            return NOT_RUN
        if not (estimate := self.scores[name, task].get(metric or self.metric(task))):
            return None
        parts = self.codebook.composites[metric] if task == OVERALL else [task]
        return MarkedScore.of(
            estimate, *(self.marks(name, part) for part in parts if (name, part) in self.scores)
        )

    def marked(self, draws: Draws | Estimate, task: str, name: str) -> MarkedScore:
        """Return the cell of a score that is not stored, with this system's marks."""
        return MarkedScore.of(draws, self.marks(name, task))

    def row(self, name: str, task: str, *scores: Draws) -> Row:
        """Return a system's name, followed by these scores with its marks."""
        return [self.named(name, task), *(self.marked(score, task, name) for score in scores)]

    def table(
        self, caption: str, header: list[str], rows: list[Row], notes: Iterable[str], resampled: str = ""
    ) -> Table:
        """Build a table with the study's notes, and with those that its scores call for."""
        notes = list(map(self.worded, notes))
        if self.study.validation and any(re.search(r"\bslices?\b", note) for note in notes):
            notes.append(self.slices_note)
        table = Table(caption, header, rows, list(dict.fromkeys([*self.notes, *notes])), self.study.tables)
        if intervals := [score for score in table.scores if score.has_interval]:
            table.notes.append(
                f"Brackets give 95% confidence intervals, from {self.study.intervals.resamples:,} bootstrap "
                f"samples of {resampled or f'the {self.heldout.bootstrap.users:,} {self.unit}'}. They do not "
                "include the variation from training or tuning again."
            )
            if any(score.low == score.high for score in intervals):
                table.notes.append(NO_WIDTH)
        table.notes.extend(legend("".join(score.marks for score in table.scores)))
        return table

    def task_notes(self, task: str, names: Sequence[str]) -> list[str]:
        """Return the notes and warnings that go with these systems' scores."""
        notes = []
        asked = self.codebook.tasks[task]
        rule = self.lineup.study_rule(task)
        needs_saying = rule.learns or task in self.study.decisions.tasks
        if needs_saying and not all(self.lineup.keeps_answers(name, task) for name in names):
            notes.append(about_task(task, rule.describe()))
        hard = [name for name in names if self.lineup.keeps_answers(name, task)]
        if hard and rule.needs_probabilities:
            notes.append(
                f"The rule {rule.name} needs probabilities, so it was not applied to {listing(hard)}."
            )
        for name in names:
            notes += [*self._ensemble_notes(name, task), *self.heldout.rule_warnings(name, task)]
        for name in names if rule.explains else ():
            source = self.lineup.level_source(name, task)
            if source is None:
                notes.append(f"{name} predicted {task} without using any prediction of {rule.explains}.")
            elif source[0] == name:
                notes.append(
                    f"Unless noted, each system used its own prediction of {rule.explains} to predict {task}."
                )
            else:
                notes.append(
                    f"To predict {task}, {name} used the {rule.explains} that {source[0]} predicted."
                )
        match asked:
            case ChoiceTask() if votes := list(filter(self.lineup.is_vote, names)):
                order = ", ".join(asked.labels)
                winner = "the last" if asked.ordered else "the first"
                if rule.learns:
                    winner = f"a label that the rule favours, or else {winner}"
                notes.append(f"In {listing(votes)}, a tied vote went to {winner} in this order: {order}.")
            case SpansTask() if names:
                floor = max(
                    (self.scores[name, task][floor_metric(asked)] for name in names),
                    key=lambda score: score.n,
                )
                notes.append(
                    f"For {task}, a baseline that extracts nothing scores "
                    f"{floor.value:.{self.study.tables.digits}f}."
                )
            case ChecklistTask():
                decided = [name for name in names if self.lineup.gives_yes_or_no(name, task)]
                if decided and not rule.needs_probabilities:
                    notes.append(
                        f"No threshold was tuned for systems that give only yes or no: {', '.join(decided)}."
                    )
                notes.append(ABSENT_LABEL)
        for name in names:
            if self._chose_epoch_here(name):
                notes.append(f"{name} is not held out, because its epoch was selected on the validation set.")
            if self._chose_members_here(name):
                notes.append(
                    f"{name} is not held out, because the scored posts were used to select its members."
                )
        if unlabelled := self.unannotated(task):
            notes.append(f"The scores exclude {counted(unlabelled, 'post')} with no label for {task}.")
        notes += self.unanswered_notes(task, names)
        members = {member for name in names for member in self.lineup.members(name)}
        for member in filter(members.__contains__, self.heldout.answering(task)):
            if warning := self._base_rate_warning(member, task):
                notes.append(warning)
        return [self.in_unit(self.worded(note), task) for note in notes]

    def unanswered_notes(self, task: str, names: Sequence[str]) -> list[str]:
        total = self.labelled(task)
        short = [f"{name} on {n:,}" for name in names if (n := self.main(name, task).n) < total]
        if not short:
            return []
        note = (
            f"Unanswered posts are excluded. Of the {total:,} posts for {task}, we scored {listing(short)}."
        )
        return [self.in_unit(note, task)]

    def _ensemble_notes(self, name: str, task: str) -> list[str]:
        members_saw_folds = self.lineup.has_fold_models(name) and not self.study.validation
        combiner = self.lineup.combiner(name, task)
        return combiner.notes(name, members_saw_folds=members_saw_folds) if combiner else []
