"""The gold labels that the systems' out-of-fold answers outvote."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskfold.analysis.heldout import HeldOut, floors
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.tally import presence

COLUMNS = ["row_id", "label", "labelled", "suggested", "margin", "probability", "agreeing", "systems"]
NO_ANSWER = -1


def doubts_of(heldout: HeldOut, task: str) -> pd.DataFrame:
    """Find a study's doubtful labels of one task. Each system has a vote; an ensemble or floor has none."""
    voters = heldout.lineup.systems.keys() - floors(heldout.lineup)
    asked, names = heldout.codebook.tasks[task], [name for name in heldout.answering(task) if name in voters]
    if not (names and isinstance(asked, LabelledTask)):
        return pd.DataFrame(columns=COLUMNS)
    answers = [heldout.answers(name, task) for name in names]
    probabilities = [heldout.probabilities(name, task) for name in names]
    return doubtful_labels(asked, heldout.posts[task], answers, probabilities)


def doubtful_labels(
    task: LabelledTask, gold: pd.Series, answers: Sequence[pd.Series], probabilities: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """List the gold labels that fewer systems gave than some other answer, the most doubtful first.

    Each system has its `answers`, as its rule made them, and its `probabilities` as [posts, labels]. These
    only break ties. On a checklist, each label of a post is judged by itself.
    """
    gold, labels = gold.dropna().sort_index(), list(task.labels)
    said = [answer.reindex(gold.index) for answer in answers]
    stated = np.stack([table.reindex(gold.index)[labels].to_numpy() for table in probabilities])
    if isinstance(task, ChoiceTask):
        places = pd.Index(labels).get_indexer
        doubts = _judge(gold.index, places(gold), np.stack(list(map(places, said))), stated, labels)
        doubts = doubts.assign(label="")
    else:
        truth, given = _present(gold, labels), np.stack([_present(answer, labels) for answer in said])
        stated, options = np.stack([1 - stated, stated], axis=3), ["absent", "present"]
        doubts = pd.concat(
            _judge(gold.index, truth[:, at], given[:, :, at], stated[:, :, at], options).assign(label=label)
            for at, label in enumerate(labels)
        )
    return doubts.sort_values(["margin", "probability"], ascending=[False, True], ignore_index=True)[COLUMNS]


def _present(answers: pd.Series, labels: list[str]) -> np.ndarray:
    """Return [posts, labels] of 1, 0 or NO_ANSWER."""
    present = np.full((len(answers), len(labels)), NO_ANSWER)
    present[answers.notna()] = presence(answers.dropna().tolist(), labels)
    return present


def _judge(
    posts: pd.Index, truth: np.ndarray, given: np.ndarray, stated: np.ndarray, options: list[str]
) -> pd.DataFrame:
    """Vote on one question. `given` is [systems, posts] of indices in `options`, an axis of `stated`."""
    answered, rows = given != NO_ANSWER, np.arange(len(posts))
    votes = (given[..., None] == np.arange(len(options))).sum(axis=0)
    mean = np.where(answered[..., None], stated, 0).sum(axis=0) / answered.sum(axis=0).clip(min=1)[:, None]
    suggested = np.where(votes == votes.max(axis=1, keepdims=True), mean, -1).argmax(axis=1)
    judged = pd.DataFrame(
        {
            "row_id": posts,
            "labelled": np.array(options)[truth],
            "suggested": np.array(options)[suggested],
            # A share of all systems, so that the only one to answer a post cannot put it at the top.
            "margin": (votes[rows, suggested] - votes[rows, truth]) / len(given),
            "probability": mean[rows, truth],
            "agreeing": votes[rows, suggested],
            "systems": answered.sum(axis=0),
        }
    )
    return judged[judged["margin"] > 0]
