"""An official split through Snakemake, with systems that train."""

import json

import pandas as pd
import pytest
import yaml
from planted import planted_posts
from studies import StudyFolder
from tiny import save_encoder

from riskfold.plan.prepare import prepare


def test_one_model_trains_and_a_further_test_set_only_scores(tmp_path, tiny_model):
    study = StudyFolder.small(tmp_path, tiny_model(), validation="dev.csv", test="answers.csv")
    planted_posts(30, seed=2, prefix="V").to_csv(tmp_path / "dev.csv", index=False)
    save_encoder(tmp_path / "encoder")

    def add_encoder(config):
        config["backbones"]["bert"] = config["backbones"]["tiny"] | {"model": "encoder"}
        training = {"epochs": 2, "max_tokens": 32}
        config["systems"] = {
            "bert": {"kind": "encoder", "backbone": "bert", "mix": "risk", "training": training}
        }

    study.edit("config.yaml", add_encoder)
    study.edit("codebook.yaml", lambda codebook: codebook["tasks"]["evidence"].update(explains="risk"))
    study.snakemake("results", "faithfulness")

    assert [path.name for path in study.results.glob("systems/*/fold*")] == ["fold0", "fold0"]
    record = json.loads((study.results / "systems/bert/fold0/training.json").read_text())
    assert record["examples"] == {"risk": 48}
    details = pd.read_csv(study.results / "tables/details/risk.csv", index_col="system")
    assert set(details["posts"]) == {30}
    assert "†" in details.loc["bert", "weighted F1 marks"]
    tested = pd.read_csv(study.results / "tables/test/risk.csv", index_col=0)
    assert tested["posts"].to_dict() == {"test: tiny_all": 60, "test: bert": 60}

    study.edit(
        "config.yaml", lambda config: config.update(tests={"again": {"file": "dev.csv", "systems": []}})
    )
    assert study.planned_gpu_jobs() == {("score", "tiny_all", "0", "test-again")}

    # Only the encoder reads the validation part's labels.
    study.edit("dev.csv", lambda frame: frame.update({"risk": frame["risk"].to_numpy()[::-1]}))
    trained = {job for job in study.planned() if job[0].startswith("train")}
    assert trained == {("train_model", "bert", "0")}


@pytest.mark.parametrize(
    ("name", "counts", "first_task"),
    [("toxic-spans", (7939, 690), "toxic"), ("goemotions", (43410, 5426), "emotions")],
)
def test_a_shipped_benchmark_reads_the_published_files(
    workflow, real_data, monkeypatch, name, counts, first_task
):
    monkeypatch.chdir(workflow.root)
    config = yaml.safe_load((workflow.root / f"workflow/studies/{name}.yaml").read_text())
    prepared = prepare(config | {"labelled_folder": str(real_data / name), "test": None}, may_download=False)
    data, frames = prepared.plan.data, {made_from: frame for _, frame, made_from in prepared.tables}
    assert (frames[data.training][first_task].count(), frames[data.labelled][first_task].count()) == counts
