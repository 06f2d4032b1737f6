"""One model in place of folds times members: `refit`, and a student of an ensemble."""

import contextlib
import shutil
from pathlib import Path

import pandas as pd
import pytest
from in_process import methods_text, notes, posts, run, write_study
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.core.predictions import hard_output
from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.prepare import prepare
from riskfold.report import catalogue
from riskfold.report.render import pages
from riskfold.report.text import findings, methods
from riskfold.report.text.sentences import plain
from riskfold.run.export import export_bundle
from riskfold.run.jobs.corpus.answers import run_answer
from riskfold.run.jobs.corpus.posts import run_read
from riskfold.run.jobs.corpus.scores import run_score as score_shard
from riskfold.run.jobs.corpus.summary import run_summary
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.systems import run_score
from riskfold.run.jobs.tables import read_scoreboard
from riskfold.run.jobs.workspaces import workspace
from riskfold.systems import majority

pytestmark = pytest.mark.xdist_group("one model")

# Three users write it in each file, and they may be the same three.
IN_BOTH_FILES = "xqzvkw"
WORDS = {"kind": "tfidf", "mix": "labels"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("one model")
    config = write_study(root, results="results", comparisons=[], intervals={"resamples": 100})
    labelled, transfer = pd.read_csv(root / "labelled.csv", keep_default_na=False), posts(90, 5, "U")
    labelled.loc[::4, "risk"] = "Middle"
    for frame in (labelled, transfer):
        frame.loc[30:38, "post"] += f" {IN_BOTH_FILES}"
    transfer.loc[1, "post"] = labelled.loc[50, "post"].upper()
    transfer.loc[2, "anon_user_id"] = "writerT3"
    labelled.to_csv(root / "labelled.csv", index=False)
    # With the ids of the labelled posts.
    transfer.assign(row_id=labelled["row_id"])[["row_id", "anon_user_id", "post"]].to_csv(
        root / "transfer.csv", index=False
    )
    config |= {
        "refit": True,
        "transfer": "transfer.csv",
        "corpus": "test.csv",
        "systems": {
            "loose": WORDS,
            "tight": WORDS | {"inverse_penalty": 0.1},
            "small": WORDS | {"teacher": "pair", "min_users": 5},
            "majority": {"kind": "majority", "mix": "all"},
            "first": config["systems"]["first"],
        },
        "ensembles": {
            "pair": {"members": ["loose", "tight"]},
            "mixed": {"members": ["loose", "first"], "tasks": ["risk"]},
        },
        "test": {"file": "test.csv", "systems": ["loose", "mixed"]},
        "final": {"risk": "small", "evidence": "majority", "factors": "small"},
    }
    with contextlib.chdir(root):
        run(root, config, pages=False)
    return root, config


@pytest.fixture
def config(original, tmp_path, monkeypatch):
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return original[1]


def planned(config, **changes):
    return prepare(config | changes, may_download=False).plan


def probabilities(path):
    return pd.read_parquet(path).pivot(index="row_id", columns="label", values="probability")


def by_scikit_learn(training, texts, inverse_penalty=10):
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    model = make_pipeline(features, LogisticRegression(C=inverse_penalty, class_weight="balanced"))
    model.fit(training["post"], training["risk"])
    return pd.DataFrame(model.predict_proba(texts), texts.index, model.classes_)


def test_the_report_says_who_was_taught_and_who_was_refitted(config):
    plan = planned(config)
    scoreboard = read_scoreboard(plan, _read_further(plan))
    taught = "It was trained on the labelled posts and on the predictions of pair"
    assert any(taught in plain(sentence) for sentence in findings.what_each_system_is(scoreboard))
    assert "small (tfidf, taught by pair;" in pages.model_card(scoreboard, {}, [])
    assert "we retrained “loose”, “tight”, “small” and “majority” on" in methods_text(scoreboard)
    scoreboard.lineup = planned(config, final={"risk": "loose"}, corpus=None).lineup
    assert "we retrained “loose” on" in " ".join(methods.final(scoreboard))


def test_a_refitted_system_is_one_model_of_all_labelled_posts(config):
    labelled, test = (pd.read_csv(name, index_col="row_id") for name in ("labelled.csv", "test.csv"))
    found = probabilities("results/predictions/loose/test/risk.parquet")
    assert found.to_numpy() == pytest.approx(by_scikit_learn(labelled, test["post"]).to_numpy(), abs=1e-3)
    # Answers that have no folds join that one model.
    given = probabilities("results/predictions/first/test/risk.parquet")
    mixed = probabilities("results/predictions/mixed/test/risk.parquet")
    assert mixed.to_numpy() == pytest.approx((found + given).to_numpy() / 2)
    plan = planned(config)
    tested = catalogue.further_tables(plan)["test/risk"](read_scoreboard(plan, _read_further(plan)))
    assert "retrained on all labelled posts" in " ".join(tested.notes)


def test_refit_leaves_the_held_out_jobs_and_changes_all_that_answers_new_posts(config):
    plans = planned(config), planned(config, refit=False)
    for name in plans[0].lineup.systems:
        with_it, without = ([job.digest for job in plan.prediction_jobs(name, "heldout")] for plan in plans)
        assert with_it == without
    assert len({plan.final_digest() for plan in plans}) == 2
    assert len({plan.pool_job("first", "test", "risk").digest for plan in plans}) == 2
    corpora = [CorpusPlan.find(plan) for plan in plans]
    assert len({one.score_job("small", *one.shards.values()).digest for one in corpora}) == 2


def test_a_student_learns_what_its_own_folds_teachers_say(config):
    plan = planned(config)
    labelled = pd.read_csv("labelled.csv", index_col="row_id")
    known = labelled[pd.read_parquet("results/folds.parquet").set_index("row_id")["fold"] != 1]
    transfer = pd.read_csv("transfer.csv")["post"].drop([1, 2])
    mean = by_scikit_learn(known, transfer) + by_scikit_learn(known, transfer, 0.1)
    taught = workspace(plan, plan.lineup.systems["small"], 1, "heldout", []).training_posts()
    assert taught["post"].tolist() == [*known["post"], *transfer]
    assert taught["risk"].tolist() == [*known["risk"], *mean.idxmax(axis=1)]
    assert "88 unlabelled posts" in notes(plan, "risk") and "2 more unlabelled" in notes(plan, "risk")


def test_a_teachers_phrases_are_taught_and_a_missing_answer_is_not(config, monkeypatch):
    def outputs(scorer, task, posts):
        given = {"risk": "High", "factors": None, "evidence": ["red kite"]}
        asked = scorer.codebook.tasks[task]
        return {row_id: hard_output(given[task], asked, post) for row_id, post in posts.items()}

    monkeypatch.setattr(majority._MajorityScorer, "outputs", outputs)
    pupil = {"kind": "majority", "mix": "all", "teacher": "majority"}
    prepared = prepare(config | {"systems": config["systems"] | {"pupil": pupil}}, may_download=False)
    prepared.store()
    run_score(plan := prepared.plan, "majority", 0, "transfer")
    taught = workspace(plan, plan.lineup.systems["pupil"], 0, "heldout", []).training_posts()[-88:]
    assert taught["evidence"].tolist() == [
        ["red kite"] if "red kite" in post else [] for post in taught["post"]
    ]
    assert any(taught["evidence"]) and set(taught["risk"]) == {"High"} and set(taught["factors"]) == {None}


def test_a_folds_labels_change_nothing_of_its_student(config):
    def student(plan):
        jobs = plan.prediction_jobs("small", "heldout")
        return [
            (job.digest, [probabilities(job.table(task)).to_dict() for task in job.tasks]) for job in jobs
        ]

    before = student(planned(config))
    labelled = pd.read_csv("labelled.csv", keep_default_na=False, index_col="row_id")
    in_fold = pd.read_parquet("results/folds.parquet").set_index("row_id")["fold"] == 1
    labelled.loc[in_fold, ["risk", "factors"]] = ["High", "['food']"]
    labelled.to_csv("labelled.csv")
    for folder in ("systems", "store"):
        shutil.rmtree(Path("results", folder))
    (prepared := prepare(config, may_download=False)).store()
    plan = prepared.plan
    for fold in plan.folds:
        for name, split in (("loose", "transfer"), ("tight", "transfer"), ("small", "heldout")):
            run_score(plan, name, fold, split)
    for part in (0, 1):
        same = [old[part] == new[part] for old, new in zip(before, student(plan), strict=True)]
        assert same == [False, True, False]


@pytest.mark.parametrize(("column", "taught"), [("anon_user_id", 87), ("Author", 87), ("who", 88)])
def test_transfer_posts_have_their_users_found_or_missed_aloud_and_no_placeholder(config, column, taught):
    transfer = pd.read_csv("transfer.csv").rename(columns={"anon_user_id": column})
    transfer.loc[70, "post"] = "[removed]"
    transfer.to_csv("transfer.csv", index=False)
    notes = " ".join(planned(config).notes)
    assert f"predictions for {taught} unlabelled posts" in notes and "1 that only say [removed]" in notes
    assert ("That file has no user column" in notes) == (column == "who")


def test_a_student_reruns_with_its_teacher_and_not_with_its_name(config):
    def digest(**changes):
        return planned(config, **changes).score_job("small", 0, "heldout").digest

    systems, ensembles = config["systems"], config["ensembles"]
    renamed = systems | {"small": systems["small"] | {"teacher": "duo"}}
    assert digest() == digest(systems=renamed, ensembles=ensembles | {"duo": ensembles["pair"]})
    assert digest() != digest(systems=systems | {"tight": WORDS | {"inverse_penalty": 1}})
    before = digest()
    pd.read_csv("transfer.csv")[:-1].to_csv("transfer.csv", index=False)
    assert digest() != before


@pytest.mark.parametrize(("final", "learnt"), [("small", 50), ("loose", 30)])
def test_the_prevalence_leaves_out_the_posts_that_the_final_system_learnt_from(config, final, learnt):
    seen = [
        *pd.read_csv("labelled.csv")["post"][:30].str.upper(),
        *pd.read_csv("transfer.csv")["post"][10:30],
    ]
    unseen = [f"{post} anew" for post in seen[:40]]
    pd.DataFrame({"post": [*seen, *unseen]}).to_csv("forum.csv", index=False)
    changes = {"corpus": "forum.csv", "final": {"risk": final}, "test": None}
    (corpus := CorpusPlan.find(run(Path.cwd(), config | changes, pages=False))).store()
    (key,), (shard,) = corpus.files, corpus.shards
    run_read(corpus.plan, key)
    score_shard(corpus.plan, final, shard)
    run_answer(corpus.plan, shard)
    run_summary(corpus.plan)
    assert len(pd.read_parquet("results/scored_corpus/dataset")) == 90
    assert set(pd.read_csv("results/tables/prevalence.csv")["posts"]) == {90 - learnt}
    assert f"{learnt} post(s) have the text of one" in Path("results/tables/prevalence.md").read_text()


def test_predict_a_bundle_and_a_corpus_all_give_the_refitted_students_answers(config):
    corpus = CorpusPlan.find(planned(config))
    corpus.store()
    run_read(corpus.plan, *corpus.files)
    for name in corpus.tasks_of:
        score_shard(corpus.plan, name, *corpus.shards)
    run_answer(corpus.plan, *corpus.shards)
    dataset = pd.read_parquet("results/scored_corpus/dataset")
    scored = probabilities("results/systems/small/fold3/test/risk.parquet")
    predict_file(Path("results"), Path("test.csv"), Path("study.parquet"), Options())
    export_bundle(Path("results"), Path("bundle"), {})
    shutil.rmtree("results")
    Path("transfer.csv").unlink()
    predict_file(Path("bundle"), Path("test.csv"), Path("bundle.parquet"), Options())

    expected = pd.read_parquet("study.parquet")
    assert expected["risk p(High)"].tolist() == pytest.approx(scored["High"].tolist())
    pd.testing.assert_frame_equal(pd.read_parquet("bundle.parquet"), expected)
    pd.testing.assert_frame_equal(dataset[list(expected)], expected)
    models = sorted(
        path.relative_to("bundle/systems").as_posix() for path in Path().glob("bundle/systems/*/*")
    )
    assert models == ["majority/fold3", "small/fold3"]
    content = b"".join(path.read_bytes() for path in Path("bundle").rglob("*.*"))
    assert IN_BOTH_FILES.encode() not in content and b"transfer.csv" not in content


@pytest.mark.parametrize(
    ("student", "changes", "message"),
    [
        ({}, {"transfer": None}, "give a file of unlabelled posts"),
        ({}, {"transfer": "labelled.csv"}, "Give posts by other writers"),
        ({}, {"not_run": ["tight"]}, "switch its student off too"),
        ({}, {"validation": "test.csv"}, "one model already"),
        ({}, {"decisions": {"min_votes": 2}}, "with refit, one model answers"),
        ({"teacher": "piar"}, {}, "pair"),
        ({"teacher": "small"}, {}, "a student itself"),
        ({"teacher": "mixed"}, {}, "answers from a file"),
        ({"user_share": 0.5}, {}, "user_share"),
        ({"teacher": "stack"}, {}, "fitted to out-of-fold"),
        ({"teacher": "best"}, {}, "fitted to out-of-fold"),
    ],
)
def test_what_would_leak_or_cannot_work_is_refused(original, monkeypatch, student, changes, message):
    root, config = original
    monkeypatch.chdir(root)
    fitted = {method: {"members": ["loose", "tight"], "method": method} for method in ("stack", "best")}
    systems = config["systems"] | {"small": config["systems"]["small"] | student}
    with pytest.raises(Refusal, match=message):
        planned(config, systems=systems, ensembles=config["ensembles"] | fitted, **changes)
