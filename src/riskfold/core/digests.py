"""A study's data, as the digests by which its jobs know it."""

from collections.abc import Iterable

from pydantic import AliasChoices, Field

from riskfold.core.evidence import spans_column
from riskfold.core.predictions import Split
from riskfold.core.schema import Settings

# The key of an answer file's own answers and labels, beside the splits.
OWN_FILE = "own file"


class FoldDigests(Settings):
    """The digests of one fold's posts."""

    # Which posts it holds out.
    rows: str
    # Per task: the training posts with their labels. Under `spans_column`: with their evidence's places.
    training: dict[str, str]
    # The held-out posts without their labels.
    heldout: str

    def gold_spans(self, tasks: Iterable[str]) -> dict[str, str]:
        """What a system that learns from `gold_spans` adds to its digest, beside the tasks' `training`.

        Empty for tasks that are not scored by characters: there the places follow from the phrases.
        """
        return {name: self.training[name] for name in map(spans_column, tasks) if name in self.training}


class ModelIdentity(Settings):
    """A backbone that is a local folder: the checksum of its files, and what digests call it."""

    content: str
    name: str


class DataDigests(Settings):
    """The digests of all posts that a study reads, and what its tables must say of them."""

    labelled: str
    folds: list[FoldDigests]
    unlabelled: str | None = None
    # The same posts in any order, without labels or folds.
    labelled_texts: str | None = None
    unlabelled_texts: str | None = None
    test: str | None = None
    test_texts: str | None = None
    # Per system with answer files, and per split: its stored answers. Plans of 0.1 use the second name.
    answers: dict[str, dict[str, str]] = Field({}, validation_alias=AliasChoices("answers", "imported"))
    # By backbone.
    models: dict[str, ModelIdentity] = {}
    # What every table must say of the data, such as dropped rows.
    remarks: list[str] = []
    test_remarks: list[str] = []
    # What the test file shares with the labelled one.
    test_leaks: list[str] = []
    # The audit's, for the report.
    findings: list[str] = []

    def stored(self, split: Split) -> str | None:
        return {"heldout": self.labelled, "unlabelled": self.unlabelled, "test": self.test}[split]

    def texts(self, split: Split) -> str | None:
        texts = {"heldout": self.labelled_texts, "unlabelled": self.unlabelled_texts, "test": self.test_texts}
        return texts[split]
