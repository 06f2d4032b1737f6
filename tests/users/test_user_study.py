"""A study with tasks of both units, and one of users alone: from the tables to `predict` and the page."""

import json
import re

import in_process
import numpy as np
import pandas as pd
import pytest
from erisk import erde, latency_f1
from planted_users import SIGNAL, many_words, timelines, write_study
from playwright.sync_api import expect
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from riskfold import Predictor, Refusal, load_results
from riskfold.analysis.commands.compare import compare_studies
from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.analysis.heldout import HeldOut
from riskfold.api.files import Options, predict_file
from riskfold.run.compared import read_side
from riskfold.run.export import export_bundle
from riskfold.run.jobs.tables import read_heldout

pytestmark = pytest.mark.xdist_group("users")

WORDS = many_words(60)
LABELLED, NEW = timelines(60, 8, words=WORDS), timelines(24, 8, 1, "N", WORDS)
# Some users at risk show no sign, so that no score is perfect.
for frame in (LABELLED, NEW):
    frame.loc[frame["user"].str.endswith("1"), "risk"] = "at risk"
SYSTEMS = {
    "words": {"kind": "tfidf", "mix": "all", "min_users": 5},
    "loose": {"kind": "tfidf", "mix": "all", "min_users": 5, "inverse_penalty": 1},
    "floor": {"kind": "majority", "mix": "all"},
}


def finished(root, tasks, **changes):
    NEW.to_csv(root / "new.csv", index=False)
    ensembles = {method: {"members": ["words", "loose"], "method": method} for method in ("mean", "stack")}
    files = {"test": {"file": "new.csv", "systems": ["words"]}, "unlabelled": "new.csv"}
    config = write_study(root, LABELLED, tasks, systems=SYSTEMS, ensembles=ensembles, **files) | changes
    return in_process.run(root, config)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return finished(
        tmp_path_factory.mktemp("alone"),
        ["risk"],
        final={"risk": ["stack", "mean"]},
        decisions={"tasks": {"risk": {"rule": "best_metric"}}},
        comparisons=[{"systems": ["words", "floor"], "metric": "latency_f1"}],
    )


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return finished(
        tmp_path_factory.mktemp("both"),
        ["risk", "topics", "weather"],
        final={"risk": "mean", "topics": "words", "weather": "words"},
        refit=True,
        predict={"calibrate": True, "defer": 0.2},
    )


@pytest.mark.parametrize("test", [None, "test"])
def test_scores_count_users(both, test):
    results, users = load_results(both.folder.root, test), 24 if test else 60
    scores = results.scores.query("system == 'words'").set_index(["task", "metric"])
    assert [scores["n"][task, "macro_f1"] for task in ("risk", "topics", "weather")] == [
        users,
        users,
        8 * users,
    ]
    last = results.posts.dropna(subset="risk")
    assert set(last.index) == set((NEW if test else LABELLED).query("day == 8")["row_id"])
    stated = results.probabilities.query("system == 'words' and label == 'at risk'").set_index("row_id")
    assert scores["value"]["risk", "auroc"] == pytest.approx(
        roc_auc_score(last["risk"] == "at risk", stated["probability"][last.index])
    )
    assert scores["value"]["risk", "balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(last["risk"], last["words risk"])
    )
    assert scores["value"]["topics", "mean_auroc"] > 0.9


def test_tables_say_users_where_they_count_users(both, alone):
    assert in_process.table(both, "details/risk")["words"]["users"] == "60"
    assert in_process.table(both, "details/weather")["words"]["posts"] == "480"
    assert in_process.table(both, "final")["risk"]["posts or users"] == "60"
    assert in_process.table(alone, "study/data")["posts"]["labelled"] == "480"
    assert "on 24 test users" in alone.folder.table("study/test", "md").read_text()
    counted = set()
    for path in alone.folder.tables.glob("**/*.md"):
        if path.parent.name != "study" or path.stem.startswith(("test", "comparisons")):
            assert "with no label" not in path.read_text() and ("§" in path.read_text()) == (
                "deferral" in path.parts
            )
            counted |= set(re.findall(r"\w+ posts?\b(?! read| hoc)", path.read_text()))
    assert counted <= {"per post", "million posts"}


def test_an_ensembles_history_is_that_of_its_members(both):
    histories = load_results(both.folder.root).histories.query("task == 'risk' and label == 'at risk'")
    wide = histories.pivot(index="row_id", columns="system", values="probability")
    assert wide["mean"].to_numpy() == pytest.approx((wide["words"] + wide["loose"]).to_numpy() / 2)
    places = histories.query("system == 'stack'").set_index("row_id")["posts_read"]
    assert places.to_dict() == LABELLED.set_index("row_id")["day"].to_dict()


def test_alarms_follow_the_histories_and_score_as_erisk_defines(alone):
    heldout, results = read_heldout(alone), load_results(alone.folder.root)
    histories = results.histories.query("system == 'words' and label == 'at risk'").sort_values("posts_read")
    truths, delays = [], []
    for _, rows in histories.groupby("user"):
        last = results.posts.loc[rows["row_id"].iloc[-1]]
        fitted = heldout.alarmed("words", "risk").per_fold[last["fold"]].fitted
        above = rows[(rows["probability"] > fitted["threshold"]) & (rows["posts_read"] >= fitted["wait"])]
        truths.append(last["risk"] == "at risk")
        delays.append(above["posts_read"].iloc[0] if len(above) else None)
    scores = results.scores.query("system == 'words'").set_index("metric")["value"]
    expected = [erde(truths, delays, 5), erde(truths, delays, 50), latency_f1(truths, delays)]
    assert list(scores[["erde_5", "erde_50", "latency_f1"]]) == pytest.approx(expected)
    assert expected[-1] > 0.6
    assert load_results(alone.folder.root, "test").scores.query("metric == 'latency_f1'")["value"].min() > 0.6
    assert alone.folder.figure("alarms/risk", "pdf").exists()


@pytest.mark.parametrize("name", ["words", "stack", "best_of_risk"])
def test_a_folds_labels_change_none_of_its_alarms(alone, name):
    heldout = read_heldout(alone)
    posts, other = heldout.posts, {"at risk": "control", "control": "at risk"}
    flipped = posts.assign(risk=posts["risk"].mask(posts["fold"] == 0, posts["risk"].map(other)))
    before, after = (
        heldout.alarms(name, "risk"),
        HeldOut(heldout.tables, flipped, alone.study, alone.codebook).alarms(name, "risk"),
    )
    in_fold = posts["fold"][before.index] == 0
    assert before[in_fold].equals(after[in_fold]) and not before.equals(after)


def predicted(folder, frame, tmp_path, name="out", **options):
    frame.to_csv(tmp_path / f"{name}-in.csv", index=False)
    predict_file(folder, tmp_path / f"{name}-in.csv", tmp_path / f"{name}.csv", Options(**options))
    return pd.read_csv(tmp_path / f"{name}.csv")


def test_predict_gives_a_row_for_each_user_however_the_file_is_laid_out(alone, tmp_path, monkeypatch):
    export_bundle(alone.folder.root, tmp_path / "bundle", {})
    first = predicted(alone.folder.root, NEW, tmp_path).set_index("user").sort_index()
    assert len(first) == 24 and set(first["posts read"]) == {8}
    submission = pd.read_csv(alone.folder.submission).set_index("row_id")["risk"]
    assert submission.to_dict() == first.set_index("row_id")["risk"].to_dict()

    monkeypatch.setattr("riskfold.predict.final_system.BATCH_POSTS", 20)
    listed = NEW.groupby("user")["post"].agg(lambda posts: json.dumps(list(posts))).reset_index()
    others = [
        predicted(tmp_path / "bundle", NEW[["user", "post"]][::-1], tmp_path, "unordered").set_index("user"),
        predicted(tmp_path / "bundle", listed, tmp_path, "listed", rate_match=True).set_index("user"),
        Predictor.load(tmp_path / "bundle").predict(NEW["post"], users=NEW["user"]),
    ]
    for other in others:
        assert other["risk"].to_dict() == first["risk"].to_dict()
        assert other["risk p(at risk)"].to_dict() == pytest.approx(first["risk p(at risk)"].to_dict())
    with pytest.raises(Refusal, match="as `users`"):
        Predictor.load(tmp_path / "bundle").predict(NEW["post"])
    with pytest.raises(Refusal, match="has no user column"):
        predicted(tmp_path / "bundle", NEW[["post"]], tmp_path, "nameless")


def test_beside_a_task_of_posts_a_users_answer_is_on_each_of_their_rows(both, tmp_path):
    answers = predicted(both.folder.root, NEW, tmp_path).set_index("row_id").loc[NEW["row_id"]]
    of_users = ["risk", "topics", "risk calibrated p(at risk)", "risk deferred"]
    assert (answers.groupby("user")[of_users].nunique(dropna=False) == 1).all(axis=None)
    assert (answers["weather"].to_numpy() == NEW["weather"]).mean() > 0.95
    submission = pd.read_csv(both.folder.submission).set_index("row_id")
    assert submission["risk"].to_dict() == answers["risk"].to_dict()
    in_memory = Predictor.load(both.folder.root).predict(NEW["post"], users=NEW["user"])
    assert list(in_memory["risk"]) == list(answers["risk"]) and list(in_memory["weather"]) == list(
        answers["weather"]
    )


def test_python_groups_users_as_a_file_does(alone):
    users = ["Ann", "[deleted]", "u/ann", "[deleted]", 7]
    answers = Predictor.load(alone.folder.root).predict(NEW["post"][:5], users=users)
    assert list(answers["posts read"].items()) == [("Ann", 2), ("[deleted]", 1), ("[deleted]", 1), (7, 1)]


def test_later_posts_change_no_label_and_compare_pairs_the_users(alone, tmp_path):
    config, later = write_study(tmp_path, LABELLED, systems=SYSTEMS), LABELLED.query("day == 8")[:20]
    in_process.run(tmp_path, config, pages=False)
    later = later.assign(day=9, row_id="L" + later["row_id"], post=[f"later {word}" for word in WORDS[:20]])
    plan = in_process.run(
        tmp_path, write_study(tmp_path, pd.concat([LABELLED, later]), systems=SYSTEMS), pages=False
    )
    assert not plan.notes
    sides = [read_side(study.folder.root, "words", None) for study in (alone, plan)]
    (compared,) = compare_studies(*sides)["comparison"]
    scores = [read_heldout(study).main_score("words", "risk").values[0] for study in (alone, plan)]
    assert (compared["posts"], compared["unit"]) == (60, "user")
    assert [compared["first"], compared["second"]] == pytest.approx(scores)


def test_a_doubted_user_is_listed_with_all_their_posts(alone):
    doubted = pd.read_csv(alone.folder.doubtful_labels).iloc[0]
    posts = LABELLED[LABELLED["user"] == LABELLED.set_index("row_id")["user"][doubted["row_id"]]]
    assert re.split(r" ?\(\d\) ", doubted["all posts of the user"])[1:] == list(
        posts.sort_values("day")["post"]
    )


def test_evaluate_pairs_users_by_name(alone, tmp_path):
    gold = NEW[["user", "risk"]].drop_duplicates()
    gold.to_csv(tmp_path / "gold.csv", index=False)
    gold[::-1].assign(user=gold["user"].str.upper()).to_csv(tmp_path / "said.csv", index=False)
    report = evaluate_files(tmp_path / "gold.csv", tmp_path / "said.csv", alone.codebook, {}, {})
    assert (
        report["tasks"]["risk"]["accuracy"] == 1
        and report["scored"] == {"risk": 24}
        and not report["warnings"]
    )
    gold.replace({"writerN0": "another"}).to_csv(tmp_path / "said.csv", index=False)
    with pytest.raises(Refusal, match="do not hold the same users"):
        evaluate_files(tmp_path / "gold.csv", tmp_path / "said.csv", alone.codebook, {}, {})


def test_evaluate_counts_users(alone, tmp_path):
    predicted(alone.folder.root, NEW, tmp_path)
    report = evaluate_files(tmp_path / "out-in.csv", tmp_path / "out.csv", alone.codebook, {}, {})
    tested = load_results(alone.folder.root, "test").scores.query("system == 'final'").set_index("metric")
    assert report["scored"] == {"risk": 24} and not report["warnings"]
    assert report["tasks"]["risk"]["sensitivity"] == pytest.approx(tested["value"]["sensitivity"])
    NEW.assign(risk=np.where(NEW["has_signal"], "at risk", "control")).to_csv(
        tmp_path / "by-post.csv", index=False
    )
    with pytest.raises(Refusal, match="one user's answers differ"):
        evaluate_files(tmp_path / "out-in.csv", tmp_path / "by-post.csv", alone.codebook, {}, {})


@pytest.mark.parametrize(("study", "count"), [("alone", "60 of 60 users"), ("both", "480 of 480 posts")])
def test_the_private_page_names_the_post_that_weighed_most(request, study, count, visit):
    plan = request.getfixturevalue(study)
    page = visit(plan.folder.errors_page)
    expect(page.locator("#count")).to_have_text(count)
    posts = LABELLED[LABELLED["user"] == "writerP3"].sort_values("day")
    page.fill("#search", posts["row_id"].iloc[-1])
    article, signal = page.locator("article").first, posts[posts["has_signal"]].iloc[0]
    expect(article.locator("h3")).to_have_text(posts["row_id"].iloc[-1])
    evidence = article.locator(".evidence").first.locator("div").first
    expect(evidence).to_contain_text(f"Post {signal['day']} of 8, id {signal['row_id']}")
    expect(evidence).to_contain_text(SIGNAL)
    article.locator("summary").click()
    expect(article.locator(".timeline .post")).to_have_text(list(posts["post"]))
    page.close()
    report = plan.folder.report.read_text()
    assert "post hoc" in plan.folder.table("margin/risk", "md").read_text()
    assert "writerP" not in plan.folder.errors_page.read_text()
    assert not any(post in report for post in posts["post"])
