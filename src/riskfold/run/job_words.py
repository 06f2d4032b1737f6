"""Each job in plain words, for the terminal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from riskfold.core.predictions import REFERENCE, TEST, TRANSFER, Split
from riskfold.plan.plan import Plan

POSTS = {
    "heldout": "the held-out posts",
    "unlabelled": "the unlabelled posts",
    TEST: "the test set",
    TRANSFER: "the transfer posts",
    REFERENCE: "the reference posts",
}


class JobWords(NamedTuple):
    """A job's verb in two forms, and its object."""

    doing: str
    did: str
    what: str

    @property
    def running(self) -> str:
        return f"{self.doing} {self.what}"

    @property
    def finished(self) -> str:
        return f"{self.did} {self.what}"


TRAIN, PREDICT, WRITE = ("training", "Trained"), ("predicting", "Predicted"), ("writing", "Wrote")
# The jobs that take no argument.
OF_THE_STUDY = {
    "metrics": JobWords("computing", "Computed", "the scores and their confidence intervals"),
    "tables": JobWords(*WRITE, "the tables"),
    "partial": JobWords(*WRITE, "the tables of the finished systems"),
    "report": JobWords(*WRITE, "the report"),
    "errors": JobWords(*WRITE, "the page of errors"),
    "submission": JobWords(*WRITE, "the submission file"),
    "predictor": JobWords("saving", "Saved", "the final system for `riskfold predict`"),
    "faithfulness": JobWords(*WRITE, "the table of faithfulness"),
    "corpus-summary": JobWords("estimating", "Estimated", "each label's prevalence in the corpus"),
}


def job_words(plan: Plan, arguments: Sequence[str], corpus_files: Mapping[str, str]) -> JobWords:
    """Describe `riskfold job ARGUMENTS`. `corpus_files` gives each file's path by its key."""
    match arguments:
        case ["fold", fold]:
            return JobWords("preparing", "Prepared", _fold(plan, fold))
        case ["quantise", backbone]:
            return JobWords("quantising", "Quantised", f"the backbone {backbone}")
        case ["read", batch]:
            backbone = plan.batches_by_digest[batch][0].backbone
            return JobWords("encoding", "Encoded", f"a batch of posts with {backbone}")
        case ["train", system, fold]:
            return JobWords(*TRAIN, f"{system}, {_fold(plan, fold)}")
        case ["score", system, fold, split]:
            return JobWords(*PREDICT, f"{posts_of(split)} with {system}, {_fold(plan, fold)}")
        case ["answer", system, split]:
            return JobWords(*PREDICT, f"{posts_of(split)} with {system}")
        case ["smoke" | "smoke-system", name]:
            return JobWords("running", "Passed", f"the smoke test of {name}")
        case ["pool", name, split]:
            return JobWords("collecting", "Collected", f"the predictions of {name} for {posts_of(split)}")
        case ["rescore", task, system, fold]:
            return JobWords(*PREDICT, f"posts with words removed for {task}, with {system}, fold {fold}")
        case ["corpus-read", file]:
            return JobWords("reading", "Read", corpus_files[file])
        case ["corpus-score", system, shard]:
            return JobWords(*PREDICT, f"{_shard(shard, corpus_files)} with {system}")
        case ["corpus-answer", shard]:
            return JobWords(*WRITE, f"the labels for {_shard(shard, corpus_files)}")
        case [name] if name in OF_THE_STUDY:
            return OF_THE_STUDY[name]
    return JobWords("running", "Ran", f"the job {' '.join(arguments)}")


def _fold(plan: Plan, fold: str) -> str:
    return f"fold {fold}" if int(fold) in plan.folds else f"fold {fold} (the refit on all labelled posts)"


def posts_of(split: Split) -> str:
    return POSTS.get(split) or f"the test set {split.removeprefix(f'{TEST}-')}"


def _shard(name: str, corpus_files: Mapping[str, str]) -> str:
    file, number, _, count = name.rsplit("-", 3)
    return f"shard {int(number)} of {int(count)} of {corpus_files[file]}"
