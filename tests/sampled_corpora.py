"""Real posts under shift, and the prevalence that 300 labels of `riskfold sample` give of them.

`python tests/sampled_corpora.py epitome|goemotions [redrawn]` prints the figures of docs/results.md.
It needs RISKFOLD_TEST_DATA.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from annotators import annotate, draw
from dumps import run_corpus
from real_studies import epitome, goemotions, study_of_some
from scipy.stats import binomtest

from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.corpus.summary import run_summary

LABELS, DRAWS = 300, 200


def shorter_replies(data):
    posts, tasks = epitome(data)
    return posts, tasks, 800, lambda rest: rest[rest["post"].str.len().rank(pct=True) <= 0.6]


def questions(data):
    posts, tasks = goemotions(data, count=None)
    return posts, tasks, 1500, lambda rest: rest[rest["post"].str.contains("?", regex=False)]


def planned(root, config, **keys):
    with contextlib.chdir(root):
        prepared = prepare(
            config | {"corpus": {"files": str(root / "corpus.csv"), **keys}}, may_download=False
        )
        prepared.store()
        return CorpusPlan.find(prepared.plan)


def with_users_redrawn(posts, seed):
    """As many users, drawn with replacement: another corpus from the same population."""
    users = pd.Series(posts["user"].unique()).sample(
        frac=1, replace=True, random_state=seed, ignore_index=True
    )
    drawn = users.rename("user").rename_axis("writer").reset_index().merge(posts)
    return (
        drawn.assign(user=drawn["writer"]).set_axis([f"d{row}" for row in drawn.index]).rename_axis("row_id")
    )


def outcomes(root, config, population, tasks, redraws):
    """For each draw and label: the interval, and Wilson's from as many random labels alone."""
    has = {
        label: population[task].map(lambda answer, label=label: label in np.atleast_1d(answer))
        for task, (_, labels) in tasks.items()
        for label in labels
    }
    for seed in range(DRAWS):
        if redraws or not seed:
            corpus = with_users_redrawn(population, seed) if redraws else population
            corpus[["user", "post"]].to_csv(root / "corpus.csv")
            shutil.rmtree(root / "results/scored_corpus", ignore_errors=True)
            run_corpus(planned(root, config))
        planned(root, config).store()
        shutil.rmtree(root / "results/drawn_samples", ignore_errors=True)
        draw(root, "corpus.csv", "sample.csv", LABELS, use="prevalence", seed=seed)
        sampled = planned(root, config, labelled=str(annotate(root / "sample.csv", corpus[list(tasks)])))
        sampled.store()
        run_summary(sampled.plan)
        for row in pd.read_csv(root / "results/tables/prevalence.csv").to_dict("records"):
            truth, low, high = has[row["label"]].mean(), row["prevalence low"], row["prevalence high"]
            cases = int(has[row["label"]].sample(LABELS, replace=redraws, random_state=seed).sum())
            alone = binomtest(cases, LABELS).proportion_ci(method="wilson")
            yield {
                "label": row["label"],
                "truth": truth,
                "raw": row["raw"],
                "estimate": row["prevalence"],
                "holds": low <= truth <= high,
                "width": high - low,
                "holds alone": alone.low <= truth <= alone.high,
                "width alone": alone.high - alone.low,
            }


if __name__ == "__main__":
    load = {"epitome": shorter_replies, "goemotions": questions}[sys.argv[1]]
    all_posts, asked, users, shift = load(Path(os.environ["RISKFOLD_TEST_DATA"]))
    with TemporaryDirectory() as folder:
        study, unseen = study_of_some(Path(folder), all_posts, asked, 0, users)
        found = pd.DataFrame(outcomes(Path(folder), study, shift(unseen), asked, "redrawn" in sys.argv))
    by_label = found.groupby("label", sort=False).mean()
    print(f"{len(shift(unseen))} posts", by_label.round(4).to_string(), by_label.mean(), sep="\n")
