"""The words that weighed most in each out-of-fold prediction, for the page of errors."""

import logging

import numpy as np
import pandas as pd

from riskfold.analysis.heldout import HeldOut
from riskfold.core.errors import Refusal
from riskfold.core.tally import label_matrix
from riskfold.plan.plan import Plan
from riskfold.report.render.inspection import HeldOutWords
from riskfold.run.jobs.workspaces import job_workspace
from riskfold.systems.base import System
from riskfold.systems.top_words import TopWords, top_words
from riskfold.systems.workspace import Posts, Scorer

log = logging.getLogger(__name__)

# For each system. The first bounds the page's size, and the second the job's time.
MAX_POSTS, MAX_CHARACTERS = 10_000, 5_000_000
# Of probabilities. A model that is fitted again, perhaps on another machine, differs in its last digits.
TOLERANCE = 0.01


def heldout_words(plan: Plan, heldout: HeldOut) -> HeldOutWords:
    """Weigh the words of the held-out posts, with each system that can."""
    found: dict[tuple[str, str], TopWords | None] = {}
    for name, system in plan.lineup.systems.items():
        tasks = [task for task in system.tasks if system.labels(task) and task not in system.user_tasks]
        if not (system.traits.weighs_words and tasks):
            continue
        try:
            found |= {(name, task): words for task, words in _of_system(plan, heldout, system, tasks).items()}
        except Refusal as refusal:
            log.warning("The page shows no words for %s. %s", name, refusal)
            found |= {(name, task): None for task in tasks}
    return found


def _of_system(plan: Plan, heldout: HeldOut, system: System, tasks: list[str]) -> dict[str, TopWords]:
    directions, is_wrong = {}, pd.Series(False, heldout.posts.index)
    for task in tasks:
        gold = _labels(heldout, system, task, heldout.posts[task])
        predicted = _labels(heldout, system, task, heldout.answers(system.name, task))
        # The words for each predicted label, and the words against each missed one.
        directions[task] = predicted.astype(int) - (gold & ~predicted).astype(int)
        is_wrong |= (gold != predicted).any(axis=1) & heldout.posts[task].notna()
    weighed = heldout.posts.loc[is_wrong.sort_values(ascending=False, kind="stable").index[:MAX_POSTS]]
    weighed = weighed[weighed["post"].str.len().cumsum() <= MAX_CHARACTERS]

    found: dict[str, TopWords] = {task: {} for task in tasks}
    for fold in plan.folds_of(system.name):
        if not (posts := plan.held_out_by(fold, weighed)["post"].to_dict()):
            continue
        scorer = system.open(job_workspace(plan, system, fold, "heldout"))
        for task in tasks:
            _require_same_model(scorer, task, posts, heldout.probabilities(system.name, task))
        for task, words in top_words({task: [scorer] for task in tasks}, posts, directions).items():
            found[task] |= words
    return found


def _labels(heldout: HeldOut, system: System, task: str, answers: pd.Series) -> pd.DataFrame:
    """Return whether each post has each label, as [posts, labels]."""
    known = answers.dropna()
    matrix = label_matrix(heldout.codebook.tasks[task], known).astype(bool)
    return pd.DataFrame(matrix, known.index, system.labels(task)).reindex(
        heldout.posts.index, fill_value=False
    )


def _require_same_model(scorer: Scorer, task: str, posts: Posts, stored: pd.DataFrame) -> None:
    """Refuse a model that does not give the stored predictions. Without a cached fit, it was fitted again."""
    outputs = scorer.outputs(task, posts)
    if not np.allclose(np.array(list(outputs.values())), stored.loc[list(outputs)], rtol=0, atol=TOLERANCE):
        raise Refusal(
            f"Its model of fold {scorer.work.fold} no longer gives the stored predictions for {task}."
        )
