"""A backbone that does not learn scores only the posts that are new."""

import pandas as pd
import pytest

from riskfold.plan.forecast.jobs import forecast
from riskfold.run.jobs.systems import run_score
from riskfold.systems.language.engine import LanguageScorer

TASKS = ["risk", "evidence", "factors"]


@pytest.fixture
def scored(lab, tiny_model, monkeypatch):
    """The ids that the model is given, for each run."""
    backbone = {"model": str(tiny_model()), "dtype": "float32", "device": "cpu", "quantisation": "none"}
    lab.config |= {
        "backbones": {"tiny": backbone},
        "systems": {"bare": {"kind": "zero_shot", "backbone": "tiny", "mix": "all"}},
        "training": {"max_post_tokens": 30},
        "scoring": {"max_new_tokens": 4},
        "final": dict.fromkeys(TASKS, "bare"),
    }
    runs, real = [], LanguageScorer.score
    monkeypatch.setattr(
        LanguageScorer, "score", lambda *arguments: runs.append(list(arguments[2])) or real(*arguments)
    )
    return runs


def score(lab, posts, **changes):
    lab.write("first.csv", posts)
    prepared = lab.prepare(**changes)
    lab.tokens = forecast(prepared).jobs[0].tokens
    prepared.store()
    run_score(prepared.plan, "bare", -1, "heldout")
    job = prepared.plan.score_job("bare", -1, "heldout")
    lab.record = job.result.record
    return pd.concat(pd.read_parquet(job.table(task)) for task in TASKS)


def test_added_and_edited_posts_alone_are_scored_and_the_tables_equal_a_fresh_runs(lab, scored):
    score(lab, lab.posts[:24])
    of_all, posts = lab.tokens, lab.posts[3:30].copy()
    posts.loc[5, "post"] += " again"
    posts.loc[6, "row_id"] = "renamed"
    grown, cut = score(lab, posts), lab.record["posts_cut"]
    assert scored[1] == ["P00005", *posts["row_id"][-6:]] and lab.tokens < of_all / 2
    fresh = score(lab, posts, results=str(lab.root / "fresh"))
    pd.testing.assert_frame_equal(grown, fresh, atol=1e-5)
    assert cut == lab.record["posts_cut"] > 0


def test_removing_posts_scores_none_but_other_settings_and_a_forced_job_score_all(lab, scored):
    score(lab, lab.posts[:24])
    assert score(lab, lab.posts[:18])["row_id"].nunique() == 18 and len(scored) == 1
    lab.run(pages=False)
    score(lab, lab.posts[:21], scoring={"max_new_tokens": 3})
    assert list(map(len, scored)) == [24, 18, 21]
