import json
import shutil

import preloaded
import pytest
import torch
from hub import serving
from safetensors.torch import load_file
from studies import StudyFolder, finish

from riskfold.run.export import export_bundle

NO_NETWORK = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(9)

sys.addaudithook(guard)
"""


@pytest.fixture(scope="module")
def running_hub():
    with serving(None) as server:
        server.preloaded = preloaded.environment(HF_HUB_OFFLINE="0", **server.environment)
        yield server


@pytest.fixture
def hub(running_hub, tiny_model):
    running_hub.folder, running_hub.main, running_hub.requests = tiny_model(), "a" * 40, []
    return running_hub


def test_fetched_models_run_offline_and_a_purged_one_retrains_nothing(tmp_path, hub):
    study = StudyFolder.small(tmp_path, "lab/tiny", scratch="scratch")
    study.snakemake("fetch", environment=hub.environment)
    assert list(tmp_path.glob("scratch/models/*tiny/snapshots/aaaa*/model.safetensors"))
    assert not (study.results / "systems").exists()

    study.snakemake(
        "smoke", "all", environment=preloaded.environment(study.on_start_up(NO_NETWORK)["PYTHONPATH"])
    )
    assert (study.results / "tables/final.md").exists()
    assert json.loads((study.results / "smoke/tiny.json").read_text())["loss"] > 0
    record = json.loads((study.results / "systems/tiny_all/fold0/training.json").read_text())
    assert record["model_commit"] == "a" * 40
    assert record.keys() >= {"settings", "versions", "device", "seconds", "peak_memory_bytes"}
    assert list(tmp_path.glob("scratch/checkpoints/*/train"))
    assert not list(tmp_path.rglob("*.pt"))

    shutil.rmtree(tmp_path / "scratch")
    assert study.planned() == []
    hub.main = "b" * 40
    study.snakemake("fetch", environment=hub.preloaded)
    assert [path.name for path in tmp_path.glob("scratch/models/*/snapshots/*")] == ["a" * 40]

    # On another machine, a bundle fetches that commit too.
    export_bundle(study.results, tmp_path / "bundle", {})
    elsewhere = {"HF_HUB_CACHE": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "other cache")}
    command = ["riskfold", "predict", "bundle", "unlabelled.csv", "--out", "out.csv"]
    finish(study.start(*command, environment=hub.environment | elsewhere))
    assert [path.name for path in tmp_path.glob("hub/*/snapshots/*")] == ["a" * 40]


@pytest.mark.parametrize(
    ("model", "message"),
    [("lab/gated", "it is gated"), ("lab/tniy", "no such model"), ("lab/huge", "Set `scratch` to a folder")],
)
def test_one_bad_backbone_stops_the_run_before_any_weights_are_fetched(tmp_path, hub, model, message):
    backbones = {"tiny": {"model": "lab/tiny"}, "unlucky": {"model": model}}
    grid = {"backbones": list(backbones), "mixes": ["all"]}
    study = StudyFolder.small(tmp_path, "lab/tiny", scratch="scratch", backbones=backbones, grid=grid)
    assert message in study.snakemake(status=2, environment=hub.preloaded)
    assert not [path for method, path in hub.requests if method == "GET" and path.endswith(".safetensors")]
    assert not (study.results / "logs").exists()


def test_labels_that_the_tokenizer_cannot_tell_apart_stop_the_run(tmp_path, tiny_model):
    study = StudyFolder.small(tmp_path, tiny_model())
    study.edit(
        "codebook.yaml", lambda book: book["tasks"]["risk"].update(answer_words={"Low": "1", "High": "10"})
    )
    assert "cannot tell the answers" in study.snakemake("--dry-run", status=2)
    assert "cannot tell the answers" in study.snakemake(status=2)
    assert not (study.results / "logs").exists()


def test_a_model_with_only_the_older_weights_format_is_fetched(tmp_path, tiny_model, hub):
    hub.folder = folder = shutil.copytree(tiny_model("roberta"), tmp_path / "published")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    systems = {"encoder": {"kind": "encoder", "backbone": "tiny", "mix": "risk"}}
    changes = {"grid": [], "final": {}, "folds": {"count": 3}, "systems": systems}
    study = StudyFolder.small(tmp_path, "lab/tiny", scratch="scratch", **changes)
    study.snakemake("smoke", environment=hub.preloaded)
    assert json.loads((study.results / "smoke/systems/encoder.json").read_text())["model_commit"] == "a" * 40
