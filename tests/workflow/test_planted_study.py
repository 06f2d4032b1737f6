import ast
import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
import reference
from planted import CODEBOOK, LEVELS
from sklearn.metrics import f1_score

from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.combine.cross_fit import cross_fit
from riskfold.combine.settings import Decisions
from riskfold.core.codebook import Codebook
from riskfold.core.metrics import score_task
from riskfold.core.predictions import probability_table, span_table
from riskfold.core.recipes import Scoring
from riskfold.data.corpus.read import read_posts
from riskfold.llm.backbone import Backbone
from riskfold.systems.language.scoring import extract_spans, score_posts

pytestmark = pytest.mark.xdist_group("finished")
BOOK = Codebook(**CODEBOOK)


def metric(study, system, task, name):
    return pd.read_parquet(study.results / "metrics.parquet").set_index(["system", "task", "metric"])[
        "value"
    ][system, task, name]


@pytest.mark.parametrize("name", BOOK.tasks)
def test_each_task_is_learnt_out_of_fold(finished, tiny_model, name):
    task = BOOK.tasks[name]
    labelled = read_posts(finished.root / "labelled.csv", BOOK, BOOK.tasks).frame
    posts, encoder = labelled["post"].to_dict(), reference.encoders(tiny_model(), BOOK)[name]
    backbone = Backbone.load(tiny_model(), reference.settings(quantisation="nf4"))
    answers = score_posts(backbone, encoder, posts, Scoring(max_new_tokens=8))
    if name == "evidence":
        spans = {row_id: extract_spans(encoder, posts[row_id], text) for row_id, text in answers.items()}
        table, floor = (
            span_table(spans, posts, 0, "heldout"),
            metric(finished, "tiny_all", name, "phrase_f1_floor"),
        )
    else:
        table, floor = probability_table(answers, task.labels, 0, "heldout"), 0
    table["fold"] = table["row_id"].map(
        pd.read_parquet(finished.results / "folds.parquet").set_index("row_id")["fold"]
    )
    decided = cross_fit(Decisions().rule_for(name, task), table, labelled[name]).output
    untrained = score_task(task, labelled[name], decided)[task.metric].value
    trained = metric(finished, "tiny_all", name, task.metric)
    print(f"{name}: trained {trained:.3f}, untrained {untrained:.3f}, floor {floor:.3f}")
    assert trained >= 0.9
    assert trained > max(untrained, floor) + 0.25


def test_the_ensembles_score_follows_from_the_per_fold_tables(finished):
    tables = [pd.read_parquet(path) for path in finished.results.glob("systems/*/fold*/heldout/risk.parquet")]
    assert len(tables) == 4
    mean = pd.concat(tables).pivot_table("probability", "row_id", "label")
    pooled = pd.read_parquet(finished.results / "predictions/both/heldout/risk.parquet")
    pd.testing.assert_frame_equal(pooled.pivot_table("probability", "row_id", "label"), mean)
    gold = pd.read_csv(finished.root / "labelled.csv", index_col="row_id")["risk"]
    expected = f1_score(gold[mean.index], mean.idxmax(axis=1), average="weighted")
    assert metric(finished, "both", "risk", "weighted_f1") == pytest.approx(expected)
    assert f"{expected:.4f}" in (finished.results / "tables/risk.md").read_text().split("both (ensemble)")[1]


def test_the_submission_answers_new_posts(finished):
    submission = pd.read_csv(finished.results / "submission.csv")
    assert list(submission) == ["row_id", "risk", "evidence", "factors"]
    assert submission["row_id"].tolist() == pd.read_csv(finished.root / "unlabelled.csv")["row_id"].tolist()
    report = evaluate_files(finished.root / "answers.csv", finished.results / "submission.csv", BOOK, {}, {})
    assert report["composite"] > 0.85
    for row in pd.read_parquet(finished.results / "thresholds.parquet").itertuples():
        said = sum(row.label in ast.literal_eval(cell) for cell in submission["factors"])
        assert said == row.positives == int(row.rate * len(submission) + 0.5)


def test_every_phrase_is_its_post_between_its_offsets(finished):
    files = [finished.root / name for name in ("labelled.csv", "unlabelled.csv")]
    posts = pd.concat(pd.read_csv(path, index_col="row_id")["post"] for path in files)
    table = pd.concat(map(pd.read_parquet, finished.results.glob("systems/*/*/*/evidence.parquet")))
    phrases = table[table["status"] == "phrase"]
    assert len(phrases) > 100
    assert all(posts[row.row_id][int(row.start) : int(row.end)] == row.text for row in phrases.itertuples())


def test_the_results_folder_keeps_its_contract(finished):
    results = finished.results
    assert pq.read_schema(results / "metrics.parquet").names == [
        "system",
        "task",
        "metric",
        "value",
        "low",
        "high",
        "n",
    ]
    for path in results.rglob("*.parquet"):
        assert json.loads(pq.read_schema(path).metadata[b"riskfold"])["format_version"] == 1
        assert "writer" not in pd.read_parquet(path).to_csv()
    for name in ("risk", "evidence", "factors", "final"):
        assert {path.suffix for path in results.glob(f"tables/{name}.*")} == {".md", ".tex", ".csv"}
    losses = pd.read_csv(results / "systems/tiny_all/fold0/loss.csv")["loss"]
    assert losses.tail(20).mean() < losses.head(20).mean() / 2
    assert "finish about" in (results / "logs/train/tiny_all/fold0.log").read_text()
    assert {path.parts[-3] for path in results.glob("systems/*/*/unlabelled")} == {"tiny_all"}


def test_a_folds_own_labels_never_reach_its_model(study):
    folds = pd.read_parquet(study.results / "folds.parquet")
    folds.to_csv(study.root / "folds.csv", index=False)
    study.edit("config.yaml", lambda config: config.update(folds={"table": "folds.csv"}))

    def relabel_fold_0(posts):
        heldout = posts["row_id"].isin(folds.loc[folds["fold"] == 0, "row_id"])
        posts.loc[heldout, ["risk", "evidence", "factors"]] = [next(iter(LEVELS)), "so", "['food']"]

    shutil.copy(study.root / "labelled.csv", study.root / "original.csv")
    study.edit("labelled.csv", relabel_fold_0)
    assert {job[2] for job in study.planned_gpu_jobs()} == {"1"}
    # Trained anew in empty folders, so that nothing is the same merely for having been kept.
    study.edit("config.yaml", lambda config: config["training"].update(epochs=1))
    for name in ("original", "labelled"):
        targets = [f"{name}/systems/tiny_all/fold0/heldout", f"{name}/systems/tiny_risk/fold1/training.json"]
        study.snakemake(*targets, "--config", f"results={name}", f"labelled={name}.csv")
    before, after = study.root / "original", study.root / "labelled"

    def adapters(fold):
        return [(root / fold / "adapter_model.safetensors").read_bytes() for root in (before, after)]

    assert len(set(adapters("systems/tiny_all/fold0"))) == 1
    assert len(set(adapters("systems/tiny_risk/fold1"))) == 2
    for task in BOOK.tasks:
        path = f"systems/tiny_all/fold0/heldout/{task}.parquet"
        assert pd.read_parquet(before / path).equals(pd.read_parquet(after / path))
