"""The workspace that a system gets for a job, and the scorer that it gives back."""

import gc
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.predictions import History, Output, Split, prediction_table, user_table
from riskfold.core.timelines import Timelines
from riskfold.llm.checkpoints import Checkpoint
from riskfold.systems.states import StateFile

log = logging.getLogger(__name__)

Model = TypeVar("Model")
# Each post's text, by its row id.
Posts = Mapping[str, str]
# In `Workspace.record`: how many of a job's posts were cut to the system's length limit.
POSTS_CUT = "posts_cut"
# There too: the split, the number of posts and the seconds of a scoring job, without loading or learning.
ANSWERING = "answering"
# There too: the seconds for which a scorer learnt while it was asked for answers.
LEARNING_SECONDS = "learning_seconds"
# There too: by device, the seconds in which earlier jobs read this job's posts.
READING = "reading"
# There too: whether the fast paths were used, and how they compared with stock transformers.
FAST_PATHS = "fast_paths"
# A column of a student's training posts, true for a transfer post. Each file numbers its own users.
FROM_TEACHER = "from teacher"


class LastModel:
    """The model that was loaded last. Folds and systems that use it in turn load it once."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._model: Any = None

    def get(self, key: Hashable, load: Callable[[], Model]) -> Model:
        if key != self._key:
            if self._model is not None:
                # A GPU may not hold two.
                self._key = self._model = None
                gc.collect()
            self._model, self._key = load(), key
        return self._model


@dataclass(frozen=True)
class Workspace:
    """The files, posts and record that the workflow, `smoke` or `predict` gives a system for one fold."""

    # NO_FOLD for a system that has none.
    fold: int
    fold_count: int
    # Where `fit` stores this fold's model and its losses, and where `open` finds the model.
    folder: Path
    loss_log: Path
    # Where replies that were paid for are kept.
    replies: Path
    # The fold's training posts, as `fit` gets them.
    training_posts: Callable[[], pd.DataFrame]
    # From the system's answer files: a row for each post, and a column for each task.
    given_answers: Callable[[], pd.DataFrame]
    # Only in a study with a validation part: its posts and labels, for choosing an epoch.
    validation_posts: Callable[[], pd.DataFrame] | None = None
    # Whether the study's posts need the tokens of `words/tokens.py`.
    script_tokens: bool = False
    # The backbone's files, and their commit on the model hub.
    base_model: Path | None = None
    base_commit: str | None = None
    # The files of the backbones after the first. `base_commit` then names the commits of all.
    further_models: Sequence[Path] = ()
    # By a backbone's name: the states that it has read for the study.
    state_files: Callable[[str], Sequence[StateFile]] = lambda backbone: ()
    # By task: where a kind that learns in `open` may keep its fit for the fold's other splits.
    kept_fit: Callable[[str], Path | None] = lambda task: None
    # A copy of the backbone's files that is quantised already, which gives the same model sooner.
    quantised_model: Path | None = None
    # In place of the backbone's.
    device: str | None = None
    # Whether a system that `has_int8` scores with it, on a CPU. Only a bundle that was measured so does.
    in_int8: bool = False
    checkpoint: Checkpoint | None = None
    # Only a trial: `fit` takes a few steps, on the examples that need the most memory.
    is_smoke: bool = False
    # A task that no post gets an answer for is an error. Not so in `predict`, which may get a single post.
    must_answer: bool = False
    last_model: LastModel = field(default_factory=LastModel)
    # Told how many more posts have been answered for a task, by a scorer that takes long.
    advance: Callable[[int], None] = lambda count: None
    # Whatever the system adds here is stored with the job's result.
    record: dict[str, Any] = field(default_factory=dict)


class Scorer(ABC):
    """One fold of a system, ready to answer: posts in, prediction tables out."""

    def __init__(self, codebook: Codebook, work: Workspace) -> None:
        self.codebook, self.work = codebook, work

    @abstractmethod
    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        """Return by row id each label's probability, in the codebook's order, or the spans of evidence."""

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterable[History]:
        """Answer a task of users. Only a kind with the trait `reads_users` has this."""
        raise NotImplementedError

    def quotes(self, task: str, label: str, posts: Posts) -> Mapping[str, str] | None:
        """Return by row id the sentence that most supports a label, or None if the label has no statement.

        Only a kind with the trait `reads_once` has this.
        """
        raise NotImplementedError

    def word_weights(self, task: str, posts: Posts) -> pd.DataFrame:
        """Return what each word adds to each label's score, as [(row id, word), labels].

        Only a kind with the trait `weighs_words` has this, and not for a task of users.
        """
        raise NotImplementedError

    def is_cut(self, post: str) -> bool:
        """Return whether it read only the start of this post, which it has just scored."""
        return False

    def score(
        self, tasks: Iterable[str], posts: Posts, split: Split, timelines: Timelines = ()
    ) -> dict[str, pd.DataFrame]:
        """Return a prediction table for each task. One of users needs the posts' `timelines`."""
        tables, fold = {}, self.work.fold
        for task in tasks:
            log.info("Scoring %s on %d %s posts", task, len(posts), split)
            if isinstance(asked := self.codebook.tasks[task], LabelledTask) and asked.unit == "user":
                assert sum(map(len, timelines)) == len(posts), f"{task} needs each post's user"
                tables[task] = user_table(self.histories(task, posts, timelines), asked.labels, fold, split)
            else:
                tables[task] = prediction_table(self.outputs(task, posts), asked, posts, fold, split)
        return tables
