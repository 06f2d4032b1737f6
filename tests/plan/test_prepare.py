"""What planning makes of a labelled file with gaps, bad rows and copies."""

import json

import pandas as pd
import pytest
from planted import planted_posts
from studies import tiny_config, write_inputs

from riskfold.core.errors import Refusal
from riskfold.plan.pooling import read_folds
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.systems import run_score
from riskfold.run.jobs.tables import run_partial
from riskfold.systems.majority import majority_answer

TASKS = ["risk", "evidence", "factors"]
FLOORS = {"tfidf": {"kind": "tfidf", "mix": "labels"}, "majority": {"kind": "majority", "mix": "all"}}


@pytest.fixture
def posts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 1)
    posts = planted_posts(60)
    return posts.assign(post=posts["post"] + " " + posts["row_id"])


def planned(posts, **changes):
    posts.to_csv("labelled.csv", index=False)
    config = {"grid": [], "ensembles": {}, "final": {}, "unlabelled": None, "systems": FLOORS}
    config |= {"mixes": {"labels": ["risk", "factors"], "all": TASKS}, "folds": {"count": 3}}
    prepared = prepare(tiny_config(**config | changes), may_download=False)
    prepared.store()
    return prepared.plan


def test_tasks_that_were_not_annotated_are_stored_as_none_and_not_learnt(posts):
    skipped = posts.index % 3 > 0
    posts.loc[skipped, TASKS] = "not annotated"
    posts.loc[~skipped, "factors"] = "food"
    plan = planned(posts)
    stored = plan.posts("heldout")
    for task in TASKS:
        assert [answer is None for answer in stored[task]] == list(skipped)
    assert majority_answer(plan.codebook.tasks["factors"], list(stored["factors"])) == ["food"]
    for fold in plan.folds:
        run_score(plan, "tfidf", fold, "heldout")
    factors = read_folds(plan, "tfidf", "heldout", "factors")
    assert list(factors["probability"]) == list(factors["label"] == "food")
    risk = read_folds(plan, "tfidf", "heldout", "risk").pivot(index="row_id", columns="label")["probability"]
    assert (risk.idxmax(axis=1).to_numpy() == planted_posts(60)["risk"]).mean() > 0.7


def test_a_task_with_too_few_annotated_posts_stops_the_planning(posts):
    posts.loc[3:, "factors"] = "not annotated"
    with pytest.raises(Refusal, match=r"factors: 3 post\(s\) are annotated, in 1 fold"):
        planned(posts)


def test_gold_labels_with_gaps_do_not_pass_for_answers(posts):
    posts.to_csv("theirs.csv")
    posts.loc[::2, "risk"] = "not annotated"
    with pytest.raises(Refusal, match=r"columns\.risk"):
        planned(posts, systems={"theirs": {"kind": "imported", "mix": "all", "file": "theirs.csv"}})


def test_dropped_rows_show_in_every_table(posts):
    posts.loc[:1, "risk"] = "Hihg"
    plan = planned(posts, data={"bad_rows": "drop"}, systems={"majority": FLOORS["majority"]})
    for fold in plan.folds:
        run_score(plan, "majority", fold, "heldout")
    run_partial(plan)
    assert pd.read_parquet(plan.folder.metrics)["n"].max() == 58
    for task in TASKS:
        assert "2 bad row(s) of the labelled file were dropped" in plan.folder.table(task, "md").read_text()


def test_the_stored_audit_compares_the_files_and_knows_each_systems_cut(posts):
    posts = posts.rename(columns={"anon_user_id": "writer"})
    posts.loc[:3, ["row_id", "writer", "post"]].to_csv("unlabelled.csv")
    posts.loc[9, "post"] = "a " * 600
    plan = planned(
        posts,
        data={"columns": {"user": "writer"}},
        unlabelled="unlabelled.csv",
        final={"risk": "encoder"},
        mixes={"risk": ["risk"]},
        systems={"encoder": {"kind": "encoder", "backbone": "tiny", "mix": "risk"}},
    )
    assert json.loads(plan.folder.audit.read_text())["findings"] == [
        "2 user(s) are in both the labelled and the unlabelled file.",
        "4 labelled post(s) have a copy in the unlabelled file.",
        "About 1 post(s) are cut by a model that reads 512 tokens.",
    ]


def test_the_stored_audit_places_dropped_rows_and_quotes_none_of_their_cells(posts):
    posts.loc[0, "risk"] = "my quokka left"
    posts.loc[1, "factors"] = "['quokka']"
    audit = planned(posts, data={"bad_rows": "drop"}).folder.audit.read_text()
    assert "quokka" not in audit
    assert json.loads(audit)["dropped"] == ["row 2, column 'risk'", "row 3, column 'factors'"]
