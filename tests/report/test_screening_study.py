"""A small study with a limit on misses, a stack and candidates, against plain pandas on its files."""

import ast
import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from in_process import TASKS, notes, run, table, write_study
from planted import LEVELS
from sklearn.metrics import f1_score

from riskfold import load_results
from riskfold.analysis.doubtful_labels import doubtful_labels
from riskfold.api.files import Options, predict_file
from riskfold.combine.cross_fit import Fittable
from riskfold.combine.matching import one_fold
from riskfold.core.codebook import ChecklistTask
from riskfold.core.errors import Refusal
from riskfold.core.storage import read_record
from riskfold.plan.pooling import read_pooled
from riskfold.plan.prepare import prepare
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.tables import read_fitted_heldout, read_heldout

pytestmark = pytest.mark.xdist_group("screening")

MAX_MISSED = {"rule": "max_missed", "share": 0.1}
FLIPPED = [f"P{number:05}" for number in np.random.default_rng(0).choice(120, 6, replace=False)]


def screening_study(root, **changes):
    config = write_study(root)
    return (
        config
        | {
            "ensembles": {
                "stack": {"members": ["tf_idf", "majority"], "method": "stack"},
                "noisy": {"members": ["first", "second"], "method": "stack", "tasks": ["risk"]},
            },
            "final": {"risk": ["noisy", "stack"], "factors": "stack"},
            "decisions": {
                "tasks": {
                    "risk": MAX_MISSED | {"confidence": None},
                    "factors": MAX_MISSED | {"confidence": 0.99, "labels": ["food"]},
                }
            },
            "predict": {"calibrate": True, "defer": 0.2},
            "comparisons": [{"systems": ["stack", "first"], "task": "risk", "metric": "missed_share"}],
            "intervals": {"resamples": 200},
        }
        | changes
    )


@pytest.fixture(scope="module")
def screening(tmp_path_factory):
    root = tmp_path_factory.mktemp("screening")
    config = screening_study(root)
    posts = pd.read_csv(root / "labelled.csv", index_col="row_id", keep_default_na=False)
    posts.loc[FLIPPED, "risk"] = posts["risk"].map(dict(zip(LEVELS, np.roll(list(LEVELS), 1), strict=True)))
    posts.loc[FLIPPED[0], "post"] = "=cmd() " + posts.loc[FLIPPED[0], "post"]
    posts.to_csv(root / "labelled.csv")
    return run(root, config)


def read(plan, name):
    return pd.read_csv(plan.folder.root.parent / f"{name}.csv", index_col="row_id", keep_default_na=False)


def planned(root, config):
    with contextlib.chdir(root):
        return prepare(config, may_download=False).plan


def test_the_missed_share_is_stored_shown_and_compared(screening):
    gold, said = read(screening, "labelled"), read(screening, "first_labelled")
    stored = pd.read_parquet(screening.folder.metrics).set_index(["system", "task", "metric"])
    is_high, is_flagged = gold["risk"] != "Low", said["risk"] != "Low"
    value, low, high, count = stored.loc["first", "risk", "missed_share"]
    assert (value, count) == (pytest.approx(1 - is_flagged[is_high].mean()), is_high.sum())
    assert low < value < high
    row = table(screening, "misses/risk")["first"]
    assert [float(row[name]) for name in ("missed share", "flagged", "false positive rate")] == pytest.approx(
        [value, is_flagged.mean(), is_flagged[~is_high].mean()], abs=1e-4
    )
    has, got = (side["factors"].str.contains("food") for side in (gold, said))
    assert stored.loc["first", "factors", "missed_share"]["value"] == pytest.approx(1 - got[has].mean())
    assert "risk, missed share: stack vs first" in table(screening, "study/comparisons")
    assert "risk, missed share" in table(screening, "study/test")
    assert screening.folder.figure("misses/factors", "pdf").exists()


def test_the_tables_say_what_is_promised_and_for_whom(screening):
    said = notes(screening, "risk")
    assert "about 10% of the high-risk posts (Middle, High) on average, which is not a guarantee" in said
    assert "max_missed needs probabilities, so it was not applied to majority, first and second." in said
    assert "may be slightly optimistic" in said
    assert "miss at most 10% of each label's posts (food), with 99% confidence" in notes(screening, "factors")
    assert "for stack on factors, in 3 folds, there are too few" in notes(screening, "factors")
    assert table(screening, "misses/factors")["food"]["flagged"] == "1.0000"


def test_the_test_sets_misses_and_false_positives_are_those_of_its_answers(screening):
    posts = load_results(screening.folder.root, test="test").posts
    is_high, is_flagged = (posts[column] != "Low" for column in ("risk", "best_of_risk risk"))
    row = table(screening, "test_misses/risk")["test: best_of_risk"]
    assert [
        float(row[column]) for column in ("missed share", "flagged", "false positive rate")
    ] == pytest.approx(
        [1 - is_flagged[is_high].mean(), is_flagged.mean(), is_flagged[~is_high].mean()], abs=1e-4
    )
    assert table(screening, "test_misses/factors")["test: stack, food"]["flagged"] == "1.0000"


def test_the_best_of_the_candidates_has_a_held_out_score(screening):
    rows, heldout = table(screening, "selection/risk"), read_heldout(screening)
    record = read_record(screening.folder.pooled("best_of_risk", "heldout", "risk"))
    chosen = [fitted["chosen"] for fitted in record["selected"]]
    assert int(rows["stack"]["folds that chose it"]) == chosen.count("stack") >= 2
    assert rows["stack"]["for new posts"] == "chosen"
    for fold, posts in heldout.posts.groupby("fold").groups.items():
        ours, theirs = (heldout.answers(name, "risk")[posts] for name in ("best_of_risk", chosen[fold]))
        assert ours.equals(theirs)
    assert table(screening, "final")["risk"]["score marks"] == ""


def test_calibration_and_deferral(screening):
    row = table(screening, "recalibration/factors")["tf_idf"]
    assert row["ECE before"] == table(screening, "calibration/factors")["tf_idf"]["ECE"]
    assert float(row["Brier after"]) < float(row["Brier before"])
    heldout = read_heldout(screening)
    kept = heldout.probabilities("tf_idf", "risk").max(axis=1).nlargest(96).index
    expected = f1_score(
        heldout.posts["risk"][kept], heldout.answers("tf_idf", "risk")[kept], average="weighted"
    )
    assert float(table(screening, "deferral/risk")["tf_idf"]["20%"]) == pytest.approx(expected, abs=1e-4)


def test_predict_applies_what_answered_the_submission(screening, tmp_path):
    out, posts = tmp_path / "out.csv", screening.folder.root.parent / "unlabelled.csv"
    messages = predict_file(screening.folder.root, posts, out, Options())
    predicted, submitted = (pd.read_csv(path) for path in (out, screening.folder.submission))
    assert predicted[list(submitted)].equals(submitted)
    assert all("food" in ast.literal_eval(answer) for answer in submitted["factors"])
    assert any("too few high-risk posts" in message for message in messages)
    stated = predicted[[f"risk p({level})" for level in LEVELS]]
    out_of_fold = read_heldout(screening).probabilities("stack", "risk").max(axis=1).sort_values()
    table = one_fold(read_pooled(screening, "stack", "unlabelled", "risk"), screening.texts("unlabelled"))
    sureness = table.groupby("row_id")["probability"].max()
    assert predicted["risk deferred"].tolist() == (sureness < out_of_fold.iloc[23:25].mean()).tolist()
    calibrated = predicted[[f"risk calibrated p({level})" for level in LEVELS]]
    assert calibrated.sum(axis=1).to_numpy() == pytest.approx(1)
    assert not np.allclose(calibrated, stated, atol=1e-3)
    # It is known as an earlier output.
    predict_file(screening.folder.root, posts, out, Options())


def test_flipped_labels_head_the_private_list(screening):
    path = screening.folder.doubtful_labels
    listed = pd.read_csv(path).query("task == 'risk'").set_index("row_id")
    assert len(set(listed.index[:6]) & set(FLIPPED)) >= 5
    assert listed["margin"].is_monotonic_decreasing
    assert set(listed["systems"]) <= {2, 3}
    assert listed["post"][FLIPPED[0]].startswith("'=cmd()")
    assert path.stat().st_mode & 0o077 == 0


def test_on_a_checklist_each_label_is_doubted_by_itself():
    task = ChecklistTask(kind="checklist", labels=["x", "y"], prompt="{post}")
    gold = pd.Series({"a": ["x"], "b": ["y"], "c": None, "d": []})
    first = pd.DataFrame([[0.2, 0.1], [1, 0.9], [1, 1], [0.9, 0]], list("abcd"), ["x", "y"])
    second = pd.DataFrame([[0.0, 0.6], [0.5, 0.7], [1, 1], [np.nan] * 2], list("abcd"), ["x", "y"])
    answers = [
        pd.Series({"a": [], "b": ["x", "y"], "c": ["x"], "d": ["x"]}),
        pd.Series({"a": ["y"], "b": ["x", "y"], "c": ["x"], "d": np.nan}),
    ]
    assert doubtful_labels(task, gold, answers, [first, second]).round(6).to_numpy().tolist() == [
        ["a", "x", "present", "absent", 1, 0.1, 2, 2],
        ["b", "x", "absent", "present", 1, 0.25, 2, 2],
        ["d", "x", "absent", "present", 0.5, 0.1, 1, 1],
    ]


def test_candidates_of_any_kind_keep_their_own_rule_and_only_the_chosen_one_predicts(tmp_path):
    final = {
        "risk": ["majority", "tf_idf"],
        "evidence": ["majority", "first"],
        "factors": ["tf_idf", "first"],
    }
    ablation = {name: {"system": name} for name in ("best_of_factors", "tf_idf")}
    config = write_study(
        tmp_path, final=final, decisions={"spans_rule": "scored"}, test=None, tables={"ablation": ablation}
    )
    config |= {"ensembles": {}, "comparisons": [], "folds": {"count": 2}, "intervals": {"resamples": 100}}
    pd.read_csv(tmp_path / "labelled.csv").assign(risk="Low").to_csv(tmp_path / "first_labelled.csv")
    config["systems"]["tf_idf"]["inverse_penalty"] = 1e-3
    plan = run(tmp_path, config, pages=False)
    heldout, predictor = read_heldout(plan), StoredFinalSystem.load(plan.folder.root, {})
    assert [predictor.combiners[task].chosen.name for task in TASKS] == ["tf_idf", "first", "first"]
    assert [system.name for system in predictor.systems] == ["tf_idf", "first"]
    assert predictor.rules["factors"].name == "half"
    assert heldout.answers("best_of_factors", "factors").equals(heldout.answers("first", "factors"))
    submitted, given = pd.read_csv(plan.folder.submission), pd.read_csv(tmp_path / "first_unlabelled.csv")
    assert submitted["factors"].equals(given["factors"])
    assert table(plan, "study/ablation")["best_of_factors"]["factors, macro F1"] == "1.0000"
    json.loads(plan.folder.predictor.read_text(), parse_constant=pytest.fail)


def test_decisions_rerun_what_follows_from_them_and_no_job_of_a_system(tmp_path):
    config = screening_study(tmp_path)
    before = planned(tmp_path, config)
    for change in (
        {"decisions": {"tasks": {"risk": {"rule": "best_metric"}}}},
        {"tables": {"high_risk": {"risk": "High"}}},
        {"ensembles": config["ensembles"] | {"stack": config["ensembles"]["stack"] | {"min_answers": 2}}},
    ):
        after = planned(tmp_path, config | change | {"comparisons": []})
        for name in before.lineup.systems:
            assert [job.digest for job in after.system_jobs(name)] == [
                job.digest for job in before.system_jobs(name)
            ]
        for job in ("metrics_job", "submission_job", "predictor_job"):
            assert getattr(after, job)().digest != getattr(before, job)().digest
        selections = (plan.pool_job("best_of_risk", "heldout", "risk") for plan in (before, after))
        assert len({job.digest for job in selections}) == 2


def risk_rule(**options):
    return {"decisions": {"tasks": {"risk": options}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"final": {"risk": "first"}},
            "max_missed needs probabilities, but gets only hard answers to risk from first",
        ),
        ({"final": {"risk": ["stack", "first"]}}, "only hard answers to risk from first"),
        ({"final": {"risk": "stack"}, "not_run": ["stack"]}, "switched off"),
        ({"final": {"risk": ["stack", "frist"]}}, "final.risk: there is no .* did you mean 'first'"),
        ({"final": {"evidence": ["first", "stack"]}}, "final.evidence: 'stack' lacks the task"),
        ({"final": {"risk": []}}, "final.risk: name a system"),
        ({"final": {"evidence": "first"}}, "predict.defer: it needs"),
        ({"tables": {"high_risk": {"risk": "Top"}}}, "tables.high_risk.risk"),
        (
            {"tables": {"ablation": {"x": {"system": "first"} | risk_rule(rule="best_metric")}}},
            "ablation.x: best",
        ),
        (risk_rule(rule="max_missed"), "decisions.tasks.risk.share: Field required"),
        (risk_rule(rule="max_missed", share=10), "share: Input should be less than 1"),
        (risk_rule(**MAX_MISSED, labels=["Hihg"]), "risk.labels: there is no label 'Hihg'"),
        (risk_rule(**MAX_MISSED, labels=list(LEVELS)), "leave at least one label"),
        (risk_rule(rule="costs", matrix=[[0, 1], [1, 0]]), "give 3 rows of 3 costs.*Low, Middle, High"),
        (risk_rule(rule="costs", matrix=np.eye(3).tolist()), "the right answer costs more"),
        (
            {"ensembles": {"stack": {"members": ["first", "second"], "min_answers": 3}}},
            "min_answers: 3 is more",
        ),
        (
            {
                "ensembles": {
                    "stack": {"members": ["first", "second"], "method": "stack", "tasks": ["evidence"]}
                }
            },
            "are for choices and checklists",
        ),
    ],
)
def test_a_bad_key_stops_the_planning(tmp_path, change, message):
    with pytest.raises(Refusal, match=message):
        planned(tmp_path, screening_study(tmp_path, **change))


def test_the_rules_that_the_metrics_job_stored_answer_as_if_fitted_again(screening, monkeypatch):
    fitted_again, stored = read_heldout(screening), read_fitted_heldout(screening)
    keys = [(name, task) for name, task in stored.tables if not screening.lineup.is_selection(name)]
    expected = {key: (fitted_again.answers(*key), fitted_again.rule_warnings(*key)) for key in keys}
    assert fitted_again.nested("stack", "factors")
    assert any(warnings for _, warnings in expected.values())
    monkeypatch.delattr(Fittable, "fit")
    for key, (answers, warnings) in expected.items():
        pd.testing.assert_series_equal(stored.answers(*key), answers)
        assert stored.rule_warnings(*key) == warnings
