"""The paper's tables, from `metrics.parquet`."""

from collections.abc import Iterable, Iterator

import pandas as pd

from riskfold.analysis.scores import OVERALL, own_file_row
from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask
from riskfold.core.lineup import FINAL, NOT_RUN, Lineup
from riskfold.core.metrics import Score
from riskfold.core.study import Study
from riskfold.report.formats import Cell, Table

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
SEVERAL_MIXES = "several mixes"
RULE_NOTES = {
    "rate_matched": "Nested: each fold's positive rates are those with the best F1 on the other folds.",
    "threshold": "Nested: each fold's thresholds are those with the best F1 on the other folds.",
    "half": "A label is given where its probability is above 0.5.",
}


def title(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " "))


def table_names(tasks: Iterable[str], *, final: bool) -> list[str]:
    return [name for task in tasks for name in (task, f"details/{task}")] + [FINAL] * final


class PaperTables:
    def __init__(
        self, metrics: pd.DataFrame, study: Study, codebook: Codebook, notes: list[str], posts: int
    ) -> None:
        self._study, self._codebook, self._notes, self._posts = study, codebook, notes, posts
        self._lineup = Lineup(study, codebook)
        self._scores: dict[tuple[str, str], dict[str, Score]] = {}
        for row in metrics.itertuples():
            self._scores.setdefault((row.system, row.task), {})[row.metric] = Score(row.value, row.n)

    def all(self) -> Iterator[tuple[str, Table]]:
        """A table that no system in `metrics` can fill is left out."""
        for task in filter(self._answering, self._lineup.tasks):
            yield task, self._backbone_by_mix(task)
            yield f"details/{task}", self._details(task)
        if any(system == FINAL for system, _ in self._scores):
            yield FINAL, self._final()

    def _table(self, caption: str, header: list[str], rows: list[list[Cell]], notes: list[str]) -> Table:
        return Table(caption, header, rows, [*self._notes, *notes], self._study.tables.digits)

    def _answering(self, task: str) -> list[str]:
        return [name for name in self._lineup.tasks_of if (name, task) in self._scores]

    def _listed(self, task: str) -> list[str]:
        """Those that answered, and those that are switched off."""
        names = (name for name, tasks in self._lineup.all_tasks_of.items() if task in tasks)
        return [name for name in names if (name, task) in self._scores or name not in self._lineup.tasks_of]

    def _value(self, name: str, task: str, metric: str) -> Cell:
        if (name, task) not in self._scores:
            return NOT_RUN
        return score.value if (score := self._scores[name, task].get(metric)) else None

    def _answered(self, name: str, task: str) -> int:
        return self._scores[name, task][self._codebook.tasks[task].metric].n

    def _place(self, name: str) -> tuple[str, str]:
        """The row and column of a system or ensemble."""
        systems = self._lineup.all_systems
        if name in systems:
            return systems[name].row, systems[name].entry.mix
        mixes = {systems[member].entry.mix for member in self._lineup.members(name)}
        return f"{name} (ensemble)", mixes.pop() if len(mixes) == 1 else SEVERAL_MIXES

    def _task_notes(self, task: str, names: list[str]) -> list[str]:
        """What a reader must know of these systems' scores."""
        notes = []
        match self._codebook.tasks[task]:
            case ChoiceTask() as asked if votes := list(filter(self._lineup.is_vote, names)):
                order = ", ".join(asked.labels)
                notes.append(f"In a vote ({', '.join(votes)}), a tie goes to the earliest of: {order}.")
            case SpansTask():
                floor = max(
                    (self._scores[name, task]["phrase_f1_floor"] for name in names), key=lambda one: one.n
                )
                notes.append(
                    f"Predicting no {task} at all scores {floor.value:.{self._study.tables.digits}f}."
                )
            case ChecklistTask():
                decided = list(filter(self._lineup.is_decided, names))
                if len(decided) < len(names):
                    notes.append(RULE_NOTES[self._study.decisions.rule])
                if decided:
                    notes.append(
                        f"Scored on their own yes or no, with no further rule: {', '.join(decided)}."
                    )
        for name in names:
            if (ensemble := self._study.ensembles.get(name)) and ensemble.select == "all_folds":
                notes.append(
                    f"Not held out: {name} chose each label's member on the posts that it is scored on."
                )
        counts = {name: self._answered(name, task) for name in names}
        if short := [f"{name} {count}" for name, count in counts.items() if count < self._posts]:
            notes.append(
                f"Posts with no answer are left out. Answered, of {self._posts}: {', '.join(short)}."
            )
        return notes

    def _backbone_by_mix(self, task: str) -> Table:
        metric = self._codebook.tasks[task].metric
        cells = {self._place(name): name for name in self._listed(task)}
        row_names, mixes = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        columns: list[tuple[str, str, str]] = [(mix, mix, metric) for mix in mixes]
        notes = self._task_notes(task, self._answering(task))
        if isinstance(self._codebook.tasks[task], SpansTask):
            columns += [(f"{mix} (words)", mix, "words_per_phrase") for mix in mixes]
            notes.append("Words: the mean length of a predicted phrase. The score favours short ones.")

        def cell(row: str, mix: str, shown: str) -> Cell:
            return self._value(cells[row, mix], task, shown) if (row, mix) in cells else None

        rows = [[row, *(cell(row, mix, shown) for _, mix, shown in columns)] for row in row_names]
        caption = f"{task}: out-of-fold {title(metric)} on {self._posts} posts, by backbone and task mix."
        return self._table(caption, ["backbone", *(name for name, _, _ in columns)], rows, notes)

    def _details(self, task: str) -> Table:
        answering = self._answering(task)
        metrics, notes = list(self._scores[answering[0], task]), self._task_notes(task, answering)
        if own_files := [row for row in map(own_file_row, answering) if (row, task) in self._scores]:
            notes.append("Own file: all posts of the imported file, against the labels in that file.")
        rows: list[list[Cell]] = [
            [
                name,
                self._answered(name, task) if (name, task) in self._scores else None,
                *(self._value(name, task, metric) for metric in metrics),
            ]
            for name in [*self._listed(task), *own_files]
        ]
        header = ["system", "posts", *map(title, metrics)]
        return self._table(f"{task}: every out-of-fold score.", header, rows, notes)

    def _final(self) -> Table:
        rows: list[list[Cell]] = []
        notes = [
            "If these systems were chosen by their scores on these same folds, the figures are optimistic."
        ]
        for name, task in self._codebook.tasks.items():
            if system := self._study.final.get(name):
                score = self._scores[FINAL, name][task.metric]
                rows.append([name, system, title(task.metric), score.n, score.value])
                notes += self._task_notes(name, [system])
                if isinstance(task, SpansTask):
                    notes.append(
                        f"The {name} row scores single folds: their consensus has no out-of-fold score."
                    )
        for name, score in self._scores.get((FINAL, OVERALL), {}).items():
            rows.append([name, None, "weighted mean", score.n, score.value])
        header = ["task", "system", "metric", "posts", "score"]
        return self._table("The final system: out-of-fold scores.", header, rows, list(dict.fromkeys(notes)))
