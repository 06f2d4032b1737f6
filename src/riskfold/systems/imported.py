"""Answers that were made elsewhere, read from files."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from riskfold.core.digests import DataDigests
from riskfold.core.errors import unknown
from riskfold.core.predictions import Output, Split, hard_output
from riskfold.core.sources import AnswerFiles
from riskfold.systems.base import Entry, System, Traits
from riskfold.systems.workspace import Posts, Scorer, Workspace


class ImportedEntry(Entry, AnswerFiles):
    """The keys of an imported system."""

    # The files count by the answers that were read from them, not by their names or columns.
    neutral_keys = ("mix", *AnswerFiles.model_fields)

    kind: Literal["imported"] = "imported"
    """Reads predictions made by another program. Give `file` or `download`."""


class Imported(System):
    """Another program's answers, scored like those of any system."""

    entry: ImportedEntry
    traits = Traits(
        per_fold=False, hard_answers=True, decided=True, may_abstain=True, answers_new_posts=False
    )

    @property
    def answer_files(self) -> AnswerFiles:
        return self.entry

    def scoring_identity(self, data: DataDigests, fold: int, split: Split) -> dict[str, Any]:
        return super().scoring_identity(data, fold, split) | {
            "answers": data.answers.get(self.name, {}).get(split)
        }

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        key = f"systems.{self.name}"
        yield from unknown(
            f"{key}.columns", self.entry.columns, ["row_id", "post", *self.tasks], "column role"
        )
        yield from unknown(f"{key}.own_labels", self.entry.own_labels, self.tasks, "task in its mix")

    def summary(self, script_tokens: bool) -> str:
        return "a set of predictions that were made outside this study and imported"

    def open(self, work: Workspace) -> Scorer:
        return _ImportedScorer(self.codebook, work)


class _ImportedScorer(Scorer):
    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        given, asked = self.work.given_answers()[task].dropna().to_dict(), self.codebook.tasks[task]
        return {row_id: hard_output(given.get(row_id), asked, post) for row_id, post in posts.items()}
