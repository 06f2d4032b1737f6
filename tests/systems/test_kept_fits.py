"""TF-IDF is fitted once for each fold and task, and again only if the fit could differ."""

import pandas as pd
import pytest
from in_process import run, write_study

from riskfold import Predictor
from riskfold.plan.prepare import prepare
from riskfold.run.cleaning import unused
from riskfold.run.jobs.systems import run_score
from riskfold.systems.words.task_model import Classifier

WORDS = {"kind": "tfidf", "mix": "risk"}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"systems": {"words": WORDS}, "mixes": {"risk": ["risk"]}, "final": {"risk": "words"}}
    return write_study(tmp_path, ensembles={}, comparisons=[], intervals={"resamples": 100}, **keys)


@pytest.fixture
def fits(monkeypatch):
    fits, fit = [], Classifier.fit
    monkeypatch.setattr(Classifier, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    return fits


def scored(config):
    prepared = prepare(config, may_download=False)
    prepared.store()
    run_score(prepared.plan, "words", 0, "heldout")
    return pd.read_parquet(prepared.plan.score_job("words", 0, "heldout").table("risk"))


def test_all_splits_and_new_posts_share_a_folds_fit(tmp_path, config, fits):
    plan = run(tmp_path, config, pages=False)
    texts = pd.read_csv("test.csv")["post"]
    answers = Predictor.load("results").predict(texts)
    assert len(fits) == len(plan.folds) == 3
    assert not [item for item in unused(plan) if item.path.suffix == ".fit"]

    missing, damaged, _ = kept = sorted((tmp_path / "results/data").glob("*.fit"))
    missing.unlink()
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    pd.testing.assert_frame_equal(Predictor.load("results").predict(texts), answers, check_exact=True)
    assert len(fits) == 5 and not missing.exists()

    posts = pd.read_csv("labelled.csv", keep_default_na=False)
    posts.drop(posts.groupby("risk").head(4).index).to_csv("labelled.csv", index=False)
    without_some_posts = prepare(config, may_download=False).plan
    assert [item.path for item in unused(without_some_posts) if item.path.suffix == ".fit"] == kept[1:]


@pytest.mark.parametrize("change", ["risk", "post", "inverse_penalty"])
def test_a_fit_to_other_posts_labels_or_settings_is_not_used(tmp_path, config, change):
    before, posts = scored(config), pd.read_csv("labelled.csv", keep_default_na=False)
    trained_on = posts.index[~posts["row_id"].isin(before["row_id"])][5]
    if change == "inverse_penalty":
        config["systems"] = {"words": WORDS | {"inverse_penalty": 1}}
    else:
        posts.loc[trained_on, change] = next(
            new for new in ("Low", "High") if new != posts[change][trained_on]
        )
        posts.to_csv("labelled.csv", index=False)
    after = scored(config)
    assert not after.equals(before)
    for path in (tmp_path / "results/data").glob("*.fit"):
        path.unlink()
    pd.testing.assert_frame_equal(scored(config), after, check_exact=True)
