"""Two finished studies, compared post by post."""

import json
import re
import shutil

import in_process
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

from riskfold.cli.main import app
from riskfold.core.errors import Refusal
from riskfold.plan.prepare import prepare


def finish(root, system, change=None, **keys):
    """A study of one file of answers, or of both. `change` edits the labelled posts."""
    root.mkdir(exist_ok=True)
    config = in_process.write_study(root, intervals={"resamples": 200}, unlabelled=None)
    names = system.split()
    config |= {"systems": {name: config["systems"][name] for name in names}, "ensembles": {}}
    config |= {"comparisons": [names] if len(names) > 1 else [], "final": {"risk": names[0]}} | keys
    if change:
        posts = pd.read_csv(root / "labelled.csv")
        for path in root.glob("*_labelled.csv"):
            pd.read_csv(path).merge(posts[["row_id", "post"]]).to_csv(path, index=False)
        change(posts).to_csv(root / "labelled.csv", index=False)
    return in_process.run(root, config, pages=False)


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False).stdout


def report_of(first, second, *options):
    return json.loads(compare(first.folder.root, second.folder.root, "--json", *options))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("first"), "first")


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return finish(tmp_path_factory.mktemp("second"), "second")


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """One model under two limits on misses."""
    keys = {"systems": {"words": {"kind": "tfidf", "mix": "risk"}}, "mixes": {"risk": ["risk"]}}
    keys["final"] = {"risk": "words"}
    rules = [{"tasks": {"risk": {"rule": "max_missed", "share": share}}} for share in (0.2, 0.3)]
    return [finish(tmp_path_factory.mktemp("limited"), "first", decisions=rule, **keys) for rule in rules]


def test_it_gives_what_one_study_with_both_systems_gives(first, second, tmp_path):
    report, both = report_of(first, second), finish(tmp_path, "first second")
    rows = list(in_process.table(both, "study/comparisons").values())
    assert [test["task"] for test in report["comparison"]] == [*in_process.TASKS, "overall"]
    for test, row in zip(report["comparison"], rows, strict=False):
        expected = [float(row[key]) for key in ("difference", "difference low", "difference high", "posts")]
        assert [test["difference"], *test["interval"], test["posts"]] == pytest.approx(expected, abs=1e-4)
    root = first.folder.root.parent
    gold, said = (pd.read_csv(root / name)["risk"][:110] for name in ("labelled.csv", "first_labelled.csv"))
    assert report["comparison"][0]["first"] == pytest.approx(f1_score(gold, said, average="weighted"))
    assert "differ" not in str(report["warnings"])

    named = report_of(both, both, "--first-system", "first", "--second-system", "second")
    assert named["comparison"] == report["comparison"]
    assert "optimistic" in str(named["warnings"])
    with pytest.raises(Refusal, match="did you mean 'second'"):
        report_of(first, both, "--second-system", "secnd")


def test_it_compares_on_a_test_set(first, second):
    report = report_of(first, second, "--test", "test")
    root = first.folder.root.parent
    gold, *said = (pd.read_csv(root / f"{name}test.csv")["risk"] for name in ("", "first_", "second_"))
    (test,) = report["comparison"]
    assert [test["first"], test["second"]] == pytest.approx(
        [f1_score(gold, answers, average="weighted") for answers in said]
    )
    assert (test["posts"], report["users"]) == (45, 15)
    with pytest.raises(Refusal, match="did you mean 'test'"):
        report_of(first, second, "--test", "tests")


def test_posts_with_other_ids_order_users_and_folds_are_paired_by_text(first, second, tmp_path):
    other = finish(tmp_path, "second", lambda posts: posts[::-1].drop(columns=["row_id", "anon_user_id"]))
    report = report_of(other, first)
    for test, expected in zip(report["comparison"], report_of(second, first)["comparison"], strict=True):
        assert test["difference"] == pytest.approx(expected["difference"])
    assert (report["posts"], report["users"]) == (120, 40)
    assert all(f"{what} differ" in str(report["warnings"]) for what in ("folds", "users"))


def test_it_says_which_posts_only_one_study_has(first, tmp_path):
    def fewer(posts):
        posts.loc[:4, "risk"] = "not annotated"
        return posts[:90]

    report = report_of(first, finish(tmp_path, "second", fewer))
    assert [test["posts"] for test in report["comparison"][:2]] == [85, 90]
    assert "the first has 120 and the second 90" in str(report["warnings"])
    assert "5 post(s) are annotated in one study only" in str(report["warnings"])


@pytest.mark.parametrize("task", in_process.TASKS)
def test_other_gold_labels_are_refused(first, tmp_path, task):
    def relabelled(posts):
        posts.loc[0, task] = next(value for value in posts[task] if value != posts.at[0, task])
        return posts

    with pytest.raises(Refusal, match=f"{task}: .* 1 of their 120 shared posts different gold"):
        report_of(first, finish(tmp_path, "second", relabelled))


@pytest.mark.parametrize("options", [[], ["--test", "test"]])
def test_it_says_where_the_rules_differ(limited, options):
    ours, other = limited
    (warning,) = [text for text in report_of(ours, other, *options)["warnings"] if "rules differ" in text]
    assert re.match(r"risk: .* max_missed \(share: 0.2, .* max_missed \(share: 0.3, ", warning)
    assert "differ" not in str(report_of(ours, ours, *options)["warnings"])


def test_on_a_test_set_it_says_where_the_training_posts_and_labels_differ(first, tmp_path):
    def edited(posts):
        posts.loc[:2, "risk"] = posts["risk"].map({"Low": "High", "Middle": "High", "High": "Low"})
        return posts[:90]

    warnings = str(report_of(first, finish(tmp_path, "second", edited), "--test", "test")["warnings"])
    assert "training posts differ: the first has 120 and the second 90" in warnings
    assert "risk: the studies give 3 of their shared training posts different labels" in warnings


def test_other_posts_under_the_same_ids_are_refused(first, tmp_path):
    other = {"systems": {"floor": {"kind": "majority", "mix": "all"}}, "final": {"risk": "floor"}}
    plan = finish(tmp_path, "second", lambda posts: posts.assign(post=posts["post"] + " more"), **other)
    with pytest.raises(Refusal, match="no post in common"):
        report_of(first, plan)


def test_it_reads_the_run_that_made_the_scores_in_a_moved_folder(first, second, tmp_path, monkeypatch):
    expected = compare(first.folder.root, second.folder.root)
    assert f"{report_of(first, second)['comparison'][0]['difference']:.4f}" in expected
    moved = shutil.copytree(second.folder.root, tmp_path / "moved")
    monkeypatch.chdir(second.folder.root.parent)
    later = second.study.model_dump(exclude_unset=True) | {"results": str(moved), "folds": {"count": 2}}
    prepare(later, may_download=False).store()
    (moved / "plans/broken.json").write_text("{")
    assert compare(first.folder.root, moved) == expected

    shutil.rmtree(moved / "plans")
    with pytest.raises(Refusal, match="Run the workflow again"):
        compare(first.folder.root, moved)
    with pytest.raises(Refusal, match=r"metrics\.parquet is missing"):
        compare(first.folder.root, tmp_path)
