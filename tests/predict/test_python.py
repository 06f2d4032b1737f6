"""The Python interface."""

import contextlib
import re
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.metrics import f1_score
from studies import REPOSITORY

import riskfold
from riskfold.api.files import Options, predict_file
from riskfold.predict import final_system

pytestmark = pytest.mark.xdist_group("exported")


def test_the_example_in_the_docs_runs(exported, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/outputs.md").read_text(), re.DOTALL)
    with contextlib.chdir(exported):
        exec(code, names := {})
    assert len(names["mistakes"]) == 5
    assert names["answers"]["risk p(High)"].idxmax() == 0
    assert "weighted_f1" in capsys.readouterr().out


def test_a_bundle_answers_without_the_code_that_plans_runs_and_reports(exported):
    code = (
        "import riskfold, sys\n"
        "print(riskfold.Predictor.load(sys.argv[1]).predict(['a red kite'])['risk'][0])\n"
        "print(*{name.split('.')[1] for name in sys.modules if name.startswith('riskfold.')})"
    )
    output = subprocess.check_output([sys.executable, "-c", code, exported / "bundle"], text=True)
    answer, packages = output.splitlines()
    assert answer == riskfold.Predictor.load(exported / "results").predict(["a red kite"])["risk"][0]
    assert "predict" in packages.split()
    assert {"plan", "run", "report", "store"}.isdisjoint(packages.split())


def test_importing_the_package_loads_nothing():
    code = "import riskfold, sys; assert 'pandas' not in sys.modules and 'Predictor' in dir(riskfold)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_predict_gives_the_table_of_the_command(exported, bundle, tmp_path, monkeypatch):
    predict_file(bundle, exported / "test.csv", tmp_path / "out.jsonl", Options())
    written = pd.read_json(tmp_path / "out.jsonl", lines=True, precise_float=True).set_index("row_id")
    texts = pd.read_csv(exported / "test.csv", index_col="row_id")["post"]
    monkeypatch.setattr(final_system, "BATCH_POSTS", 20)
    predictor = riskfold.Predictor.load(str(bundle))
    pd.testing.assert_frame_equal(predictor.predict(texts), written, rtol=0, atol=1e-12, check_dtype=False)
    twice = predictor.predict(pd.Series([texts.iloc[3]] * 2, index=[7, 7]))
    assert list(twice.index) == [7, 7]
    assert list(twice["factors"]) == [written["factors"].iloc[3]] * 2
    assert list(predictor.predict({"b": "rain", "a": "bread"}).index) == ["b", "a"]
    with pytest.warns(UserWarning, match="may not hold"):
        predictor.predict(["rain " * 99] * 20)


@pytest.mark.parametrize("texts", ["one text", [], ["a", " "], ["a", None], pd.DataFrame({"post": ["a"]})])
def test_what_is_no_list_of_texts_is_refused(bundle, texts):
    with pytest.raises(riskfold.Refusal):
        riskfold.Predictor.load(bundle).predict(texts)


def test_half_of_an_emoji_is_read_as_in_a_file(bundle):
    answers = riskfold.Predictor.load(bundle).predict(["so pebble \ud83d", "so pebble ?"])
    assert answers.iloc[0].equals(answers.iloc[1])


@pytest.mark.parametrize(("test", "file", "name"), [(None, "labelled", "tfidf"), ("test", "test", "final")])
def test_the_table_of_posts_gives_the_stored_scores(exported, test, file, name):
    results = riskfold.load_results(exported / "results", test)
    posts, given = results.posts, pd.read_csv(exported / f"{file}.csv", index_col="row_id")
    assert posts[["risk", "forum"]].to_dict() == given[["risk", "forum"]].to_dict()
    assert ("fold" in posts) == (test is None)
    marks = [posts[column].str.join("|").str.get_dummies() for column in ("factors", "tfidf factors")]
    scores = results.scores.set_index(["system", "task", "metric"])["value"]
    assert scores[name, "factors", "macro_f1"] == pytest.approx(f1_score(*marks, average="macro"))


def test_confidence_is_the_probability_of_the_answer_that_was_given(exported):
    results = riskfold.load_results(exported / "results")
    stated = results.probabilities.query("system == 'tfidf'").set_index(["row_id", "label"])["probability"]
    for row_id, row in results.posts.iterrows():
        assert row["tfidf risk confidence"] == stated[row_id, row["tfidf risk"]]
        factors = stated[row_id].drop(["Low", "Middle", "High"])
        sure = [p if label in row["tfidf factors"] else 1 - p for label, p in factors.items()]
        assert row["tfidf factors confidence"] == pytest.approx(sum(sure) / 3)
    assert "svm risk" in results.posts
    assert "svm risk confidence" not in results.posts
    with pytest.raises(riskfold.Refusal, match="no test set 'dev'"):
        riskfold.load_results(exported / "results", "dev")
    with pytest.raises(riskfold.Refusal, match="is a bundle"):
        riskfold.load_results(exported / "bundle")
