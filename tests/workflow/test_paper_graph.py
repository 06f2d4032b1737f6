"""Every system of paper.yaml, with tiny models in place of the real ones, on a few invented posts."""

import csv
import json
import random

import pandas as pd
import pytest
from chat_server import completion, serving
from studies import REPOSITORY, SAMPLES, StudyFolder

from riskfold.api.files import Options, predict_file

pytestmark = pytest.mark.xdist_group("paper")

PAPER = "workflow/studies/paper.yaml"
# The fewest that an encoder takes. test_shipped_studies.py plans the paper's five.
FOLDS = 3
ARCHITECTURES = {"qwen3-32b": "qwen3", "llama3.3-70b": "llama", "mental-roberta": "roberta"}


@pytest.fixture(scope="module")
def paper(tmp_path_factory, tiny_model, cup):
    def script(question):
        guess = random.Random(question)
        return completion({"factors": {label: guess.random() < 0.3 for label in cup.tasks["factors"].labels}})

    def shrink(config):
        for name, backbone in config["backbones"].items():
            model = str(tiny_model(ARCHITECTURES.get(name, "qwen2")))
            backbone.update(model=model, device="cpu", dtype="float32", gradient_checkpointing=False)
            backbone["store_quantised"] = name == "qwen3-32b"
        config["systems"]["qwen2.5-32b_full"]["processes"] = 2
        config["hosts"]["gpt-5.4"] = {"model": "scripted", "url": server.url}
        config |= {"not_run": [], "training": {"epochs": 1}, "scoring": {"max_new_tokens": 2}}
        config |= {"results": "results/tiny", "labelled": str(SAMPLES / "labelled.csv")}
        config |= {"folds": {"count": FOLDS}, "intervals": {"resamples": 100}}
        config["unlabelled"] = str(SAMPLES / "unlabelled.csv")
        for system in config["systems"].values():
            if system["kind"] == "encoder":
                system["training"] = {"epochs": 2}

    study = StudyFolder.of_workflow(tmp_path_factory.mktemp("paper"))
    (study.root / "config.yaml").write_text((REPOSITORY / PAPER).read_text())
    with serving(script) as server:
        study.edit("config.yaml", shrink)
        study.snakemake()
    study.questions = server.questions
    return study


def table(study, name):
    with (study.results / f"tables/{name}.csv").open() as file:
        return {row[0]: row[1:-1] for row in list(csv.reader(file))[1:]}


def test_the_whole_graph_runs_to_its_tables(paper):
    rows = {task: table(paper, f"details/{task}") for task in ("risk", "evidence", "factors")}
    assert {task: len(of_task) for task, of_task in rows.items()} == {
        "risk": 10,
        "evidence": 8,
        "factors": 21,
    }
    assert all(
        row[0] == "25" and 0 <= float(row[1]) <= 1 for of_task in rows.values() for row in of_task.values()
    )
    assert "gpt-5.4_published is not held out" in (paper.results / "tables/factors.csv").read_text()
    assert len(pd.read_csv(paper.results / "submission.csv")) == 6
    assert len(paper.questions) == 3 * 25
    assert [path.name for path in paper.results.glob("systems/qwen3-32b_zero-shot/*")] == ["heldout"]
    assert {fold["state"] for fold in paper.status().values()} == {"done"}
    assert paper.planned() == []


def test_an_encoder_trains_on_three_folds_and_selects_on_the_next(paper):
    sizes = pd.read_parquet(paper.results / "folds.parquet")["fold"].value_counts()
    for fold in range(FOLDS):
        record = json.loads(
            (paper.results / f"systems/mental-roberta_risk/fold{fold}/training.json").read_text()
        )
        assert record["validation_fold"] == (fold + 1) % FOLDS
        assert record["examples"]["risk"] == 25 - sizes[fold] - sizes[(fold + 1) % FOLDS]


def test_forcing_a_fold_reruns_it_in_every_system_that_has_folds(paper):
    jobs = paper.planned("--forcerun", "results/tiny/folds/1.parquet")
    assert {job[2] for job in jobs if job[0] in ("train_model", "score_model", "floor")} == {"1"}
    rules = [job[0] for job in jobs]
    assert [rules.count(rule) for rule in ("train", "train_model", "floor", "zero_shot", "hosted")] == [
        12,
        4,
        3,
        0,
        0,
    ]


def test_a_lab_that_lacks_things_gets_rows_that_read_not_run(paper, tmp_path):
    study = paper.copy(tmp_path)
    before = table(study, "factors")

    def switch_off(config):
        config["not_run"] = ["gpt-5.4", "llama3.3-70b", "mental-roberta", "qwen2.5-32b_full"]
        del config["hosts"]["gpt-5.4"]["url"]
        for name in ("llama3.3-70b", "mental-roberta"):
            config["backbones"][name]["model"] = "not/there"

    study.edit("config.yaml", switch_off)
    assert set(study.planned_rules()) == {"metrics", "tables", "report", "all"}
    study.snakemake("fetch", "all")
    after = table(study, "factors")
    off = [name for name in before if name.startswith(("gpt", "llama", "mental", "qwen2.5-32b_full"))]
    assert len(off) == 9
    # Which system is marked as the best can change.
    assert {name: row[:4] for name, row in after.items()} == {
        name: ["not run", "", "", ""] if name in off else row[:4] for name, row in before.items()
    }
    assert study.status()["qwen2.5-32b_full", None]["state"] == "not run"


def test_smoke_tries_every_kind_of_model(paper, tmp_path):
    study = paper.copy(tmp_path)
    study.edit("config.yaml", lambda config: config.update(not_run=["qwen3-32b_factors"]))
    study.snakemake("smoke")
    records = {path.stem: json.loads(path.read_text()) for path in study.results.glob("smoke/**/*.json")}
    # Backbones, encoders, the full model, and TF-IDF and majority.
    assert len(records) == 4 + 3 + 1 + 3
    assert "loss" in records["qwen2.5-32b"]
    assert "loss" not in records["qwen3-32b"]
    assert len(records["qwen2.5-32b_full"]["processes"]) == 2


def test_predict_takes_every_kind_of_model_as_the_submission_does(paper, tmp_path):
    study = paper.copy(tmp_path)

    def mix_kinds(config):
        members = ["qwen2.5-32b_full", "qwen2.5-32b_zero-shot", "qwen2.5-32b_factors", "tfidf_factors"]
        config["ensembles"]["kinds"] = {"members": members}
        config["final"] |= {"evidence": "mental-roberta_evidence", "factors": "kinds"}

    study.edit("config.yaml", mix_kinds)
    study.snakemake("final")
    posts, out = SAMPLES / "unlabelled.csv", study.root / "out.csv"
    predict_file(study.results, posts, out, Options(rate_match=True))
    predicted = pd.read_csv(out)
    assert predicted.iloc[:, :4].equals(pd.read_csv(study.results / "submission.csv"))
    for name, task, label in (("kinds", "factors", "hopelessness"), ("32b+72b_all", "risk", "Attempt")):
        pooled = pd.read_parquet(study.results / f"predictions/{name}/unlabelled/{task}.parquet")
        expected = pooled.pivot_table("probability", "row_id", "label").loc[predicted["row_id"], label]
        assert list(predicted[f"{task} p({label})"]) == pytest.approx(list(expected), abs=1e-6)
