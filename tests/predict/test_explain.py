"""`riskfold predict --explain`: the words that weighed most for each predicted label."""

import csv
import json

import pandas as pd
import planted_users
import pyarrow.parquet as pq
import pytest
from in_process import run, write_study
from planted import FACTORS, LEVELS
from typer.testing import CliRunner
from word_reference import fitted_reference, strongest

from riskfold import Predictor, Refusal
from riskfold.api.files import Options, predict_file
from riskfold.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def study(root, final):
    config = write_study(root, ensembles={}, comparisons=[], final=final, intervals={"resamples": 100})
    # Only posts of a high level have this sign, with which a spreadsheet's formula begins.
    posts = pd.read_csv(root / "labelled.csv", keep_default_na=False)
    posts.loc[posts["risk"] == "High", "post"] += " = ="
    posts.to_csv(root / "labelled.csv", index=False)
    return run(root, config, pages=False).folder.root


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return study(tmp_path_factory.mktemp("explained"), {"risk": "tf_idf", "factors": "majority"})


def test_the_words_are_the_mean_of_the_folds_models(results):
    labelled = pd.read_csv(results.parent / "labelled.csv", index_col="row_id")
    folds = pd.read_parquet(results / "folds.parquet").set_index("row_id")["fold"][labelled.index]
    models = [fitted_reference(labelled["post"][folds != k], labelled["risk"][folds != k]) for k in range(3)]
    posts = pd.read_csv(results.parent / "test.csv")["post"][1:9]
    predicted = Predictor.load(results).predict(posts, explain=True)
    for post, label, words in zip(posts, predicted["risk"], predicted["risk words"], strict=True):
        mean = pd.concat([model.word_weights(post)[label] for model in models], axis=1).fillna(0).mean(axis=1)
        assert {item["word"]: item["weight"] for item in words} == pytest.approx(strongest(mean), abs=0.011)
        assert words[0]["word"] == LEVELS[label]
    plain = Predictor.load(results).predict(posts)
    pd.testing.assert_frame_equal(predicted.drop(columns=["risk words", "risk words from"]), plain)


@pytest.mark.parametrize("more", [[], ["--rate-match"]])
def test_the_command_writes_cells_that_a_spreadsheet_does_not_run(results, tmp_path, more):
    pd.DataFrame({"post": ["= =", "so pebble", "龘"]}).to_csv(tmp_path / "new.csv", index=False)
    arguments = ["predict", results, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--explain", *more]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        formula, plain, unknown = (row["risk words"] for row in csv.DictReader(file))
    assert formula.startswith("'= (+") and plain.startswith("pebble (+") and unknown == ""
    assert "factors: no words are shown, because no TF-IDF system predicts this task." in result.stderr


def test_a_bundle_gives_its_study_s_words_and_names_the_member_behind_them(exported, tmp_path):
    for source, out in (("bundle", "out.jsonl"), ("results", "out.parquet")):
        notes = predict_file(exported / source, exported / "test.csv", tmp_path / out, Options(explain=True))
        assert (
            "risk: the words come from tfidf. They do not explain the other members of the ensemble." in notes
        )
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert rows == pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert {row["risk words from"] for row in rows} == {"tfidf"}
    with_food = [row for row in rows if "food" in row["factors"]]
    assert len(with_food) > 5 and with_food == [row for row in rows if row["factors words(food)"] is not None]
    posts = pd.read_csv(exported / "test.csv", index_col="row_id")["post"]
    with_bread = [row for row in with_food if FACTORS["food"] in posts[row["row_id"]]]
    assert {row["factors words(food)"][0]["word"] for row in with_bread} == {FACTORS["food"]}


def test_a_final_system_without_tfidf_is_refused_before_any_work(tmp_path):
    results, refusal = study(tmp_path, {"risk": "majority"}), "Only a TF-IDF system .* It uses majority"
    with pytest.raises(Refusal, match=refusal):
        predict_file(results, tmp_path / "test.csv", tmp_path / "out.csv", Options(explain=True))
    assert not list(tmp_path.glob("out.*"))
    with pytest.raises(Refusal, match=refusal):
        Predictor.load(results).predict(["so pebble"], explain=True)


def test_a_final_system_that_only_labels_users_is_refused(tmp_path):
    posts = planted_users.timelines(30, 3)
    systems = {"words": {"kind": "tfidf", "mix": "all"}}
    config = planted_users.write_study(tmp_path, posts, ["risk"], systems=systems, final={"risk": "words"})
    predictor = Predictor.load(run(tmp_path, config, pages=False).folder.root)
    with pytest.raises(Refusal, match="only to label users"):
        predictor.predict(posts["post"], users=posts["user"], explain=True)
