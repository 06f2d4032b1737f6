"""Where the table `prevalence` corrects a share, and where it gives only the raw one."""

import contextlib
import random
from pathlib import Path

import pandas as pd
import pytest
from dumps import run_corpus
from planted import FILLER
from real_studies import epitome, study_of_some

from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.prepare import prepare

pytestmark = pytest.mark.xdist_group("shift")

TASKS = {"mood": ("choice", ["calm", "tense"]), "topics": ("checklist", ["weather"])}


def invented(count, share, seed, *, lengths=(4, 20), cue="storm", month="2021-01"):
    """That share is tense and about the weather. Any word may be the cue, so short posts are missed."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        is_tense = number < share * count
        words = [
            cue if rng.random() < (0.15 if is_tense else 0.005) else rng.choice(FILLER)
            for _ in range(rng.randint(*lengths))
        ]
        rows.append(
            {
                "user": f"u{seed}-{number}",
                "post": " ".join([*words, str(rng.randrange(10**8, 10**9))]),
                "mood": "tense" if is_tense else "calm",
                "topics": ["weather"] * is_tense,
                "date": f"{month}-15",
            }
        )
    return pd.DataFrame(rows)


def study(root, **changes):
    quick = {"folds": {"count": 3}, "intervals": {"resamples": 400}}
    return study_of_some(root, invented(600, 0.5, 0), TASKS, 0, **quick | changes)[0]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return study(tmp_path_factory.mktemp("shift"))


def summary(config, *parts):
    """The table for a corpus of these posts, by month and label, and its text."""
    with contextlib.chdir(Path(config["results"]).parent):
        pd.concat(parts).filter(["user", "post", "date"]).to_csv("corpus.csv", index=False)
        run_corpus(CorpusPlan.find(prepare(config | {"corpus": "corpus.csv"}, may_download=False).plan))
        table = pd.read_csv("results/tables/prevalence.csv").set_index(["month", "label"]).sort_index()
        return table, Path("results/tables/prevalence.md").read_text()


def holds(row, truth):
    """Within about three standard errors, as one 95% interval in twenty misses."""
    return abs(float(row["corrected"]) - truth) <= 0.75 * (row["corrected high"] - row["corrected low"])


def test_a_change_in_prevalence_alone_is_corrected(config):
    table, text = summary(config, invented(600, 0.1, 1), invented(600, 0.9, 2, month="2021-02"))
    for label in ("tense", "weather"):
        assert holds(table.loc["2021-01", label], 0.1) and holds(table.loc["2021-02", label], 0.9)
        assert table.loc[("2021-02", label), "raw high"] < 0.9
    assert "estimated prevalence" in text


@pytest.mark.parametrize("shift", [{"lengths": (4, 9)}, {"cue": "sleet"}], ids=["shorter", "other words"])
def test_a_shifted_corpus_gets_only_its_raw_share(config, shift):
    table, text = summary(config, invented(600, 0.5, 3, **shift))
    assert table["corrected"].isin(["posts differ", "out of range"]).all()
    assert table["raw"].notna().all()
    assert "No prevalence can be estimated" in text and "It is no prevalence" in text


def test_each_month_is_tested_apart(config):
    table, _ = summary(config, invented(600, 0.3, 4), invented(600, 0.3, 5, lengths=(4, 9), month="2021-02"))
    assert set(table.loc[["all", "2021-02"], "corrected"]) == {"posts differ"}
    assert holds(table.loc["2021-01", "tense"], 0.3)


def test_a_month_does_not_pass_by_being_too_small_to_show_the_corpuss_shift(config):
    small = invented(25, 0.5, 6, lengths=(4, 16), month="2021-02")
    assert "posts differ" not in set(summary(config, small)[0]["corrected"])
    table, _ = summary(config, small, invented(1000, 0.5, 7, lengths=(4, 16)))
    assert set(table["corrected"]) == {"posts differ"}


def test_a_refitted_model_has_no_corrected_share(tmp_path):
    table, text = summary(study(tmp_path, refit=True), invented(200, 0.5, 8))
    assert set(table["corrected"]) == {"errors unknown"}
    assert "refit: false" in text and "corrected by" not in text


def test_real_replies_are_corrected_unless_they_are_the_shorter_ones(real_data, tmp_path):
    posts, tasks = epitome(real_data)
    config, unseen = study_of_some(tmp_path, posts, {"empathy": tasks["empathy"]}, 0, 800, folds={"count": 2})
    table, _ = summary(config, unseen)
    assert table["corrected low"].notna().all()
    table, _ = summary(config, unseen[unseen["post"].str.len().rank(pct=True) <= 0.6])
    assert set(table["corrected"]) == {"posts differ"}
