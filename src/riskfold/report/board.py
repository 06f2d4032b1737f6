"""The stored scores as tables show them: each with its marks, and the notes that go with it."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import pandas as pd

from riskfold.analysis.bootstrap import Draws, Estimate
from riskfold.analysis.heldout import HeldOut
from riskfold.analysis.scores import OVERALL, seed_rows
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.report.table import Cell, Figure, Mark, Table, legend
from riskfold.study.lineup import FINAL, NOT_RUN

TITLES = {
    "weighted_f1": "weighted F1",
    "macro_f1": "macro F1",
    "phrase_f1": "Phrase F1",
    "phrase_f1_floor": "floor",
    "phrase_f1_with_evidence": "on posts with evidence",
    "weighted_precision": "precision",
    "weighted_recall": "recall",
    "qwk": "QWK",
    "spearman": "Spearman",
    "mae": "MAE",
    "mse": "MSE",
    "mean_auroc": "mean AUROC",
}
ABSENT_LABEL = "A label with no positive post in a resample keeps its score on the whole data."
NO_WIDTH = "An interval of no width means that no resample differed, not that the value is certain."


def title(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " "))


class Board:
    def __init__(self, heldout: HeldOut, metrics: pd.DataFrame, notes: Sequence[str]) -> None:
        self.heldout, self.notes = heldout, notes
        self.study, self.codebook, self.lineup = heldout.study, heldout.codebook, heldout.lineup
        self.marks = cache(self._marks)
        self.scores: dict[tuple[str, str], dict[str, Estimate]] = {}
        for row in metrics.itertuples():
            estimate = Estimate(row.value, row.low, row.high, row.n)
            self.scores.setdefault((row.system, row.task), {})[row.metric] = estimate

    def labelled(self, task: str) -> int:
        return int(self.heldout.posts[task].notna().sum())

    def main(self, name: str, task: str) -> Estimate:
        return self.scores[name, task][self.codebook.tasks[task].metric]

    def listed(self, task: str) -> list[str]:
        """Those that answered, and those that are switched off."""
        names = (name for name, tasks in self.lineup.all_tasks_of.items() if task in tasks)
        return [name for name in names if (name, task) in self.scores or name not in self.lineup.tasks_of]

    def best(self, task: str) -> str:
        """The highest main score, of those that are held out. Of equals, the first."""

        def rank(name: str) -> tuple[bool, float]:
            value = self.main(name, task).value
            return self._is_held_out(name), -math.inf if math.isnan(value) else value

        return max(self.heldout.answering(task), key=rank)

    def lead(self, task: str) -> str:
        """The system that tables of one system show: the final one, or else the best."""
        final = self.study.final.get(task, "")
        return final if (final, task) in self.scores else self.best(task)

    def _is_held_out(self, name: str) -> bool:
        return name not in self.study.ensembles or self.study.ensembles[name].is_held_out

    def _marks(self, name: str, task: str) -> str:
        if name == FINAL:
            return self.marks(self.study.final[task], task)
        if name not in (answering := self.heldout.answering(task)):
            seeds = [own for group in self.lineup.seed_groups if name in seed_rows(group[0]) for own in group]
            return Mark.BEST_OF_SEVERAL * any(own in self.study.tables.tuned for own in seeds)
        rivals = set(answering) - {
            floor for floor, system in self.lineup.systems.items() if system.traits.is_floor
        }
        picked = len(rivals) > 1 and name in (self.lead(task), self.best(task))
        tuned = not {name, *self.lineup.members(name)}.isdisjoint(self.study.tables.tuned)
        return (
            Mark.NOT_HELD_OUT * (not self._is_held_out(name))
            + Mark.BEST_OF_SEVERAL * (picked or tuned)
            + Mark.FEWER_POSTS * (self.main(name, task).n < self.labelled(task))
        )

    def cell(self, name: str, task: str, metric: str) -> Cell:
        """A stored score."""
        if (name, task) not in self.scores:
            return NOT_RUN
        if not (estimate := self.scores[name, task].get(metric)):
            return None
        parts = self.codebook.composites[metric] if task == OVERALL else [task]
        return Figure.of(estimate, *(self.marks(name, own) for own in parts if (name, own) in self.scores))

    def figure(self, draws: Draws, task: str, name: str) -> Figure:
        """A further score of this system."""
        return Figure.of(draws.estimate(), self.marks(name, task))

    def table(
        self, caption: str, header: list[str], rows: list[list[Cell]], notes: Iterable[str], users: str = ""
    ) -> Table:
        """With the study's notes, and those that its figures call for."""
        table = Table(caption, header, rows, list(dict.fromkeys([*self.notes, *notes])), self.study.tables)
        if intervals := [figure for figure in table.figures if figure.has_interval]:
            table.notes.append(
                f"Brackets: 95% intervals from {self.study.intervals.resamples} resamples of "
                f"{users or f'the {self.heldout.bootstrap.users} users'}. They hold for these "
                "trained models and fitted rules, and leave out how training again would vary."
            )
            table.notes.extend([NO_WIDTH] * any(figure.low == figure.high for figure in intervals))
        table.notes.extend(legend("".join(figure.marks for figure in table.figures)))
        return table

    def task_notes(self, task: str, names: Sequence[str]) -> list[str]:
        """What a reader must know of these systems' scores."""
        notes, posts = [], self.labelled(task)
        asked = self.codebook.tasks[task]
        has_choice_of_rule = isinstance(asked, ChecklistTask) or task in self.study.decisions.tasks
        if has_choice_of_rule and not all(self.lineup.is_decided(name, task) for name in names):
            notes.append(self.study.decisions.rule_for(task, asked).describe())
        match asked:
            case ChoiceTask() if votes := list(filter(self.lineup.is_vote, names)):
                order = ", ".join(asked.labels)
                notes.append(f"In a vote ({', '.join(votes)}), a tie goes to the earliest of: {order}.")
            case SpansTask() if names:
                floor = max(
                    (self.scores[name, task]["phrase_f1_floor"] for name in names), key=lambda one: one.n
                )
                notes.append(
                    f"Predicting no {task} at all scores {floor.value:.{self.study.tables.digits}f}."
                )
            case ChecklistTask():
                decided = [name for name in names if self.lineup.is_decided(name, task)]
                if decided:
                    notes.append(
                        f"Scored on their own yes or no, with no further rule: {', '.join(decided)}."
                    )
                notes.append(ABSENT_LABEL)
        for name in names:
            if not self._is_held_out(name):
                notes.append(
                    f"Not held out: {name} chose each label's member on the posts that it is scored on."
                )
        if unlabelled := len(self.heldout.posts) - posts:
            notes.append(f"{unlabelled} post(s) are not annotated for {task}, and are left out.")
        if short := [f"{name} {n}" for name in names if (n := self.main(name, task).n) < posts]:
            notes.append(f"Posts with no answer are left out. Answered, of {posts}: {', '.join(short)}.")
        return notes
