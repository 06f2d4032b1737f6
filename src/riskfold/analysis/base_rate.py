"""The folds in which a trained system did no better than one that ignores the post."""

import numpy as np
import pandas as pd

from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import ChoiceTask, LabelledTask, SpansTask
from riskfold.core.metrics import floor_metric, scorable, score_task
from riskfold.core.tally import auroc, label_matrix, plain_totals

# With fewer posts in a fold, a good model too often looks like none.
FEWEST_POSTS = 20
# A model has learned something if its Brier score is lower than the base rate's by this share,
LEAST_BRIER_GAIN = 0.01
# or if it ranks the posts this well.
LEAST_AUROC = 0.55
REMEDY = "Label more posts or, for a fine-tuned model, try more epochs or another learning rate."


def base_rate_warning(heldout: HeldOut, name: str, task: str) -> str | None:
    """Return the warning for a system that is at the base rate in some fold."""
    if not (folds := folds_at_base_rate(heldout, name, task)):
        return None
    is_spans = isinstance(heldout.codebook.tasks[task], SpansTask)
    rival = "extracting no phrase" if is_spans else "guessing from the base rates"
    where = f"{'fold' if len(folds) == 1 else 'folds'} {', '.join(map(str, folds))}"
    return f"Warning: on {task}, {name} did no better than {rival} in {where}. {REMEDY}"


def folds_at_base_rate(heldout: HeldOut, name: str, task: str) -> list[int]:
    """Return the folds in which it is no better. Ensembles, floors and untrained systems have none."""
    system = heldout.lineup.systems.get(name)
    if system is None or system.traits.is_floor or not system.traits.per_fold:
        return []
    asked, gold, fold_of = heldout.codebook.tasks[task], heldout.posts[task], heldout.posts["fold"]
    said = heldout.answers(name, task)
    stated = None if isinstance(asked, SpansTask) else heldout.probabilities(name, task)
    folds = []
    for fold in sorted(set(fold_of)):
        posts, training = scorable(gold[fold_of == fold], said), gold[fold_of != fold].dropna()
        if len(posts) < FEWEST_POSTS or training.empty:
            continue
        if isinstance(asked, SpansTask):
            failed = _is_at_floor(asked, gold[posts], said[posts])
        else:
            assert stated is not None
            failed = is_at_base_rate(asked, gold[posts], said[posts], stated.loc[posts].to_numpy(), training)
        if failed:
            folds.append(int(fold))
    return folds


def is_at_base_rate(
    task: LabelledTask,
    gold: pd.Series,
    answers: pd.Series,
    probabilities: np.ndarray,
    training_gold: pd.Series,
) -> bool:
    """Return whether these probabilities, as [posts, labels], say no more than the training labels' rates.

    The Brier score alone would accuse a model that was trained with balanced classes, whose probabilities
    are off though it tells the posts apart. So it must also fail to tell them apart.
    """
    present, rates = label_matrix(task, gold), label_matrix(task, training_gold).mean(axis=0)
    # Per label: the pairs of a post that has it and one that does not.
    pairs = present.sum(axis=0) * (~present).sum(axis=0)
    if not pairs.any():
        return False
    brier, base_rate_brier = (((stated - present) ** 2).mean() for stated in (probabilities, rates))
    if brier < (1 - LEAST_BRIER_GAIN) * base_rate_brier:
        return False
    if isinstance(task, ChoiceTask) and answers.nunique() == 1:
        return True
    varying = np.flatnonzero(pairs)
    aurocs = [auroc(plain_totals, present[:, label], probabilities[:, label])[0] for label in varying]
    return bool(np.average(aurocs, weights=pairs[varying]) < LEAST_AUROC)


def _is_at_floor(task: SpansTask, gold: pd.Series, answers: pd.Series) -> bool:
    if not any(gold):
        # Nothing can beat the floor here.
        return False
    scores = score_task(task, gold, answers)
    return scores[task.metric].value <= scores[floor_metric(task)].value
