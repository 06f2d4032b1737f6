"""Each table of a small study, against plain pandas and scikit-learn on its input files."""

import ast
import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from in_process import AWKWARD, notes, run, table, write_study
from sklearn import metrics as sk

from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.plan.prepare import prepare
from riskfold.plan.targets import default_targets, report_outputs, table_files
from riskfold.report.catalogue import build_tables, heldout_tables
from riskfold.report.render.formats import FORMATS
from riskfold.report.table import roles_of
from riskfold.run.jobs.tables import read_scoreboard, read_tables

pytestmark = pytest.mark.xdist_group("published")


def read(plan, name):
    return pd.read_csv(plan.folder.root.parent / f"{name}.csv", index_col="row_id", keep_default_na=False)


def stated(plan, name, task, split="heldout"):
    return pd.read_parquet(plan.folder.pooled(name, split, task)).pivot_table(
        "probability", "row_id", "label"
    )


def close(cell, expected):
    return float(cell) == pytest.approx(expected, abs=5.1e-5)


@pytest.fixture
def risk(published):
    files = ("labelled", "first_labelled", "second_labelled")
    return [read(published, name)["risk"] for name in files]


def test_the_files_are_those_that_the_rules_name(published):
    folder = published.folder
    written = {path for part in ("tables", "figures") for path in (folder.root / part).rglob("*.*")}
    named = {*table_files(published), *report_outputs(published), folder.tables_record}
    assert written <= named
    assert all(path.exists() for path in named)


def test_the_report_reads_the_tables_as_they_were_built(published):
    built = build_tables(heldout_tables(published), read_scoreboard(published))
    # With no scoreboard, it cannot build them.
    stored = read_tables(published, None)
    assert list(stored) == list(built)
    for name, extension in product(built, FORMATS):
        assert FORMATS[extension](stored[name], name) == published.folder.table(name, extension).read_text()
    for name in built:
        assert [roles_of(*row) for row in stored[name].rows] == [roles_of(*row) for row in built[name].rows]


def test_the_report_builds_tables_whose_record_is_of_other_inputs(published, monkeypatch):
    scoreboard = read_scoreboard(published)
    monkeypatch.setattr("riskfold.run.jobs.tables.build_tables", lambda *_: "built again")
    monkeypatch.setattr("riskfold.store.job.Job.input_checksums", lambda _: ["other"])
    assert read_tables(published, scoreboard) == "built again"


def test_every_defined_score_has_an_interval_around_it(published):
    metrics = pd.read_parquet(published.folder.metrics).dropna(subset="value").query("n > 1")
    assert len(metrics) > 80
    assert (
        (metrics["low"] <= metrics["value"] + 1e-12) & (metrics["value"] <= metrics["high"] + 1e-12)
    ).all()
    assert "of the 40 users. They do not include the variation" in notes(published, "risk")


def test_a_comparison_uses_the_posts_that_both_answered(published, risk):
    gold, first, second = (answers[:110] for answers in risk)
    rows = table(published, "study/comparisons")
    row = rows["risk, weighted F1: first vs second"]
    scores = [sk.f1_score(gold, answers, average="weighted") for answers in (first, second)]
    assert (row["posts"], row["difference marks"][-1]) == ("110", "§")
    assert close(row["first"], scores[0])
    assert close(row["difference"], scores[0] - scores[1])
    clear = rows["risk, QWK: first vs majority"]
    assert len(rows) == 4
    assert float(clear["Holm p"]) == pytest.approx(4 * float(clear["p"]), rel=1e-3)
    assert float(clear["difference low"]) > 0


def test_under_triage_and_missing_answers_by_level(published, risk):
    gold, _, second = risk
    high = gold != "Low"
    row = table(published, "triage/risk")["second"]
    assert close(row["under-triage"], (second[high[:110]] == "Low").mean())
    assert close(row["or no answer"], (second.reindex(gold.index)[high].fillna("Low") == "Low").mean())
    assert close(row["over-triage"], (second[~high[:110]] != "Low").mean())
    missing = table(published, "missing/risk")["second"]
    assert all(int(missing[level]) == (gold[110:] == level).sum() for level in gold.unique())


def test_agreement_between_systems(published, risk):
    gold, first, second = risk
    expected = np.corrcoef(first[:110] != gold[:110], second != gold[:110])[0, 1]
    assert close(table(published, "correlations/risk")["(4) second"]["(3)"], expected)
    tfidf, both = (stated(published, name, "risk").idxmax(axis=1) for name in ("tf_idf", "both"))
    disputed = tfidf != first
    rows = pd.read_csv(published.folder.table("disagreement/risk", "csv"))
    assert set(rows["posts"]) == {disputed.sum()}
    assert all(
        map(close, rows["accuracy"], [(answers == gold)[disputed].mean() for answers in (first, tfidf, both)])
    )


def test_scores_by_length_and_calibration(published, risk):
    gold, first, _ = risk
    words, rows = read(published, "labelled")["post"].str.split().str.len(), table(published, "length/risk")
    groups = [name for name in rows["first"] if name.endswith("words")]
    assert sum(int(rows["(posts)"][name]) for name in groups) == 120
    for name in groups:
        in_group = words.between(int(name.split()[0]), int(name.split()[-2]))
        assert close(rows["first"][name], sk.f1_score(gold[in_group], first[in_group], average="weighted"))
    said, rows = stated(published, "tf_idf", "risk"), table(published, "calibration/risk")
    assert list(rows) == ["tf_idf", "both"]
    assert close(rows["tf_idf"]["Brier"], sk.brier_score_loss(gold, said, scale_by_half=False))
    gaps = (said.max(axis=1) - (said.idxmax(axis=1) == gold)).groupby(said.max(axis=1) // 0.1).sum()
    assert close(rows["tf_idf"]["ECE"], gaps.abs().sum() / 120)


def test_factors_by_label_and_by_rule(published):
    gold, said = (
        read(published, "labelled")["factors"].map(ast.literal_eval),
        stated(published, "tf_idf", "factors"),
    )
    present = pd.DataFrame({label: [label in answer for answer in gold] for label in said})
    rows, rules = table(published, "labels/factors"), table(published, "rules/factors")
    assert int(rows[AWKWARD]["support"]) == present[AWKWARD].sum()
    assert close(rows[AWKWARD]["AUROC"], sk.roc_auc_score(present[AWKWARD], said[AWKWARD]))
    assert rows[AWKWARD]["threshold marks"] == "†"
    assert close(rules["tf_idf"]["0.5"], sk.f1_score(present, said > 0.5, average="macro"))
    assert rules["tf_idf"]["rate-matched"] == table(published, "details/factors")["tf_idf"]["macro F1"]
    mean = np.mean([float(row["F1"]) for row in rows.values()])
    assert float(rules["tf_idf"]["rate-matched"]) == pytest.approx(mean, abs=1e-4)


def test_the_consensus_table_marks_the_number_of_votes_that_is_used(published):
    used = [name for name in table(published, "consensus/evidence") if "(used)" in name]
    assert used == ["at least 2 of 3 folds (used)"]


def test_the_best_and_the_chosen_are_marked(published):
    rows = table(published, "details/risk")
    assert max(rows, key=lambda name: rows[name]["weighted F1"]) == "tf_idf"
    marks = {name: row["weighted F1 marks"] for name, row in rows.items()}
    assert marks == {"tf_idf": "‡", "majority": "", "first": "", "second": "§", "both": "‡"}


def test_test_posts_are_scored_as_a_submission_and_decide_nothing(published, tmp_path):
    config = write_study(tmp_path, unlabelled="test.csv", test=None)
    config["systems"]["first"]["unlabelled_file"] = "first_test.csv"
    submitted = run(tmp_path, config, pages=False)
    report = evaluate_files(tmp_path / "test.csv", submitted.folder.submission, submitted.codebook, {}, {})
    composite = pd.read_parquet(published.folder.test_metrics).set_index("metric").loc["composite"]
    assert composite["value"] == pytest.approx(report["composite"])
    assert [composite["low"], composite["high"]] == pytest.approx(report["intervals"]["overall"]["composite"])
    assert close(table(published, "study/test")["composite"]["score"], report["composite"])
    assert pd.read_parquet(submitted.folder.metrics).equals(pd.read_parquet(published.folder.metrics))


def test_a_test_file_that_shares_users_is_not_held_out(tmp_path, blank_figures):
    config = write_study(tmp_path)
    before = run(tmp_path, config, pages=False).report_job().digest
    pd.read_csv(tmp_path / "unlabelled.csv").replace({"writerQ3": "writerP3"}).to_csv(
        tmp_path / "unlabelled.csv"
    )
    assert run(tmp_path, config, pages=False).report_job().digest != before
    pd.read_csv(tmp_path / "test.csv").replace({"writerT3": "writerP3"}).to_csv(tmp_path / "test.csv")
    plan = run(tmp_path, config)
    assert "1 user(s) are in both the labelled and the test file" in notes(plan, "study/test")
    assert "1 user(s) are in both the labelled and the unlabelled file" in plan.folder.report.read_text()
    assert table(plan, "study/test")["composite"]["score marks"] == "†"
    assert r"{marks/final (test)/overall/composite}{\textsuperscript" in plan.folder.macros.read_text()


def test_a_run_without_the_unlabelled_posts_keeps_the_cutoffs_from_them(published, monkeypatch):
    monkeypatch.chdir(published.folder.root.parent)
    config = published.study.model_dump(mode="json", exclude_unset=True) | {"unlabelled": None}
    assert published.folder.predictor not in default_targets(prepare(config, may_download=False).plan)
    changed = prepare(config | {"decisions": {"rule": "half"}}, may_download=False)
    assert published.folder.predictor in default_targets(changed.plan)


def test_predict_says_where_the_posts_of_a_file_without_ids_stand(tmp_path):
    config = write_study(tmp_path, final={"risk": "tf_idf"}, test=None)
    plan = run(tmp_path, config, pages=False)
    (tmp_path / "new.csv").write_text('post\nso pebble\n""\nso harbour\n')
    messages = predict_file(plan.folder.root, tmp_path / "new.csv", tmp_path / "out.csv", Options())
    assert "1 empty row(s)" in " ".join(messages)
    assert pd.read_csv(tmp_path / "out.csv")[["row in file", "risk"]].to_numpy().tolist() == [
        [2, "Low"],
        [4, "High"],
    ]


def test_published_values_are_comparable_only_with_the_same_counts(tmp_path):
    config = write_study(tmp_path, unlabelled=None, test=None, not_run=["majority"])
    scores = {name: {"qwk": 0.5} for name in ("first", "second", "majority")}
    config["published"] = {
        "risk": {"source": "A paper", "posts": 120, "users": 40, "scores": scores},
        "factors": {
            "source": "A paper",
            "posts": 120,
            "labels": {"food": 1},
            "scores": {"first": {"macro_f1": 1}},
        },
    }
    plan = run(tmp_path, config, pages=False)
    rows = table(plan, "published/risk")
    assert [row["data"] for row in rows.values()] == ["same counts", "not comparable", ""]
    assert (rows["majority"]["ours"], rows["majority"]["published"]) == ("not run", "0.5000")
    assert table(plan, "published/factors")["first"]["data"] == "not comparable"
    assert table(plan, "study/comparisons")["risk, QWK: first vs majority"]["difference"] == "not run"


def test_a_task_that_was_not_annotated_never_counts_as_none(tmp_path):
    config = write_study(tmp_path)
    for name in ("labelled", "test"):
        posts = pd.read_csv(tmp_path / f"{name}.csv")
        posts.loc[5:24, ["risk", "evidence", "factors"]] = "not annotated"
        posts.to_csv(tmp_path / f"{name}.csv", index=False)
    plan = run(tmp_path, config)
    kept = read(plan, "labelled").query("risk != 'not annotated'")
    kept.to_csv(tmp_path / "kept.csv")
    read(plan, "first_labelled").loc[kept.index].to_csv(tmp_path / "said.csv")
    expected = evaluate_files(tmp_path / "kept.csv", tmp_path / "said.csv", plan.codebook, {}, {})["tasks"]
    metrics = pd.read_parquet(plan.folder.metrics).set_index(["system", "task", "metric"])
    for task, metric in (("risk", "weighted_f1"), ("factors", "macro_f1")):
        assert metrics.loc["first", task, metric][["value", "n"]].tolist() == [expected[task][metric], 100]
    floor = metrics.loc["first", "evidence", "phrase_f1_floor"]["value"]
    assert math.isclose(floor, (kept["evidence"] == "none").mean())
    assert "exclude 20 posts with no label for factors" in notes(plan, "factors")
    assert table(plan, "study/test")["composite"]["posts"] == "25"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"comparisons": [["first", "secnod"]]}, "did you mean 'second'"),
        ({"comparisons": [["first", "second"], ["second", "first"]]}, "already compared"),
        ({"comparisons": [{"systems": ["first", "tf_idf"], "task": "evidence"}]}, "do not both answer"),
        ({"comparisons": [{"systems": ["first", "second"], "metric": "qwk"}]}, "no evidence metric 'qwk'"),
        ({"tables": {"high_risk": {"risk": "Low"}}}, "tables.high_risk.risk"),
        ({"tables": {"tuned": ["x"]}}, "tables.tuned"),
        ({"tests": {"other": {"file": "test.csv", "systems": ["frist"]}}}, "tests.other.systems: "),
    ],
)
def test_a_bad_key_stops_the_planning(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Refusal, match=message):
        prepare(write_study(tmp_path, **change), may_download=False)
