"""Real posts: some are a TF-IDF study's labelled posts, and shifted parts of the rest are corpora.

`python tests/shifted_corpora.py` prints the figures that docs/results.md gives. It needs RISKFOLD_TEST_DATA.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from real_studies import epitome, goemotions, study_of_some

from riskfold.analysis.prevalence.correction import NoCorrection
from riskfold.analysis.prevalence.covariates import TextCovariates
from riskfold.data.cells.offsets import stored_text
from riskfold.predict.answering import FinalScorer, decide
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus.correction import USER_GROUPS, TaskCorrection
from riskfold.run.jobs.corpus.counts import GROUPS, has_labels, post_counts


def shifts(posts, random):
    """By name: which of the posts are in a corpus."""
    length, text = posts["post"].str.len().rank(pct=True), posts["post"]
    chance = pd.Series(random.random(len(posts)), posts.index)
    found = {
        "no shift": chance < 1,
        "no shift, 100 posts": chance.rank() <= 100,
        "the shorter 60%": length <= 0.6,
        "the shorter 60%, 100 posts": chance[length <= 0.6].rank().reindex(posts.index) <= 100,
        "the shorter 90%": length <= 0.9,
        "the longer 60%": length > 0.4,
        "the longer 90%": length > 0.1,
        "questions": text.str.contains("?", regex=False),
        "no 'you'": ~text.str.contains(r"(?i)\byou"),
    }
    if "topic" in posts:
        found["another topic"] = posts["topic"].str.contains(r"(?i)\b(?:school|college|job|work|friend)")
    return found


def outcomes(results, posts, scores, seed):
    """For each shift and label: whether a corrected share is given, and whether its interval holds."""
    final, random = StoredFinalSystem.load(results, {}), np.random.default_rng(seed)
    posts = posts.assign(month=None, user_code=pd.factorize(posts["user"])[0])
    answers = decide(final, scores, posts["post"].to_dict()).table
    of_texts = TextCovariates(final.plan.posts("heldout")["post"]).of(posts["post"].map(stored_text))
    counts = post_counts(final, posts, scores, answers, of_texts).drop(columns=GROUPS)
    of_texts_alone = shifts(posts, random)
    for name, task in final.labelled_tasks.items():
        correction, gold = TaskCorrection(final.plan, final, name, task), has_labels(posts[name], task)
        corpora = [(shift, kept, list(task.labels)) for shift, kept in of_texts_alone.items()]
        for label in task.labels:
            third, others = random.random(len(posts)) < 1 / 3, [one for one in task.labels if one != label]
            for kept in (gold[label] | third, ~gold[label] | third):
                if task.kind == "choice":
                    corpora.append(("label shift", kept, list(task.labels)))
                else:
                    corpora += [("label shift", kept, [label]), ("a checklist's other labels", kept, others)]
        for shift, kept, labels in corpora:
            corpus = counts[kept].groupby(posts["user_code"] % USER_GROUPS).sum()
            shares, untested = correction.prevalence(corpus, corpus), without_test(correction, corpus)
            for label in labels:
                truth = gold.loc[kept, label].mean()
                yield {
                    "shift": shift,
                    "given": is_given(shares[label]),
                    "holds": holds(shares[label], truth),
                    "given untested": is_given(untested[label]),
                    "holds untested": holds(untested[label], truth),
                }


def without_test(correction, corpus):
    with patch("riskfold.analysis.prevalence.shift.Gaps.is_shifted", False):
        return correction.prevalence(corpus, corpus)


def is_given(share):
    return not isinstance(share.corrected, NoCorrection)


def holds(share, truth):
    return is_given(share) and share.corrected.low <= truth <= share.corrected.high


if __name__ == "__main__":
    for load in (epitome, goemotions):
        all_posts, asked = load(Path(os.environ["RISKFOLD_TEST_DATA"]))
        rows = []
        for split in range(12):
            with TemporaryDirectory() as folder:
                config, unseen = study_of_some(Path(folder), all_posts, asked, split)
                results = Path(config["results"])
                scored = FinalScorer(StoredFinalSystem.load(results, {}), None, None).score(
                    unseen["post"].to_dict()
                )
                rows += outcomes(results, unseen, scored, split)
        by_shift = pd.DataFrame(rows).groupby("shift", sort=False)
        print(load.__name__, by_shift.sum().assign(shares=by_shift.size()).to_string(), sep="\n")
