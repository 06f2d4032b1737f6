import contextlib
import random
import shutil
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from in_process import table
from planted import CODEBOOK, FILLER, LEVELS
from studies import StudyFolder

from riskfold.analysis.faithfulness import altered_posts, random_words
from riskfold.combine.combiners import Mean
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.faithfulness import faithfulness_inputs, faithfulness_job, rescore_job, rescoring_systems
from riskfold.plan.pooling import read_folds
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.faithfulness import _altered, measure_faithfulness, run_faithfulness, run_rescore
from riskfold.run.jobs.systems import run_score, run_train
from riskfold.run.jobs.tables import run_fold
from riskfold.run.jobs.workspaces import workspace
from riskfold.run.stale import retire_stale_results
from riskfold.store.store import Store

TABLE = "study/faithfulness"


def write_study(root, explains="risk", **changes):
    """Two planted words decide a post's level. `cause` quotes them, and `beside` quotes two others."""
    rng, rows = random.Random(0), []
    for number in range(90):
        level = rng.choice(list(LEVELS))
        words = [*rng.choices(FILLER, k=30), "red kite", phrase := f"{LEVELS[level]} {LEVELS[level]}s"]
        rng.shuffle(words)
        rows.append(
            {"row_id": f"P{number:02}", "anon_user_id": number // 3, "fold": number // 3 % 3}
            | {"post": " ".join(words), "risk": level, "evidence": phrase}
            | {"cause": phrase if number % 9 else "none", "beside": "red kite", "nothing": "none"}
        )
    posts = pd.DataFrame(rows)
    posts.assign(partly=posts["cause"].where(posts["fold"] > 0, "none")).to_csv(root / "posts.csv")
    tasks = {
        "risk": CODEBOOK["tasks"]["risk"],
        "evidence": CODEBOOK["tasks"]["evidence"] | {"explains": explains},
    }
    if not explains:
        del tasks["evidence"]["explains"]
    (root / "codebook.yaml").write_text(yaml.safe_dump(CODEBOOK | {"tasks": tasks}))
    imported = {"kind": "imported", "file": "posts.csv", "mix": "evidence"}
    systems = {
        name: imported | {"columns": {"evidence": name}} for name in ("cause", "beside", "partly", "nothing")
    }
    systems |= {"words": {"kind": "tfidf", "mix": "risk"}, "floor": {"kind": "majority", "mix": "risk"}}
    return {
        "study": "tiny",
        "codebook": "codebook.yaml",
        "labelled": "posts.csv",
        "results": str(root / "results/tiny"),
        "folds": {"table": "posts.csv"},
        "mixes": {"risk": ["risk"], "evidence": ["evidence"]},
        "systems": systems | changes.pop("systems", {}),
        "ensembles": {"both": {"members": ["words", "floor"]}},
        "final": {"risk": "words", "evidence": "cause"},
    } | changes


def planned(root, **changes):
    with contextlib.chdir(root):
        prepared = prepare(write_study(root, **changes), may_download=False)
    prepared.store()
    return prepared.plan


def finished(root, risk="words", evidence="cause", **changes):
    plan = planned(root, final={"risk": risk, "evidence": evidence}, **changes)
    for name in [evidence, *plan.lineup.members(risk)]:
        for fold in plan.folds_of(name):
            if plan.lineup.systems[name].traits.stores:
                run_train(plan, name, fold)
            run_score(plan, name, fold, "heldout")
    for name in rescoring_systems(plan, "evidence"):
        for fold in plan.folds:
            run_rescore(plan, "evidence", name, fold)
    run_faithfulness(plan)
    return plan


def estimates(plan):
    return {
        (measure, spans): draws.estimate()
        for measure, fall in measure_faithfulness(plan, "evidence").falls.items()
        for spans, draws in (vars(fall) | {"difference": fall.evidence.minus(fall.random)}).items()
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("plain"))


def texts(post, phrases):
    posts = pd.DataFrame({"post": [post], "fold": 0}, index=["a"])
    altered = altered_posts(posts, pd.Series({"a": [(post.index(text), text) for text in phrases]}))
    return list(altered.loc[altered["spans"] == "evidence", "text"])


def test_evidence_is_taken_out_in_whole_words_and_the_rest_stays_as_it_was():
    assert texts("a b,\nc  d (e f). g", ["e f"]) == ["a b,\nc  d g", "(e f)."]
    assert texts("a b c d e", ["e", "b c", "a b", "b"]) == ["d", "a b c e"]
    assert texts("a b", ["a b"]) == ["", "a b"]
    assert texts("今天我很累了", ["很累"]) == ["今天我 了", "很累"]
    assert texts("累了。」ok", ["。"]) == ["累了 」ok", "。"]
    assert texts("ང་ཐང་ཆད", ["ཆད"]) == ["ང་ཐང་", "ཆད"]
    assert texts("a b", []) == []


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(0, 9), st.text())
def test_random_spans_match_the_evidence_in_number_and_length(lengths, spare, seed):
    count, like = sum(lengths) + spare, [range(length) for length in lengths]
    runs = random_words(count, like, seed)
    words = [word for run in runs for word in run]
    assert sorted(map(len, runs)) == sorted(lengths)
    assert words == sorted(set(words) & set(range(count)))
    assert runs == random_words(count, like, seed)


def test_every_placing_of_random_spans_is_as_likely():
    placings = Counter(tuple(random_words(4, [range(1), range(2)], str(seed))) for seed in range(3000))
    assert list(placings.values()) == pytest.approx([500] * 6, abs=70)


def test_the_planted_phrase_carries_the_level_and_random_spans_do_not(plain):
    found = estimates(plain)
    assert found["comprehensiveness", "evidence"].low > 0.3
    assert abs(found["comprehensiveness", "random"].value) < 0.07
    assert found["comprehensiveness", "difference"].low > 0.25
    assert found["sufficiency", "evidence"].high < 0 < 0.25 < found["sufficiency", "random"].low
    assert found["sufficiency", "difference"].high < -0.25
    last = table(plain, TABLE)["evidence"]
    assert (last["measure"], last["posts"]) == ("sufficiency", "80")
    for column in ("evidence", "random", "difference"):
        estimate = found["sufficiency", column]
        shown = [float(last[column + part]) for part in ("", " low", " high")]
        assert shown == pytest.approx([estimate.value, estimate.low, estimate.high], abs=1e-4)


def test_comprehensiveness_is_what_each_folds_model_gives_by_hand(plain):
    posts, system, falls = plain.posts("heldout"), plain.lineup.systems["words"], []
    for fold, rows in posts[np.arange(90) % 9 > 0].groupby("fold"):
        scorer = system.open(workspace(plain, system, fold, "heldout", []))
        for row in rows.itertuples():
            removed = row.post.replace(row.evidence[0], "")
            whole, rest = scorer.outputs("risk", {"whole": row.post, "rest": removed}).values()
            falls.append(max(whole) - rest[np.argmax(whole)])
    assert estimates(plain)["comprehensiveness", "evidence"].value == pytest.approx(np.mean(falls))


def test_evidence_that_the_model_does_not_use_is_no_better_than_random(tmp_path):
    found = estimates(finished(tmp_path, evidence="beside"))
    assert abs(found["comprehensiveness", "evidence"].value) < 0.02
    assert found["comprehensiveness", "difference"].low < 0 < found["sufficiency", "difference"].high


def test_an_ensemble_with_a_floor_falls_half_as_far(plain, tmp_path):
    plan = finished(tmp_path, risk="both")
    # The floor's vote decides every post, so the label is not that of `words`.
    said = read_folds(plan, "floor", "heldout", "risk").query("probability == 1").set_index("row_id")["label"]
    system, falls = plan.lineup.systems["words"], []
    for fold, rows in plan.posts("heldout")[np.arange(90) % 9 > 0].groupby("fold"):
        scorer = system.open(workspace(plan, system, fold, "heldout", []))
        for row in rows.itertuples():
            whole, kept = scorer.outputs("risk", {"whole": row.post, "kept": row.evidence[0]}).values()
            label = system.labels("risk").index(said[row.Index])
            falls.append((whole[label] - kept[label]) / 2)
    assert estimates(plan)["sufficiency", "evidence"].value == pytest.approx(np.mean(falls))


def test_a_combiner_that_learns_treats_altered_posts_as_it_did_the_whole_ones(plain, tmp_path, monkeypatch):
    def apply(self, members):
        assert set(members["fold"]).isdisjoint(self.fitted["folds"])
        return members[members["member"] == "words"].drop(columns="member")

    monkeypatch.setattr(Mean, "learns", True)
    monkeypatch.setattr(Mean, "learn", lambda self, members, gold: {"folds": list(set(members["fold"]))})
    monkeypatch.setattr(Mean, "apply", apply)
    assert estimates(finished(tmp_path, risk="both")) == estimates(plain)


@pytest.mark.parametrize(("evidence", "posts"), [("partly", "60"), ("nothing", "0")])
def test_a_fold_or_a_study_may_have_no_evidence(tmp_path, evidence, posts):
    assert table(finished(tmp_path, evidence=evidence), TABLE)["evidence"]["posts"] == posts


@pytest.mark.parametrize("kind", ["qlora", "zero_shot"])
def test_a_language_model_rescores_and_the_table_says_that_it_cut_posts(tmp_path, tiny_model, kind):
    plan = finished(
        tmp_path,
        risk="model",
        backbones={
            "tiny": {"model": str(tiny_model()), "dtype": "float32", "device": "cpu", "quantisation": "none"}
        },
        training={"epochs": 1, "max_post_tokens": 16},
        systems={"model": {"kind": kind, "backbone": "tiny", "mix": "risk"}},
    )
    assert table(plan, TABLE)["evidence"]["posts"] == "80"
    assert "longer than model can read" in plan.folder.table(TABLE, "md").read_text()


@pytest.mark.parametrize(("release", "alone"), [(None, "ﾉ"), ("0.2.0", "(ﾉo_o)")])
def test_an_upgraded_folder_alters_posts_as_its_release_did(tmp_path, release, alone):
    plan = planned(tmp_path)
    if release:
        storage.write_json(plan.folder.plan("earlier"), {"riskfold": release})
    posts = pd.DataFrame({"post": ["so (ﾉo_o) it goes"], "fold": [0]}, pd.Index(["a"], name="row_id"))
    heldout = Mock(posts=posts, located_phrases=lambda *_: pd.Series({"a": [(4, "ﾉ")]}))
    assert alone in set(_altered(plan, heldout, "evidence")["text"])


def test_scores_of_other_evidence_are_refused(plain, monkeypatch):
    monkeypatch.setattr("riskfold.analysis.faithfulness.random_words", lambda count, like, seed: like)
    with pytest.raises(Refusal, match="other evidence"):
        run_faithfulness(plain)


THEIRS = {"kind": "imported", "file": "posts.csv", "mix": "risk", "columns": {"risk": "risk"}}
HOSTED = {
    "hosts": {"lab": {"model": "never asked", "url": "http://127.0.0.1/v1"}},
    "systems": {"floor": {"kind": "hosted", "host": "lab", "mix": "risk"}},
}
BOTH = {"final": {"risk": "both", "evidence": "cause"}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"explains": None}, "tasks.evidence.explains"),
        ({"final": {"risk": "words"}}, "final.evidence: name"),
        ({"final": {"evidence": "cause"}}, "final.risk: name"),
        (BOTH | {"systems": {"floor": THEIRS}}, "final.risk: floor cannot answer new posts"),
        (BOTH | HOSTED, "final.risk: floor would send"),
    ],
)
def test_a_study_that_cannot_have_the_table_is_told_the_key(tmp_path, changes, message):
    plan = planned(tmp_path, **changes)
    retire_stale_results(plan)
    with pytest.raises(Refusal, match=message):
        faithfulness_inputs(plan)


@pytest.mark.parametrize(
    ("changes", "rescores", "rebuilds"),
    [
        ({"not_run": ["beside"]}, False, False),
        ({"intervals": {"seed": 1}}, False, True),
        ({"decisions": {"rule": "threshold"}}, False, True),
        ({"final": {"risk": "words", "evidence": "beside"}}, True, True),
        ({"systems": {"words": {"kind": "tfidf", "mix": "risk", "inverse_penalty": 1}}}, True, True),
    ],
)
def test_only_what_a_change_bears_on_goes_stale(plain, tmp_path, changes, rescores, rebuilds):
    shutil.copytree(plain.folder.root, tmp_path / "results/tiny")
    plan = planned(tmp_path, **changes)
    assert rescore_job(plan, "evidence", "words", 0).is_done() != rescores
    assert faithfulness_job(plan).is_done() != rebuilds
    retire_stale_results(plan)
    assert plan.folder.table(TABLE, "md").exists() != rebuilds


def test_the_table_is_moved_aside_when_a_fold_behind_it_runs_again(plain, tmp_path):
    shutil.copytree(plain.folder.root, tmp_path / "results/tiny")
    plan = planned(tmp_path)
    for name, stays in [("floor", True), ("words", False)]:
        retire_stale_results(plan, [plan.score_job(name, 1, "heldout")])
        assert plan.folder.table(TABLE, "md").exists() == stays


def test_a_rescoring_is_due_once_its_evidence_was_scored_again(plain, tmp_path):
    shutil.copytree(plain.folder.root, tmp_path / "results/tiny")
    plan = planned(tmp_path)
    for fold in plan.folds:
        run_fold(plan, fold)
    job = rescore_job(plan, "evidence", "words", 0)
    assert Store(plan.folder).status(job).state == "done"
    run_score(plan, "cause", plan.folds_of("cause")[0], "heldout")
    assert Store(plan.folder).status(job).cause == "an input was made again"


def test_the_target_runs_on_request_and_only_once(plain, tmp_path):
    study = StudyFolder.of_workflow(tmp_path)
    study.write("config.yaml", write_study(tmp_path))
    study.snakemake("faithfulness")
    path = plain.folder.table(TABLE, "md")
    assert (study.results / path.relative_to(plain.folder.root)).read_text() == path.read_text()
    assert not study.planned("faithfulness")
    shutil.rmtree(study.results / "faithfulness/evidence/words/fold1")
    assert not {"rescore_local", "faithfulness"} & set(study.planned_rules())

    adapter = {
        "backbones": {"big": {"model": "never/fetched"}},
        "systems": {"words": {"backbone": "big", "mix": "risk"}},
    }
    study.write("config.yaml", write_study(tmp_path, **adapter))
    text = study.snakemake("faithfulness", "--dry-run")
    assert "gpu=1" in text.split("rule rescore:")[1].split("\n\n")[0]
    study.write("config.yaml", write_study(tmp_path, final={}))
    assert "final.risk: name" in study.snakemake("faithfulness", "--dry-run", status=2)
