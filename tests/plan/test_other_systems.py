"""Floors, imported answers and selection, from a config to their pooled tables."""

import numpy as np
import pandas as pd
import pytest
from planted import FACTORS, LEVELS
from sklearn.metrics import f1_score
from studies import tiny_config, write_inputs

from riskfold.api.files import Options, predict_file
from riskfold.combine.cross_fit import cross_fit
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.plan.pooling import pool, read_folds
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.final import run_predictor
from riskfold.run.jobs.systems import run_score
from riskfold.run.jobs.tables import run_partial

MIXES = {"risk": ["risk"], "factors": ["factors"], "labels": ["risk", "factors"]}
MIXES["all"] = ["risk", "evidence", "factors"]


@pytest.fixture(autouse=True)
def posts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 90)
    return pd.read_csv("labelled.csv", keep_default_na=False)


def planned(systems, **changes):
    config = {"grid": [], "mixes": MIXES, "ensembles": {}, "final": {}, "unlabelled": None}
    config |= {"folds": {"count": 3}, "systems": systems} | changes
    prepared = prepare(tiny_config(**config), may_download=False)
    prepared.store()
    return prepared.plan


def answers(plan, name, task):
    for member in plan.lineup.members(name):
        for fold in plan.folds_of(member):
            run_score(plan, member, fold, "heldout")
    table = pool(plan, name, "heldout", task, read_folds)[0]
    gold = plan.posts("heldout")[task]
    return cross_fit(plan.lineup.rule(name, task), table, gold).output.sort_index()


def imported(frame, mix="risk", file="theirs.csv", **keys):
    frame.to_csv(file, index=False)
    columns = {task: task for task in MIXES[mix]} | keys.pop("columns", {})
    return {"kind": "imported", "mix": mix, "file": file, "columns": columns, **keys}


def test_tfidf_finds_a_planted_signal_and_none_in_shuffled_labels(posts):
    systems = {"tfidf": {"kind": "tfidf", "mix": "labels"}}
    plan = planned(systems)
    assert (answers(plan, "tfidf", "risk").to_numpy() == posts["risk"]).mean() > 0.9
    # All three factors at once, which chance gets right for one post in seven.
    assert (answers(plan, "tfidf", "factors").map(repr).to_numpy() == posts["factors"]).mean() > 0.5
    # A word that only one post has would give its label away to a model that had seen it.
    shuffled = posts.assign(risk=np.random.default_rng(0).permutation(posts["risk"]))
    shuffled.assign(post=posts["post"] + " " + posts["row_id"]).to_csv("labelled.csv")
    assert (answers(planned(systems), "tfidf", "risk").to_numpy() == shuffled["risk"]).mean() < 0.5


def test_the_majority_is_that_of_the_training_folds(posts):
    folds = posts.index // 30
    posts.assign(fold=folds).to_csv("folds.csv")
    posts.assign(risk=np.where(posts.index < 40, "High", "Middle")).to_csv("labelled.csv")
    plan = planned({"majority": {"kind": "majority", "mix": "all"}}, folds={"table": "folds.csv"})
    # The second fold's teachers are split evenly, which goes to the first label.
    assert list(answers(plan, "majority", "risk")) == ["Middle"] * 60 + ["High"] * 30
    assert list(answers(plan, "majority", "evidence")) == [[]] * 90


@pytest.mark.parametrize("key", [["row_id"], ["post"], ["row_id", "post"]])
def test_imported_answers_find_their_posts_in_any_order_and_gaps_stay_missing(posts, key):
    posts = posts.assign(post=posts["post"] + " café " + posts["row_id"])
    posts.to_csv("labelled.csv")
    # As some programs save an accent.
    posts["post"] = posts["post"].str.normalize("NFD")
    theirs = posts[[*key, "evidence", "factors"]].assign(said=posts["risk"].mask(posts.index == 1))[:0:-1]
    plan = planned({"theirs": imported(theirs, "all", columns={"risk": "said"})})
    risk = answers(plan, "theirs", "risk")
    assert list(risk.isna()) == [True, True] + [False] * 88
    assert list(risk[2:]) == list(posts["risk"][2:])
    assert list(answers(plan, "theirs", "factors")[1:].map(repr)) == list(posts["factors"][1:])
    evidence = answers(plan, "theirs", "evidence")
    assert evidence.isna().iloc[0]
    assert ["; ".join(phrases) or "none" for phrases in evidence[1:]] == list(posts["evidence"][1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda posts: posts[["risk"]], "neither a row_id nor a post column"),
        (lambda posts: posts.assign(row_id=list(posts["row_id"][::-1])), "has another post there"),
        (lambda posts: posts[["risk"]].assign(row_id=posts.index), "answers none of the study's posts"),
        (lambda posts: posts[["risk"]].assign(post=posts["post"][0]), "one post different answers"),
        (lambda posts: posts.assign(risk="Hihg"), "did you mean 'High'"),
    ],
)
def test_answers_that_cannot_be_paired_stop_the_planning(posts, change, message):
    with pytest.raises(Refusal, match=f"(?s)systems.theirs: .*{message}"):
        planned({"theirs": imported(change(posts))})


@pytest.mark.parametrize("columns", [["row_id"], ["row_id", "post"]])
def test_ids_that_are_left_over_on_both_sides_stop_the_planning(posts, columns):
    theirs = posts[[*columns, "risk"]].replace({"P00007": "P7"})
    with pytest.raises(
        Refusal, match=r"1 id\(s\) that no post has, such as 'P7', and lacks 1, such as 'P00007'"
    ):
        planned({"theirs": imported(theirs)})
    plan = planned({"theirs": imported(posts[[*columns, "risk"]][9:])}, data={"sample": 60})
    assert 0 < answers(plan, "theirs", "risk").isna().sum() < 10


def test_own_labels_go_with_missing_answers_and_the_files_users(posts):
    theirs = posts.assign(truth=posts["factors"], factors=posts["factors"].mask(posts.index == 0))
    plan = planned({"theirs": imported(theirs, "factors", blank="missing", own_labels={"factors": "truth"})})
    stored = plan.stored(plan.own_files["theirs"])
    assert (stored["factors"].count(), stored["gold factors"].count(), stored["user"].nunique()) == (
        89,
        90,
        30,
    )


@pytest.mark.parametrize("task", ["evidence", "factors"])
def test_a_blank_list_means_what_the_user_says_and_na_is_missing(posts, task):
    posts.loc[:1, task] = ["", "N/A"]
    with pytest.raises(Refusal, match=f"row 2, column '{task}': .*set blank to none or missing"):
        planned({"theirs": imported(posts, "all")})
    for blank, missing in {"none": [1], "missing": [0, 1]}.items():
        given = answers(planned({"theirs": imported(posts, "all", blank=blank)}), "theirs", task)
        assert list(np.flatnonzero(given.isna())) == missing
        assert blank == "missing" or given.iloc[0] == []


def test_gold_labels_in_the_file_do_not_pass_for_answers(posts):
    entry = imported(posts.assign(said="Low")) | {"columns": {}}
    with pytest.raises(Refusal, match=r"(?s)looks like the gold labels.*columns\.risk"):
        planned({"theirs": entry})
    with pytest.raises(Refusal, match="that is the column of the answers"):
        planned({"theirs": entry | {"columns": {"risk": "said"}, "own_labels": {"risk": "Said"}}})
    posts.assign(risk="Low").to_csv(entry["file"])
    assert set(answers(planned({"theirs": entry}), "theirs", "risk")) == {"Low"}


def test_selection_needs_decided_members_and_misses_what_any_misses(posts):
    systems = {"a": imported(posts, "factors", "a.csv"), "b": imported(posts[2:], "factors", "b.csv")}
    best = {"best": {"members": ["a", "b"], "select": "nested"}}
    assert list(np.flatnonzero(answers(planned(systems, ensembles=best), "best", "factors").isna())) == [0, 1]
    with pytest.raises(Refusal, match="'b' gives probabilities"):
        planned(systems | {"b": {"kind": "tfidf", "mix": "factors"}}, ensembles=best)


def test_a_tied_vote_goes_to_the_higher_level(posts):
    systems = {"a": imported(posts), "b": imported(posts.assign(risk="Low"), file="b.csv")}
    plan = planned(systems, ensembles={"both": {"members": ["a", "b"]}})
    assert answers(plan, "both", "risk").tolist() == posts["risk"].tolist()
    run_partial(plan)
    assert (
        "In both, a tied vote went to the last in this order: Low,"
        in plan.folder.table("risk", "md").read_text()
    )


def test_an_imported_final_system_needs_answers_to_the_unlabelled_posts(posts):
    final = {"final": {"risk": "theirs"}, "unlabelled": "unlabelled.csv"}
    with pytest.raises(Refusal, match="give its unlabelled_file"):
        planned({"theirs": imported(posts)}, **final)
    plan = planned({"theirs": imported(posts, unlabelled_file="answers.csv")}, **final)
    run_score(plan, "theirs", NO_FOLD, "unlabelled")
    table = read_folds(plan, "theirs", "unlabelled", "risk").query("probability == 1")
    assert list(table["label"]) == list(pd.read_csv("answers.csv")["risk"]) * 3


@pytest.mark.parametrize("select", ["nested", "all_folds"])
def test_each_factor_comes_from_the_member_with_the_best_f1(posts, select):
    rng = np.random.default_rng(1)
    gold = np.array([[name in given for name in FACTORS] for given in posts["factors"]])
    said = gold ^ (rng.random((3, *gold.shape)) < 0.25)
    systems = {}
    for name, ticks in zip("abc", said, strict=True):
        cells = [repr(np.array(list(FACTORS))[row].tolist()) for row in ticks]
        systems[name] = imported(posts.assign(factors=cells), "factors", f"{name}.csv")
    plan = planned(systems, ensembles={"best": {"members": list(systems), "select": select}})
    folds = plan.posts("heldout")["fold"].to_numpy()

    def best(rows, label):
        return np.argmax([f1_score(gold[rows, label], ticks[rows, label]) for ticks in said])

    expected = {"nested": np.zeros_like(gold), "all_folds": np.zeros_like(gold)}
    for fold, label in np.ndindex(3, len(FACTORS)):
        for kind, rows in {"nested": folds != fold, "all_folds": folds >= 0}.items():
            expected[kind][folds == fold, label] = said[best(rows, label), folds == fold, label]
    assert (expected["nested"] != expected["all_folds"]).any()
    ours = [[name in given for name in FACTORS] for given in answers(plan, "best", "factors")]
    assert ours == expected[select].tolist()


def test_a_corrected_label_reruns_only_the_systems_that_learn(posts):
    systems = {
        kind: {"kind": kind, "mix": "risk"} | ({"backbone": "tiny"} if on_backbone else {})
        for kind, on_backbone in {"zero_shot": True, "encoder": True, "full": True, "tfidf": False}.items()
    }
    systems |= {"hosted": {"kind": "hosted", "mix": "risk", "host": "lab"}, "imported": imported(posts)}

    def digests():
        plan = planned(systems, hosts={"lab": {"model": "m", "url": "http://127.0.0.1:8000/v1"}})
        return {name: [job.digest for job in plan.prediction_jobs(name, "heldout")] for name in systems}

    before = digests()
    posts.loc[0, "risk"] = next(level for level in LEVELS if level != posts["risk"][0])
    posts.to_csv("labelled.csv")
    changed = {name: sum(map(str.__ne__, before[name], after)) for name, after in digests().items()}
    assert changed == {"zero_shot": 0, "encoder": 2, "full": 2, "tfidf": 2, "hosted": 0, "imported": 0}


def test_predict_refuses_a_kind_that_it_does_not_know(posts, tmp_path):
    plan = planned({"floor": {"kind": "majority", "mix": "risk"}}, final={"risk": "floor"})
    run_predictor(plan)
    record = storage.read_record(plan.folder.predictor)
    record["plan"]["study"]["systems"]["floor"]["kind"] = "of_a_later_release"
    storage.write_record(plan.folder.predictor, record.pop("digest"), **record)
    with pytest.raises(Refusal, match="there is no kind 'of_a_later_release'"):
        predict_file(plan.folder.root, tmp_path / "unlabelled.csv", tmp_path / "out.csv", Options())
