"""The paper's tables, from `metrics.parquet`."""

from collections.abc import Iterable, Iterator

import pandas as pd

from riskfold.analysis.scores import OVERALL
from riskfold.core.codebook import ChecklistTask, Codebook, SpansTask
from riskfold.core.lineup import FINAL, Lineup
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
    def __init__(self, metrics: pd.DataFrame, study: Study, codebook: Codebook, notes: list[str]) -> None:
        self._study, self._codebook, self._notes = study, codebook, notes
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

    def _place(self, name: str) -> tuple[str, str]:
        """The row and column of a system or ensemble."""
        if system := self._lineup.systems.get(name):
            return system.row, system.mix
        mixes = {self._lineup.systems[member].mix for member in self._lineup.members(name)}
        return f"{name} (ensemble)", mixes.pop() if len(mixes) == 1 else SEVERAL_MIXES

    def _task_notes(self, task: str) -> list[str]:
        match self._codebook.tasks[task]:
            case SpansTask():
                floor = self._scores[self._answering(task)[0], task]["phrase_f1_floor"].value
                return [f"Predicting no {task} at all scores {floor:.{self._study.tables.digits}f}."]
            case ChecklistTask():
                return [RULE_NOTES[self._study.decisions.rule]]
        return []

    def _backbone_by_mix(self, task: str) -> Table:
        metric = self._codebook.tasks[task].metric
        cells = {self._place(name): self._scores[name, task] for name in self._answering(task)}
        row_names, mixes = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        columns: list[tuple[str, str, str]] = [(mix, mix, metric) for mix in mixes]
        notes = self._task_notes(task)
        if isinstance(self._codebook.tasks[task], SpansTask):
            columns += [(f"{mix} (words)", mix, "words_per_phrase") for mix in mixes]
            notes.append("Words: the mean length of a predicted phrase. The score favours short ones.")
        rows: list[list[Cell]] = [
            [
                row,
                *(cells[row, mix][shown].value if (row, mix) in cells else None for _, mix, shown in columns),
            ]
            for row in row_names
        ]
        posts = min(scores[metric].n for scores in cells.values())
        caption = f"{task}: out-of-fold {title(metric)} on {posts} posts, by backbone and task mix."
        return self._table(caption, ["backbone", *(name for name, _, _ in columns)], rows, notes)

    def _details(self, task: str) -> Table:
        scores = {name: self._scores[name, task] for name in self._answering(task)}
        metrics = list(next(iter(scores.values())))
        main = self._codebook.tasks[task].metric
        rows: list[list[Cell]] = [
            [name, own[main].n, *(own[metric].value for metric in metrics)] for name, own in scores.items()
        ]
        header = ["system", "posts", *map(title, metrics)]
        return self._table(f"{task}: every out-of-fold score.", header, rows, self._task_notes(task))

    def _final(self) -> Table:
        rows: list[list[Cell]] = []
        notes = [
            "If these systems were chosen by their scores on these same folds, the figures are optimistic."
        ]
        for name, task in self._codebook.tasks.items():
            if system := self._study.final.get(name):
                score = self._scores[FINAL, name][task.metric]
                rows.append([name, system, title(task.metric), score.n, score.value])
                notes += self._task_notes(name)
                if isinstance(task, SpansTask):
                    notes.append(
                        f"The {name} row scores single folds: their consensus has no out-of-fold score."
                    )
        for name, score in self._scores.get((FINAL, OVERALL), {}).items():
            rows.append([name, None, "weighted mean", score.n, score.value])
        header = ["task", "system", "metric", "posts", "score"]
        return self._table("The final system: out-of-fold scores.", header, rows, list(dict.fromkeys(notes)))
