"""A sample for prevalence, from its draw to the table."""

import contextlib
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from annotators import annotate, draw, drawn_ids, read_sample, write_rows
from dumps import run_corpus, shard_mb
from planted import labelled_table, planted_posts

from riskfold.core.errors import Refusal
from riskfold.plan.corpus import CorpusPlan


@pytest.fixture
def lab(lab):
    """A scored corpus, in which the word that marks the level is missing from every other post."""
    posts = planted_posts(1500, prefix="C").assign(forum=np.resize(["north", "north", "south"], 1500))
    posts["post"] = posts["post"].mask(
        posts.index % 2 == 0, posts["post"].str.replace("pebble|meadow|harbour", "", regex=True)
    )
    posts["post"] += " " + posts["row_id"]
    lab.gold = labelled_table(1500)[["risk", "factors"]].set_axis(posts["row_id"])
    is_late = np.random.default_rng(0).random(1500) < np.where(posts["risk"] == "High", 0.8, 0.35)
    lab.corpus = posts.assign(date=np.where(is_late, "2021-02-10", "2021-01-10"))
    lab.write("corpus.csv", lab.corpus[["row_id", "anon_user_id", "post", "date", "forum"]])
    lab.config["corpus"] = {"files": "corpus.csv", "shard_mb": shard_mb(lab.root / "corpus.csv", 2)}
    lab.run()
    summary(lab)
    return lab


def summary(lab, **keys):
    prepared = lab.prepare(corpus=lab.config["corpus"] | keys)
    with contextlib.chdir(lab.root):
        prepared.store()
        run_corpus(CorpusPlan.find(prepared.plan))
    found = pd.read_csv(lab.root / "results/tables/prevalence.csv")
    lab.notes = found["notes"][0]
    return found


def sample(lab, name, count=300, **options):
    draw(lab.root, "corpus.csv", name, count, use="prevalence", **options)
    return annotate(lab.root / name, lab.gold).name


def holds(row, truth):
    """Within about three standard errors, as one 95% interval in twenty misses."""
    return abs(row["prevalence"] - truth) <= 0.75 * (row["prevalence high"] - row["prevalence low"]) < 0.25


def test_the_table_has_high_risk_months_subgroups_and_their_differences(lab):
    # Of 300 posts, one draw in 25 cannot tell the months apart.
    found = summary(lab, labelled=sample(lab, "sample.json", 600), by=["forum"])
    rows = found[found["label"] == "high risk (Middle, High)"].set_index(["month", "subgroup"])
    is_high = lab.corpus["risk"] != "Low"
    months, forums = (is_high.groupby(lab.corpus[column]).mean().to_numpy() for column in ("date", "forum"))
    truths = {
        ("all", "all"): is_high.mean(),
        ("2021-01", "all"): months[0],
        ("2021-02", "all"): months[1],
        ("2021-02 minus 2021-01", "all"): months[1] - months[0],
        ("all", "forum: north"): forums[0],
        ("all", "forum: south"): forums[1],
        ("all", "forum: south minus north"): forums[1] - forums[0],
    }
    assert list(rows.index) == list(truths)
    assert all(holds(rows.loc[key], truth) for key, truth in truths.items())
    assert rows["prevalence low"]["2021-02 minus 2021-01", "all"] > 0
    assert rows["labelled"]["all", "all"] == 600 and rows["posts"]["all", "all"] == 1500
    assert 0 < int(rows["more labels"]["all", "all"]) <= 1500 - 600
    dataset = pd.read_parquet(lab.root / "results/scored_corpus/dataset")
    assert rows["raw"]["all", "all"] == pytest.approx((dataset["risk"] != "Low").mean(), abs=1e-4)


def test_a_random_sample_of_the_users_own_gives_ppi_pys_interval(lab):
    with warnings.catch_warnings():
        from ppi_py import ppi_mean_ci

    shutil.rmtree(lab.root / "results/scored_corpus")
    lab.write("corpus.csv", lab.corpus[["row_id", "post"]])
    summary(lab)
    # A draw that was never annotated must not claim the posts that it shares with this one.
    sample(lab, "unused.csv")
    own = lab.corpus.sample(300, random_state=0)
    lab.write("own.csv", own[["row_id", "risk"]])
    row = summary(lab, labelled="own.csv").set_index("label").loc["High"]
    scores = pd.read_parquet(lab.root / "results/scored_corpus/dataset").set_index("row_id")["risk p(High)"]
    arguments = (own["risk"] == "High") * 1.0, scores[own["row_id"]], scores.drop(own["row_id"])
    expected = np.ravel(ppi_mean_ci(*(values.to_numpy() for values in arguments), alpha=0.05))
    # A few users share one of the corpus's 65,536 codes.
    assert [row["prevalence low"], row["prevalence high"]] == pytest.approx(expected, abs=5e-4)
    assert "taken to be a simple random sample" in lab.notes and "factors: nothing is estimated" in lab.notes


def test_a_second_sample_skips_the_first_and_narrows_the_interval(lab):
    files = [sample(lab, "first-sample.csv", 150)]
    first = summary(lab, labelled=files).iloc[0]
    files.append(sample(lab, "second-sample.jsonl", 450))
    assert not set(drawn_ids(lab.root / "first-sample.csv")) & set(
        drawn_ids(lab.root / "second-sample.jsonl")
    )
    both = summary(lab, labelled=files).iloc[0]
    assert both["labelled"] == 600 and holds(both, (lab.corpus["risk"] == "Low").mean())
    assert both["prevalence high"] - both["prevalence low"] < 0.65 * (
        first["prevalence high"] - first["prevalence low"]
    )
    weights = pd.read_parquet(lab.root / "results/scored_corpus/labelled.parquet")["risk weight"]
    assert weights[:150].sum() / weights.sum() == pytest.approx(1 / 4 + 3 / 4 * 150 / 1500)
    with pytest.raises(Refusal, match="earlier samples are not listed"):
        summary(lab, labelled=files[1:])


def test_ids_and_labels_alone_give_the_same_table_and_missing_ones_are_counted(lab):
    whole = summary(lab, labelled=sample(lab, "sample.csv"))
    rows = [
        {key: row[key] for key in ("row_id", "risk", "factors")}
        for row in read_sample(lab.root / "sample-done.csv")
    ]
    write_rows(lab.root / "bare.csv", rows)
    pd.testing.assert_frame_equal(summary(lab, labelled="bare.csv"), whole)
    write_rows(lab.root / "bare.csv", rows[:100])
    assert holds(summary(lab, labelled="bare.csv").iloc[0], (lab.corpus["risk"] == "Low").mean())
    assert "200 of those came back with no label" in lab.notes


def test_labels_that_cannot_stand_for_the_corpus_are_refused(lab):
    drawn = sample(lab, "sample.csv", 60)
    draw(lab.root, "corpus.csv", "round.csv", 60)
    with pytest.raises(Refusal, match="drawn for training"):
        summary(lab, labelled=annotate(lab.root / "round.csv", lab.gold).name)
    with pytest.raises(Refusal, match="corpus had other files"):
        summary(lab, labelled=drawn, files=["corpus.csv", "pool.csv"])
    with pytest.raises(Refusal, match="not in the corpus"):
        summary(lab, labelled="first.csv")
    with pytest.raises(Refusal, match="holds the users"):
        summary(lab, labelled=drawn, by=["anon_user_id"])
    lab.config["labelled"].append({"file": drawn, "columns": {"evidence": None}})
    assert lab.run().posts("heldout")["risk"].count() == 61
    with pytest.raises(Refusal, match="has learnt from 60 of these"):
        summary(lab, labelled=drawn)


def test_posts_that_the_model_has_learnt_from_count_like_any_other(lab):
    lab.write("second.csv", lab.corpus[lab.corpus["risk"] == "High"])
    lab.config["labelled"].append("second.csv")
    lab.run()
    summary(lab)
    row = summary(lab, labelled=sample(lab, "sample.csv")).query("label == 'High'").iloc[0]
    assert row["posts"] == 1500 and holds(row, (lab.corpus["risk"] == "High").mean())


def test_a_corpus_of_several_files_is_drawn_from_as_a_whole(lab):
    for name, posts in {"a.csv": lab.corpus[:700], "b.csv": lab.corpus[700:]}.items():
        lab.write(name, posts[["post"]])
    lab.config["corpus"] = {"files": ["a.csv", "b.csv"]}
    summary(lab)
    with pytest.raises(Refusal, match="scored_corpus/dataset in its place"):
        draw(lab.root, "a.csv", "sample.csv", 300, use="prevalence")
    draw(lab.root, "results/scored_corpus/dataset", "sample.csv", 300, use="prevalence")
    rows = read_sample(lab.root / "sample.csv")
    write_rows(
        lab.root / "done.csv",
        [row | {"risk": lab.gold["risk"][row["post"][-6:]], "factors": "none"} for row in rows],
    )
    assert holds(summary(lab, labelled="done.csv").iloc[0], (lab.corpus["risk"] == "Low").mean())
