"""Official splits, test sets, subgroups and learning curves, on whole studies without Snakemake."""

import copy
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from in_process import TASKS, notes, posts, run, table, write_study
from sklearn.metrics import f1_score

from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.api.files import Options, predict_file
from riskfold.core import storage
from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal
from riskfold.core.recipes import Training
from riskfold.plan.prepare import prepare
from riskfold.plan.stored_plans import finished_plan
from riskfold.report.conditions import curves
from riskfold.report.table import Mark
from riskfold.report.tables.subgroups import subgroups, subgroups_on_tests
from riskfold.report.tables.test_sets import by_system
from riskfold.run.jobs.final import final_answers
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_heldout, read_scoreboard
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup

FEW_RESAMPLES = {"resamples": 100}


def blurred(frame, seed):
    """A third of the posts have another post's labels, so that no system is perfect."""
    wrong = frame.sample(frac=1 / 3, random_state=seed).index
    frame.loc[wrong, ["risk", "factors"]] = frame.loc[wrong[::-1], ["risk", "factors"]].to_numpy()
    frame["anon_user_id"] = [f"{row_id[0]}{number // 2}" for number, row_id in enumerate(frame["row_id"])]
    frame["forum"] = ["Tiny club"] * 4 + ["north", "South", "NORTH ", "South"] * (len(frame) // 4 - 1)
    return frame


def split_study(root, **changes):
    config = write_study(root, unlabelled=None, intervals=FEW_RESAMPLES)
    for seed, (name, prefix) in enumerate({"labelled": "P", "dev": "V", "test": "T", "other": "X"}.items()):
        blurred(posts(60, seed, prefix), seed).to_csv(root / f"{name}.csv", index=False)
    other = pd.read_csv(root / "other.csv")
    other["grade"] = other["risk"].map({level: level[::-1] for level in other["risk"]})
    other[["post", "grade"]].rename(columns={"post": "body"}).to_csv(root / "other.csv", index=False)
    mapped = {
        "file": "other.csv",
        "columns": {"post": "body", "risk": "grade", "factors": None},
        "values": {"risk": {level[::-1]: level for level in other["risk"]}},
        "systems": ["half"],
    }
    systems = {"tf_idf": config["systems"]["tf_idf"], "majority": {"kind": "majority", "mix": "labels"}}
    return config | {
        "validation": "dev.csv",
        "tests": {"other": mapped},
        "systems": systems | {"half": systems["tf_idf"] | {"user_share": 0.5}},
        "ensembles": {"both": {"members": ["tf_idf", "half"], "method": "stack"}},
        "final": {"risk": ["tf_idf", "both"], "factors": "tf_idf"},
        "comparisons": [["tf_idf", "majority"]],
        "tables": {"by": ["forum"]},
        **changes,
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("split")
    config = split_study(root)
    return root, config, run(root, config)


def stored_test_scores(plan, alone=False):
    path = plan.folder.test_metrics_alone if alone else plan.folder.test_metrics
    scores = storage.read_table(path, plan.report_job().digest)
    return scores.set_index(["system", "task", "metric"])["value"]


def planned(root, monkeypatch, config):
    monkeypatch.chdir(root)
    return prepare(config, may_download=False)


def model_digests(plan):
    return {job.name: job.digest for name in plan.lineup.systems for job in plan.system_jobs(name)}


@pytest.mark.xdist_group("split")
class TestAFinishedStudy:
    def test_one_model_learns_from_the_training_part_and_answers_the_others(self, study):
        *_, plan = study
        assert [job.name for job in plan.system_jobs("tf_idf")] == [
            f"score/tf_idf/fold0.{split}" for split in ("heldout", "test", "test-other")
        ]
        assert {row_id[0] for row_id in plan.training_posts(0).index} == {"P"}
        assert {row_id[0] for row_id in plan.texts("heldout", 0)} == {"V"}
        assert len(plan.training_posts(0)) == len(plan.texts("heldout", 0)) == 60
        assert (plan.posts("heldout").groupby("user")["fold"].nunique() == 1).all()
        assert list(table(plan, "study/data")["posts"])[1:5] == [
            "training",
            "validation",
            "test",
            "test-other",
        ]
        assert "out-of-fold" not in plan.folder.report.read_text()

    def test_another_corpus_is_scored_through_its_mapping_by_the_systems_that_it_names(self, study):
        root, _, plan = study
        gold = pd.read_csv(root / "other.csv")["grade"].str[::-1]
        said = final_answers(plan, "test-other")["risk"][[str(row + 1) for row in gold.index]]
        scores = stored_test_scores(plan)
        expected = f1_score(gold, said, average="weighted")
        assert 0.3 < expected < 1
        assert scores["final (other)", "risk", "weighted_f1"] == pytest.approx(expected)
        rows = table(plan, "test/risk")
        assert "other: half" in rows and "test: majority" in rows and "other: majority" not in rows
        assert not any(row.startswith("other") for row in table(plan, "test/factors"))
        assert len(table(plan, "study/test_comparisons")) == 2

    @pytest.mark.parametrize("rate_match", [True, False])
    def test_predict_and_evaluate_give_each_test_score_again(self, study, tmp_path, rate_match):
        root, _, plan = study
        predict_file(plan.folder.root, root / "test.csv", tmp_path / "out.csv", Options(rate_match))
        again = evaluate_files(root / "test.csv", tmp_path / "out.csv", plan.codebook, {}, {}, None, [])
        scores, others = (stored_test_scores(plan, alone) for alone in (not rate_match, rate_match))
        for task, metric in (("risk", "weighted_f1"), ("factors", "macro_f1")):
            assert again["tasks"][task][metric] == pytest.approx(scores["final (test)", task, metric])
        assert again["tasks"]["factors"]["macro_f1"] != others["final (test)", "factors", "macro_f1"]
        assert table(plan, "test/factors")["test: tf_idf"]["rule"] == "rate_matched"

    def test_other_test_labels_change_no_model_rule_or_answer(self, study, tmp_path):
        _, _, plan = study
        config, path = split_study(tmp_path), tmp_path / "test.csv"
        test = pd.read_csv(path, keep_default_na=False)
        test[["risk", "factors"]] = test[["risk", "factors"]].to_numpy()[::-1]
        test.to_csv(path, index=False)
        changed = run(tmp_path, config)
        assert model_digests(changed) == model_digests(plan)
        before, after = (storage.read_record(one.folder.predictor) for one in (plan, changed))
        assert (before["rules"], before["combiners"]) == (after["rules"], after["combiners"])
        for task, answers in final_answers(plan, "test").items():
            assert answers.equals(final_answers(changed, "test")[task])
        assert table(plan, "details/risk") == table(changed, "details/risk")
        key = "final (test)", "risk", "weighted_f1"
        assert stored_test_scores(changed)[key] < stored_test_scores(plan)[key]

    def test_subgroups_are_scored_apart_and_a_small_one_is_named_nowhere(self, study):
        root, _, plan = study
        dev = pd.read_csv(root / "dev.csv", index_col="row_id")
        said = read_heldout(plan).answers(plan.study.final["risk"], "risk")
        rows, expected = table(plan, "subgroups/risk"), {}
        for forum in ("NORTH", "South"):
            gold = dev.loc[dev["forum"].str.strip().str.lower() == forum.lower(), "risk"]
            expected[forum] = f1_score(gold, said[gold.index], average="weighted")
            assert float(rows[f"forum: {forum}"]["weighted F1"]) == pytest.approx(expected[forum], abs=1e-4)
        (gap,) = (row for name, row in rows.items() if "largest gap" in name)
        assert float(gap["weighted F1"]) == pytest.approx(
            abs(expected["NORTH"] - expected["South"]), abs=1e-4
        )
        assert "forum: 1 other value(s), withheld" in rows
        shared = [plan.folder.report, plan.folder.audit, *plan.folder.tables.rglob("*.*")]
        assert not [path for path in shared if "tiny club" in path.read_text().lower()]

    def test_subgroups_carry_the_marks_of_their_scores(self, study):
        *_, plan = study
        further = _read_further(plan)
        (leaking := further.tests["test"]).leaks = ["Shared."]
        scoreboard = read_scoreboard(plan, replace(further, tests={"test": leaking}))
        for built in (subgroups_on_tests(scoreboard, "factors"), by_system(scoreboard, "factors")):
            assert {score.marks for score in built.scores} == {Mark.NOT_HELD_OUT}
        assert {score.marks for score in subgroups(scoreboard, "factors").scores} == {Mark.BEST_OF_SEVERAL}

    def test_the_plan_of_the_report_is_found_beside_a_later_one(self, study, tmp_path, monkeypatch):
        root, config, plan = study
        moved = shutil.copytree(plan.folder.root, tmp_path / "moved")
        pd.read_csv(root / "test.csv")[:30].to_csv(fewer := tmp_path / "fewer.csv", index=False)
        planned(root, monkeypatch, config | {"results": str(moved), "test": str(fewer)}).store()
        assert finished_plan(moved).data.tests == plan.data.tests

    def test_a_learning_curve_takes_whole_users(self, study):
        *_, plan = study
        half, quarter = plan.training_posts(0, 0.5), plan.training_posts(0, 0.25)
        assert set(half["user"].value_counts()) == {2} and half["user"].nunique() == 15
        assert set(quarter.index) < set(half.index)
        rows = table(plan, "learning_curve/risk")
        assert [(name, row["training posts"]) for name, row in rows.items()] == [
            ("half", "30"),
            ("tf_idf", "60"),
        ]
        assert plan.folder.figure("learning_curve/risk", "pdf").exists()
        digests = model_digests(plan)
        assert digests["score/half/fold0.heldout"] != digests["score/tf_idf/fold0.heldout"]

    def test_validation_labels_subgroups_and_test_sets_rerun_no_model(self, study, tmp_path, monkeypatch):
        *_, plan = study
        config = split_study(tmp_path, tables={}, tests={})
        dev = pd.read_csv(tmp_path / "dev.csv", keep_default_na=False)
        dev.assign(risk=dev["risk"].to_numpy()[::-1]).to_csv(tmp_path / "dev.csv", index=False)
        changed = planned(tmp_path, monkeypatch, config).plan
        assert model_digests(changed).items() < model_digests(plan).items()
        assert changed.metrics_job().digest != plan.metrics_job().digest


def one_file(root):
    config = split_study(root, tests={}, tables={})
    parts = {
        "train": ("labelled", "2020-12-31 23:59"),
        "Dev": ("dev", "2021-01-01"),
        "test": ("test", "2022-05-01"),
    }
    frames = [
        pd.read_csv(root / f"{name}.csv", keep_default_na=False).assign(part=part, created=date)
        for part, (name, date) in parts.items()
    ]
    pd.concat(frames).to_csv(root / "all.csv", index=False)
    return config


@pytest.mark.parametrize(
    ("validation", "test"),
    [
        ({"column": "part", "value": "dev"}, {"column": "part", "value": "test"}),
        ({"column": "part", "value": "dev", "training": "train"}, "test.csv"),
        ({"column": "created", "since": "2021-01-01"}, {"column": "created", "since": "2022-01-01"}),
    ],
)
def test_a_column_gives_the_same_jobs_as_three_files(tmp_path, monkeypatch, validation, test):
    by_files = one_file(tmp_path)
    by_column = by_files | {"labelled": "all.csv", "validation": validation, "test": test}
    first, second = (planned(tmp_path, monkeypatch, config).plan for config in (by_files, by_column))
    assert model_digests(first) == model_digests(second)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"validation": {"column": "part", "value": "dev"}}, "several values.*validation.training"),
        ({"validation": {"column": "part", "value": "deb"}}, "did you mean 'dev'"),
        ({"validation": {"column": "split", "value": "dev"}}, "validation.column: .* no column 'split'"),
        ({"validation": {"column": "part"}}, "needs either `value` or `since`"),
        ({"validation": {"column": "part", "since": "2021-01-01"}}, "no date"),
        ({"validation": {"column": "created", "since": "2030-01-01"}}, "latest post is of 2022-05-01"),
        ({"validation": {"column": "created", "since": "2000-01-01"}}, "no labelled post is left"),
        ({"validation": "all.csv"}, "is a labelled file too"),
        ({"folds": {"table": "all.csv"}}, "leave out folds.table"),
        ({"tables": {"by": ["anon_user_id"]}}, "holds its users or posts"),
        ({"labelled": "labelled.csv", "tables": {"by": ["age"]}}, "validation posts have no column 'age'"),
        ({}, "validation: all of its 60 posts are copies of labelled posts"),
    ],
)
def test_a_split_that_cannot_be_meant_is_refused(tmp_path, monkeypatch, change, message):
    with pytest.raises(Refusal, match=message):
        planned(tmp_path, monkeypatch, one_file(tmp_path) | {"labelled": "all.csv"} | change)


def test_what_the_parts_share_is_said(tmp_path, monkeypatch):
    config = split_study(tmp_path)
    dev = pd.read_csv(tmp_path / "dev.csv", keep_default_na=False)
    dev.loc[1, "anon_user_id"] = "P0"
    dev.loc[5, "post"] = pd.read_csv(tmp_path / "test.csv")["post"][5]
    dev.to_csv(tmp_path / "dev.csv", index=False)
    plan = planned(tmp_path, monkeypatch, config).plan
    assert "1 user(s) are in both the labelled and the validation file." in plan.notes
    assert plan.data.tests["test"].leaks == []
    assert "1 of the 60 test posts are copies of labelled or validation" in str(
        plan.data.tests["test"].remarks
    )


def test_with_folds_any_system_answers_a_named_test_set(tmp_path):
    config = write_study(tmp_path, test=None, tests={"later": "test.csv"}, intervals=FEW_RESAMPLES)
    config["systems"] = systems = copy.deepcopy(config["systems"])
    systems["first"]["test_files"] = {"later": systems["first"].pop("test_file")}
    plan = run(tmp_path, config)
    # The second imported system has no answers for these posts.
    assert list(table(plan, "test/risk")) == [
        f"later: {name}" for name in ("both", "tf_idf", "majority", "first")
    ]
    assert all("all folds were combined" in notes(plan, f"test/{task}") for task in TASKS)
    assert r"score/majority (later)/risk/qwk" in plan.folder.macros.read_text()


@pytest.mark.parametrize("key", ["reading", "columns"])
def test_a_mapping_of_the_training_file_is_not_silently_left_off_the_others(tmp_path, monkeypatch, key):
    config = split_study(tmp_path, tests={})
    for name in ("labelled", "dev", "test"):
        frame = pd.read_csv(tmp_path / f"{name}.csv", keep_default_na=False)
        frame.assign(settled=frame["risk"].to_numpy()[::-1], coder=frame.index % 2).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    mapping = {"risk": "settled"} if key == "columns" else {"annotator": "1", "annotator_column": "coder"}
    config["labelled"] = {"file": "labelled.csv", key: mapping}
    with pytest.raises(Refusal, match=f"validation: The `{key}` of a labelled file were not applied"):
        planned(tmp_path, monkeypatch, config)
    config["validation"] = {"file": "dev.csv", key: {}}
    with pytest.raises(Refusal, match=f"test: The `{key}` of a labelled file were not applied"):
        planned(tmp_path, monkeypatch, config)
    assert planned(tmp_path, monkeypatch, config | {"test": {"file": "test.csv", key: {}}}).plan.data.tests


def test_answers_to_the_training_part_are_not_taken_for_those_with_the_same_ids(tmp_path, monkeypatch):
    config = split_study(tmp_path, tests={})
    for name, count in (("labelled", 60), ("dev", 40)):
        frame = pd.read_csv(tmp_path / f"{name}.csv", keep_default_na=False)[:count]
        frame.assign(row_id=range(count)).to_csv(tmp_path / f"{name}.csv", index=False)
    config["systems"]["old"] = {"kind": "imported", "mix": "labels", "file": "old.csv"}
    answers = pd.DataFrame({"row_id": range(60), "risk": frame["risk"][0], "factors": "[]"})
    answers.to_csv(tmp_path / "old.csv", index=False)
    with pytest.raises(Refusal, match="the same ids stand for other posts"):
        planned(tmp_path, monkeypatch, config)
    answers[:40].to_csv(tmp_path / "old.csv", index=False)
    assert planned(tmp_path, monkeypatch, config).plan.data.answers["old"]


def test_the_authors_of_a_reddit_dump_are_no_further_column(tmp_path, monkeypatch):
    config = split_study(tmp_path, tests={}, data={"keep": ["author"]})
    frame = pd.read_csv(tmp_path / "labelled.csv", keep_default_na=False)
    frame.rename(columns={"post": "body", "anon_user_id": "author"}).to_csv(tmp_path / "labelled.csv")
    with pytest.raises(Refusal, match="'author' holds the posts' users"):
        planned(tmp_path, monkeypatch, config)


def test_a_variant_that_spells_out_a_default_has_its_own_curve(tmp_path):
    usual = Training().epochs
    grid = {"backbones": ["b"], "mixes": ["all"], "user_shares": [0.5], "variants": {"v": {"epochs": usual}}}
    keys = {"backbones": {"b": {"model": "some/model"}}, "training": {"epochs": usual + 1}, "grid": grid}
    study = Study.parse(split_study(tmp_path) | keys, "The study config")
    lines = curves(Lineup(study, load_codebook(str(tmp_path / "codebook.yaml"))), "evidence")
    assert lines == {name: [f"{name}_share0.5", name] for name in ("b_all", "b_all_v")}
