"""A study's data, as the digests by which its jobs know it."""

from collections.abc import Iterable

from pydantic import Field

from riskfold.core.evidence import spans_column
from riskfold.core.predictions import REFERENCE, TRANSFER, Split
from riskfold.core.schema import Settings

# Stands in for a split: all posts that some fold learns from.
TRAINING = "training"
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
    # Only of a validation part, on which an epoch may be chosen: as `training`, for the held-out posts.
    validation: dict[str, str] = {}

    def gold_spans(self, tasks: Iterable[str]) -> dict[str, str]:
        """Return the digests of the evidence's places, for a system that learns from `gold_spans`.

        Empty for tasks that are not scored by characters: there the places follow from the phrases.
        """
        return {name: self.training[name] for name in map(spans_column, tasks) if name in self.training}


class ModelIdentity(Settings):
    """A backbone that is a local folder: the checksum of its files, and what digests call it."""

    # What results call its files. Those of an earlier release call them by a sampled checksum.
    content: str
    name: str
    # Of every byte. An earlier release's plan has none.
    checksum: str | None = None


class TestDigests(Settings):
    """The digests of a test set, and what its tables must say."""

    posts: str
    texts: str
    remarks: list[str] = []
    # What it shares with the posts that were learnt from.
    leaks: list[str] = []


class StateBatch(Settings):
    """Some posts and statements that a frozen backbone reads in one job."""

    backbone: str
    # The digests of the backbone's settings for reading, and of the texts that the batch was made for.
    reader: str
    texts: str
    statements: list[str]
    # The stored table of those of its texts that the study still has.
    table: str
    # By system: the splits for which it needs any of these states.
    needed_for: dict[str, list[Split]]


class Round(Settings):
    """The posts that one model drew for annotation, and that the study now has."""

    labelled_before: int
    added: int
    # Those of them that no random part holds.
    chosen: int


class Rounds(Settings):
    """A study's rounds of annotation."""

    rounds: list[Round]
    # The stored table of what the final system answered to the held-out posts before each round.
    answers: str

    @staticmethod
    def column(task: str, earlier_rounds: int) -> str:
        return f"{task} after {earlier_rounds}"


class DataDigests(Settings):
    """The digests of all posts that a study reads, and what its tables must say of them."""

    # The posts that are held out: all labelled ones, or the validation part.
    labelled: str
    # The training part, if there is a validation part. Then there is one fold.
    training: str | None = None
    folds: list[FoldDigests]
    # With `refit`: one more fold, numbered after the others, which holds out nothing.
    refit: FoldDigests | None = None
    # Which of the posts that are learnt from share a user.
    users: str | None = None
    # Whether TF-IDF uses `systems/words/tokens.py`. Plans without it keep the tokens that made their results.
    script_tokens: bool = Field(False, exclude_if=lambda is_set: not is_set)
    unlabelled: str | None = None
    transfer: str | None = None
    # Sorted texts without labels. Digests of plans that have none are those of format 1.
    reference: str | None = Field(None, exclude_if=lambda digest: digest is None)
    # The same posts in any order, without labels or folds.
    labelled_texts: str | None = None
    unlabelled_texts: str | None = None
    transfer_texts: str | None = None
    # By split, where a task is of users: which posts each user has, in their order.
    timelines: dict[Split, str] = Field({}, exclude_if=lambda timelines: not timelines)
    # Whether a column gave that order for the held-out posts.
    has_order: bool = Field(False, exclude_if=lambda has_order: not has_order)
    # By split.
    tests: dict[Split, TestDigests] = {}
    # Per system with answer files, and per split: its stored answers.
    answers: dict[str, dict[str, str]] = {}
    # The annotators' answers, and what their table must say.
    ratings: str | None = None
    rating_remarks: list[str] = []
    rounds: Rounds | None = Field(None, exclude_if=lambda rounds: rounds is None)
    # By backbone.
    models: dict[str, ModelIdentity] = {}
    # What every table must say of the data, such as dropped rows.
    remarks: list[str] = []
    # The audit's, for the report.
    findings: list[str] = []

    @property
    def all_folds(self) -> list[FoldDigests]:
        """By the number of each fold that can learn."""
        return [*self.folds, self.refit] if self.refit else self.folds

    def stored(self, split: Split) -> str | None:
        if split in self.tests:
            return self.tests[split].posts
        of_others = {"unlabelled": self.unlabelled, TRANSFER: self.transfer, REFERENCE: self.reference}
        of_others[TRAINING] = self.training or self.labelled
        return self.labelled if split == "heldout" else of_others.get(split)

    def texts(self, split: Split) -> str | None:
        if split in self.tests:
            return self.tests[split].texts
        of_new_posts = {
            "unlabelled": self.unlabelled_texts,
            TRANSFER: self.transfer_texts,
            REFERENCE: self.reference,
        }
        return self.labelled_texts if split == "heldout" else of_new_posts.get(split)
