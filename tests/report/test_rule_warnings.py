"""An ablation, a selection and a test set under `max_missed`, with too few posts for its promise."""

import shutil

import pytest
from in_process import notes, run, table, write_study

from riskfold.report.tables import test_sets as tested_tables
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard, run_partial

pytestmark = pytest.mark.xdist_group("rule_warnings")

TOO_FEW = "there are too few high-risk posts to guarantee the limit of max_missed"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    root = tmp_path_factory.mktemp("rule_warnings")
    config = write_study(root, unlabelled=None, final={"risk": "tf_idf"}, folds={"count": 2})
    ablation = {
        "limited": {"system": "tf_idf"},
        "plain": {"system": "tf_idf", "decisions": {"choice_rule": "likeliest"}},
        "plain, best": {"system": "best", "decisions": {"choice_rule": "likeliest"}},
    }
    imported = config["systems"]["first"] | {"mix": "risk", "columns": {"risk": "risk"}}
    config |= {
        "mixes": {"risk": ["risk"]},
        "systems": {"tf_idf": {"kind": "tfidf", "mix": "risk"}, "first": imported},
        "ensembles": {"best": {"members": ["tf_idf", "first"], "method": "best"}},
        "decisions": {"tasks": {"risk": {"rule": "max_missed", "share": 0.001}}},
        "comparisons": [{"systems": ["tf_idf", "first"], "metric": "missed_share"}],
        "tables": {"ablation": ablation},
        "intervals": {"resamples": 100},
    }
    return run(root, config, pages=False)


def test_an_ablation_may_drop_the_rule_that_a_comparison_needs(plan):
    assert float(table(plan, "study/ablation")["plain"]["risk, change"]) > 0
    said = notes(plan, "study/ablation")
    assert f"limited: Warning: for tf_idf on risk, in 2 folds, {TOO_FEW}" in said
    assert "plain: Warning" not in said


def test_a_selection_says_where_hard_answers_escape_the_limit(plan):
    assert table(plan, "selection/risk")["first"]["folds that chose it"] == "2"
    said = notes(plan, "selection/risk")
    assert "for best on risk, in 2 folds, the selected system gives no probabilities" in said


def test_an_ablation_selects_under_its_own_rule(plan):
    scores = {name: row["risk, weighted F1"] for name, row in table(plan, "study/ablation").items()}
    assert scores["plain, best"] == scores["plain"] != table(plan, "selection/risk")["best"]["weighted F1"]


def test_the_tables_of_a_test_set_warn_too(plan):
    scoreboard = read_scoreboard(plan, _read_further(plan))
    for shown in (tested_tables.final_on_test(scoreboard), tested_tables.by_system(scoreboard, "risk")):
        assert f"for tf_idf on risk, {TOO_FEW}" in " ".join(shown.notes)


def test_a_partial_run_writes_no_empty_table(plan, tmp_path):
    copied = shutil.copytree(plan.folder.root, tmp_path / "results")
    study = plan.study.model_copy(update={"results": str(copied)})
    lacking = type(plan)(study=study, codebook=plan.codebook, data=plan.data)
    shutil.rmtree(copied / "systems/tf_idf")
    run_partial(lacking)
    assert list(table(lacking, "details/risk")) == ["first"]
    for name in ("selection/risk", "deferral/risk", "calibration/risk", "correlations/risk"):
        assert plan.folder.table(name, "csv").exists()
        assert not lacking.folder.table(name, "csv").exists()
