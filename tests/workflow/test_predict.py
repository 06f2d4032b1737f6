import json
import shutil

import pandas as pd
import pytest
from studies import finish

from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.llm.backbone import Backbone

pytestmark = pytest.mark.xdist_group("finished")


@pytest.fixture
def copied(finished, tmp_path):
    """Only what predict needs: no post, and no prediction."""
    skipped = shutil.ignore_patterns(
        "data", "predictions", "plans", "heldout", "unlabelled", "submission.csv"
    )
    return shutil.copytree(finished.results, tmp_path / "else where", ignore=skipped)


def test_rate_matching_reproduces_the_submission_with_one_load(finished, copied, tmp_path, monkeypatch):
    loads, load = [], Backbone.load
    monkeypatch.setattr(Backbone, "load", lambda *arguments: loads.append(1) or load(*arguments))
    predict_file(copied, finished.root / "unlabelled.csv", tmp_path / "out.csv", Options(rate_match=True))
    predicted, submission = (
        pd.read_csv(tmp_path / "out.csv"),
        pd.read_csv(finished.results / "submission.csv"),
    )
    assert predicted.iloc[:, :4].equals(submission)
    pooled = pd.read_parquet(finished.results / "predictions/tiny_all/unlabelled/risk.parquet")
    expected = pooled.query("label == 'High'").groupby("row_id")["probability"].mean()
    assert list(predicted["risk p(High)"]) == pytest.approx(list(expected), abs=1e-6)
    assert len(loads) == 1


def test_a_single_post_gets_the_answer_that_it_gets_in_a_file(finished, copied, tmp_path):
    predict_file(copied, finished.root / "unlabelled.csv", tmp_path / "all.parquet", Options())
    rows, posts = (
        pd.read_parquet(tmp_path / "all.parquet"),
        pd.read_csv(finished.root / "unlabelled.csv")["post"],
    )
    chosen = rows.index[(rows["evidence"].map(len) > 0) & (rows["factors"].map(len) > 0)][0]
    post = f" \r\n {posts[chosen]}\n"
    (tmp_path / "one.jsonl").write_text(json.dumps({"post": post}))
    output = finish(
        finished.start("riskfold", "predict", copied, tmp_path / "one.jsonl", "--out", tmp_path / "out.jsonl")
    )
    assert "100%" in output
    alone, among = json.loads((tmp_path / "out.jsonl").read_text()), rows.loc[chosen]
    assert (
        [post[start:end] for start, end in alone["evidence offsets"]]
        == alone["evidence"]
        == list(among["evidence"])
    )
    assert (alone["risk"], alone["factors"]) == (among["risk"], list(among["factors"]))
    probabilities = among.filter(like=" p(")
    assert [alone[name] for name in probabilities.index] == pytest.approx(list(probabilities), abs=1e-5)
    # The study has 60 unlabelled posts, which are too few.
    assert alone["factors rule"] == "fold_votes"


def test_cutoffs_that_are_frozen_from_the_unlabelled_posts_give_their_submission(study):
    study.edit("config.yaml", lambda config: config.update(predict={"min_posts": 60}))
    study.snakemake("final")
    pd.read_csv(study.root / "unlabelled.csv")[:9].to_csv(study.root / "some.csv")
    predict_file(study.results, study.root / "some.csv", study.root / "out.csv", Options())
    predicted = pd.read_csv(study.root / "out.csv")
    assert predicted.iloc[:, :4].equals(pd.read_csv(study.results / "submission.csv")[:9])
    assert set(predicted["factors rule"]) == {"frozen_cutoffs"}


def test_refusals_come_before_any_model_loads(finished, copied, tmp_path, monkeypatch):
    monkeypatch.setattr(Backbone, "load", None)
    posts = shutil.copy(finished.root / "unlabelled.csv", tmp_path / "posts.csv")

    def refusal(results=copied, out=tmp_path / "out.csv", **options):
        with pytest.raises(Refusal) as caught:
            predict_file(results, posts, out, Options(**options))
        return str(caught.value)

    assert "ends in .csv" in refusal(out=tmp_path / "out.txt")
    assert "the file of posts itself" in refusal(out=posts)
    assert "predictor.json is missing" in refusal(results=tmp_path)
    assert "--model tiny=DIR" in refusal(moved_models={"tiny": tmp_path})
    (copied / "systems/tiny_all/fold1/adapter_model.safetensors").unlink()
    assert "tiny_all/fold1" in refusal()


def test_a_test_file_is_scored_by_the_final_system_alone_and_the_private_page_is_opt_in(study):
    assert not (study.results / "private").exists()
    arguments = ["all", "errors", "--config", "test=answers.csv"]
    assert study.planned_gpu_jobs(*arguments) == {("score", "tiny_all", fold, "test") for fold in "01"}
    study.snakemake(*arguments)
    scores = pd.read_parquet(study.results / "test_metrics.parquet").set_index("metric")["value"]
    assert scores["composite"] > 0.85
    assert (study.results / "private/errors.html").exists()
    phrases = pd.read_csv(study.results / "submission.csv")["evidence"].map(
        lambda cell: (cell != "none") + cell.count(";")
    )
    density = pd.read_csv(study.results / "tables/consensus/evidence.csv").set_index(["phrases", "posts"])
    assert density["per post"]["at least 2 of 2 folds (used)", "test"] == pytest.approx(
        phrases.mean(), abs=1e-4
    )
