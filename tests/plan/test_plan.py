import json

import pandas as pd
import pytest
from pydantic import create_model
from studies import tiny_config, write_inputs

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings, Scoring, Training
from riskfold.core.released_values import RELEASED_VALUES
from riskfold.core.storage import digest
from riskfold.plan.prepare import prepare
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.words.tfidf import TfidfEntry


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 30)
    posts = pd.read_csv("labelled.csv")
    pd.DataFrame({"row_id": posts["row_id"], "fold": posts.index // 15}).to_csv("folds.csv")


def prepared(**changes):
    return prepare(tiny_config(**{"folds": {"table": "folds.csv"}} | changes), may_download=False)


def digests(plan):
    return plan.train_job("tiny_all", 0).digest, plan.score_job("tiny_all", 0, "unlabelled").digest


def test_the_digests_of_released_results_stay_valid():
    """If this fails, upgrading would retrain every user's models."""
    assert digests(prepared().plan) == ("db0d093456824c72750571a8", "694cb0318402c42180974579")


def test_the_same_posts_saved_another_way_are_the_same_data():
    before = digests(prepared().plan)
    pd.read_csv("labelled.csv")[::-1].assign(extra=1).to_excel("labelled.xlsx")
    assert digests(prepared(labelled="labelled.xlsx").plan) == before


def test_renamed_users_and_reordered_lora_modules_retrain_nothing():
    before = prepared(folds={"count": 2}, training={"lora_modules": ["q_proj", "v_proj"]})
    before.store()
    posts = pd.read_csv("labelled.csv")
    posts.assign(anon_user_id=posts["anon_user_id"].map(digest)).to_csv("labelled.csv")
    after = prepared(folds={"count": 2}, training={"lora_modules": ["v_proj", "q_proj"]})
    assert digests(after.plan) == digests(before.plan)


def test_a_trial_on_a_sample_does_not_cost_the_study_its_folds():
    before = prepared(folds={"count": 2})
    before.store()
    prepared(folds={"count": 2}, data={"sample": 20}).store()
    posts = pd.read_csv("labelled.csv")
    posts.assign(risk=posts["risk"].sort_values().to_numpy()).to_csv("labelled.csv")
    assert prepared(folds={"count": 2}).plan.fold_job(0) == before.plan.fold_job(0)
    assert (
        prepared(folds={"count": 2}, results="new").plan.fold_job(0).digest != before.plan.fold_job(0).digest
    )


def test_a_file_in_place_of_the_results_folder_is_refused():
    with pytest.raises(Refusal, match=r"labelled\.csv is a file"):
        prepared(results="labelled.csv/out")


def test_a_scoring_setting_rescores_only_the_mixes_that_it_affects():
    old, new = prepared().plan, prepared(scoring={"max_new_tokens": 9}).plan
    assert [a == b for a, b in zip(digests(old), digests(new), strict=True)] == [True, False]
    assert old.score_job("tiny_risk", 0, "heldout") == new.score_job("tiny_risk", 0, "heldout")


def test_an_adapter_on_the_head_rescores_only_the_mixes_with_labels():
    mixes = {"all": ["risk", "evidence", "factors"], "risk": ["risk"], "evidence": ["evidence"]}
    grid = {"backbones": ["tiny"], "mixes": list(mixes)}
    plan = prepared(training={"lora_modules": ["lm_head"]}, mixes=mixes, grid=grid).plan
    marked = {
        mix: "with_head_adapter" in plan.score_job(f"tiny_{mix}", 0, "heldout").settings for mix in mixes
    }
    assert marked == {"all": True, "risk": True, "evidence": False}


def test_a_stored_plan_gives_the_same_jobs():
    first = prepared(
        mixes={"risk": ["risk"], "all": {"tasks": ["risk", "evidence", "factors"], "training": {"seed": 1}}}
    )
    first.store()
    again = prepare(json.loads(first.plan.path.read_text()), may_download=False).plan
    assert (again.path, again.tables_job(), digests(again)) == (
        first.plan.path,
        first.plan.tables_job(),
        digests(first.plan),
    )


def test_dropped_rows_and_samples_are_noted_for_every_table():
    posts = pd.read_csv("labelled.csv")
    posts.loc[0, "risk"] = None
    posts.to_csv("labelled.csv")
    assert prepared(data={"bad_rows": "drop", "sample": 20}).plan.notes == [
        "1 bad row(s) of the labelled file were dropped.",
        "A sample of 20 out of 29 posts.",
    ]


def test_more_votes_than_folds_is_refused():
    with pytest.raises(Refusal, match="min_votes: 3 is more than the 2 folds"):
        prepared(decisions={"min_votes": 3})


def test_every_kind_keeps_its_released_digests():
    """As version 0.1 computed them, for its smoke test too."""
    systems = {
        kind: {"kind": kind, "mix": "risk", "backbone": "tiny"} for kind in ("full", "encoder", "zero_shot")
    }
    systems |= {kind: {"kind": kind, "mix": "risk"} for kind in ("tfidf", "majority")}
    systems["hosted"] = {"kind": "hosted", "mix": "risk", "host": "lab"}
    systems["imported"] = {
        "kind": "imported",
        "mix": "risk",
        "file": "labelled.csv",
        "columns": {"risk": "risk"},
    }
    posts = pd.read_csv("labelled.csv")
    posts.assign(fold=posts.index // 3 % 3).to_csv("folds.csv")
    plan = prepared(systems=systems, hosts={"lab": {"model": "m", "url": "http://127.0.0.1:8000/v1"}}).plan
    jobs = [plan.prediction_jobs(name, "heldout")[0] for name in systems]
    jobs += [plan.smoke_job("tiny"), plan.system_smoke_job("full"), plan.system_smoke_job("encoder")]
    assert [job.digest[:8] for job in jobs] == [
        *("366f74ff", "1405cd9f", "2f58395e", "9490b6fe", "ca75ad5d", "be45b58b", "42dc191b"),
        *("d6d91012", "5985cd80", "4e49dc28"),
    ]


# The keys that each class had when it was first released.
FIRST_KEYS = {
    Training: "epochs examples_per_step learning_rate warmup_share weight_decay max_grad_norm loss_mean "
    "lora_rank lora_alpha lora_dropout lora_modules max_post_tokens seed",
    EncoderTraining: "epochs learning_rate examples_per_step warmup_share weight_decay max_grad_norm "
    "head_dropout max_tokens gamma_negative gamma_positive clip seed",
    Scoring: "max_new_tokens yes_above",
    BackboneSettings: "model revision quantisation dtype device gradient_checkpointing token_budget "
    "cache_budget resources",
}


@pytest.mark.parametrize(
    "settings", [Training().overridden(), EncoderTraining(), Scoring(), BackboneSettings(model="m")]
)
def test_a_new_option_enters_a_digest_only_when_it_is_used(settings, monkeypatch):
    monkeypatch.setitem(RELEASED_VALUES, "new_option", "as before")
    later = create_model("Later", __base__=type(settings), new_option=(str, "as before"))
    keys, before = settings.model_dump(), settings.digested()
    assert set(before) == set(FIRST_KEYS[type(settings)].split())
    assert later(**keys).digested() == later(**keys, new_option="as before").digested() == before
    assert later(**keys, new_option="better").digested() == before | {"new_option": "better"}


def test_a_better_default_cannot_pass_for_the_released_one():
    better = create_model("Better", __base__=TfidfEntry, min_users=(int, 5))
    released = TfidfEntry(mix="all").digested()
    assert better(mix="all", min_users=1).digested() == released
    assert better(mix="all").digested() == released | {"min_users": 5}
