"""The gold labels that the systems, out of fold, confidently agree against."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import ChoiceTask, LabelledTask
from riskfold.core.tally import presence

COLUMNS = ["row_id", "label", "labelled", "suggested", "margin", "agreeing", "systems"]


def doubts_of(heldout: HeldOut, task: str) -> pd.DataFrame:
    """A study's doubtful labels of one task. Each system has a voice; an ensemble or a floor has none."""
    voices = [name for name, system in heldout.lineup.systems.items() if not system.traits.is_floor]
    asked, names = heldout.codebook.tasks[task], [name for name in heldout.answering(task) if name in voices]
    if not (names and isinstance(asked, LabelledTask)):
        return pd.DataFrame(columns=COLUMNS)
    return doubtful_labels(asked, heldout.posts[task], [heldout.probabilities(name, task) for name in names])


def doubtful_labels(task: LabelledTask, gold: pd.Series, systems: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each label that the systems' mean speaks against, the most doubtful first.

    Each of `systems` is [posts, labels] of probabilities. The margin is the mean probability of the
    suggestion, less that of the gold answer. On a checklist, each label of a post is judged by itself.
    """
    gold, labels = gold.dropna().sort_index(), list(task.labels)
    stated = np.stack([system.reindex(gold.index)[labels].to_numpy() for system in systems])
    if isinstance(task, ChoiceTask):
        doubts = _judge(gold.index, stated, pd.Index(labels).get_indexer(gold), labels).assign(label="")
    else:
        present, options = presence(gold.tolist(), labels).astype(int), np.stack([1 - stated, stated], axis=3)
        doubts = pd.concat(
            _judge(gold.index, options[:, :, place], present[:, place], ["absent", "present"]).assign(
                label=label
            )
            for place, label in enumerate(labels)
        )
    return doubts.sort_values("margin", ascending=False, kind="stable", ignore_index=True)[COLUMNS]


def _judge(posts: pd.Index, stated: np.ndarray, truth: np.ndarray, options: list[str]) -> pd.DataFrame:
    """For one question. `stated` is [systems, posts, options], with NaN where a system did not answer."""
    answered = ~np.isnan(stated).any(axis=2)
    # A system with no answer adds nothing, so a lone voice cannot put a post at the top.
    mean = np.nan_to_num(stated).mean(axis=0)
    suggested, rows = mean.argmax(axis=1), np.arange(len(posts))
    judged = pd.DataFrame(
        {
            "row_id": posts,
            "labelled": np.array(options)[truth],
            "suggested": np.array(options)[suggested],
            "margin": mean[rows, suggested] - mean[rows, truth],
            "agreeing": (answered & (stated.argmax(axis=2) == suggested)).sum(axis=0),
            "systems": answered.sum(axis=0),
        }
    )
    return judged[judged["margin"] > 0]
