"""A backbone that is quantised once gives the results of one that every job quantises."""

import contextlib
import logging

import pandas as pd
import pytest
import torch
from studies import StudyFolder, tiny_config, write_inputs

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm import quantised
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.loading import is_wrapped
from riskfold.llm.packing import Tree
from riskfold.plan.prepare import prepare
from riskfold.plan.quantised import copies_folder, quantise_job, sound_copy
from riskfold.plan.status import study_status
from riskfold.run import cleaning
from riskfold.run.jobs.systems import run_quantise, run_score, run_train
from riskfold.run.jobs.tables import run_fold

SMALL = {
    "grid": {"backbones": ["tiny"], "mixes": ["all"]},
    "training": {"epochs": 1, "lora_dropout": 0.1},
    "scoring": {"max_new_tokens": 2},
    "unlabelled": None,
    "ensembles": {},
}


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [("qwen2", "bfloat16"), ("tied", "float32"), ("qwen3_moe", "float32"), ("gemma3", "float32")],
)
def test_the_copy_gives_the_same_logits_bit_for_bit(tiny_model, tmp_path, architecture, dtype):
    settings = BackboneSettings(model="m", dtype=dtype, device="cpu")
    quantised.store_quantised(tiny_model(architecture), tmp_path, settings)
    pair = Backbone.load(tiny_model(architecture), settings), quantised.load_quantised(tmp_path, settings)
    tree = Tree([Example(tuple(range(3, 40)), list(range(40, 90)), [])])
    first, second = (one.logits(tree.tokens, tree.positions, range(80), tree) for one in pair)
    assert torch.equal(first, second)
    assert len({(is_wrapped(one.model.config), one.uses_prefix_tree) for one in pair}) == 1


def planned(root, model, results, **keys):
    config = tiny_config(model, **SMALL, results=str(root / results), scratch=str(root / "scratch"))
    config["backbones"]["tiny"] |= keys
    write_inputs(root, 12)
    with contextlib.chdir(root):
        prepared = prepare(config, may_download=False)
    prepared.store()
    return prepared.plan


def test_adapters_and_scores_are_the_same_and_damage_is_noticed(tiny_model, tmp_path, caplog):
    caplog.set_level(logging.INFO, "riskfold")
    plain = planned(tmp_path, tiny_model(), "plain")
    stored = planned(tmp_path, tiny_model(), "stored", store_quantised=True)
    run_quantise(stored, "tiny")
    for plan in (plain, stored):
        run_fold(plan, 0)
        run_train(plan, "tiny_all", 0)
        run_score(plan, "tiny_all", 0, "heldout")
    assert caplog.text.count("Loading the quantised copy") == 2
    trained = [storage.read_record(plan.train_job("tiny_all", 0).output) for plan in (plain, stored)]
    assert [trained[0][key] for key in ("digest", "files")] == [
        trained[1][key] for key in ("digest", "files")
    ]
    for task in plain.codebook.tasks:
        tables = [plan.score_job("tiny_all", 0, "heldout").table(task) for plan in (plain, stored)]
        pd.testing.assert_frame_equal(*map(pd.read_parquet, tables), check_exact=True)

    system, copy = stored.lineup.systems["tiny_all"], copies_folder(stored) / "tiny"
    assert copy.is_relative_to(tmp_path / "scratch")
    assert (sound_copy(stored, system, None), sound_copy(stored, system, "other commit")) == (copy, None)
    # The other fold is still due.
    assert cleaning.unused(stored) == []
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert sound_copy(stored, system, None) is None
    assert {item.path for item in cleaning.unused(stored)} == {copy, quantise_job(stored, "tiny").output}


def test_a_copy_that_loads_to_other_weights_fails_its_job(tiny_model, tmp_path, monkeypatch):
    def load_wrongly(copy, settings, load=quantised.load_quantised):
        backbone = load(copy, settings)
        backbone.model.model.layers[1].mlp.up_proj.weight.quant_state.absmax[0] ^= 1
        return backbone

    monkeypatch.setattr(quantised, "load_quantised", load_wrongly)
    plan = planned(tmp_path, tiny_model(), "results", store_quantised=True)
    with pytest.raises(Refusal, match="does not load to the same weights"):
        run_quantise(plan, "tiny")
    assert sound_copy(plan, plan.lineup.systems["tiny_all"], None) is None
    assert {(fold.state, fold.job) for fold in study_status(plan)} == {("failed", "quantise")}


def test_only_a_due_job_asks_for_the_copy(tiny_model, tmp_path):
    study = StudyFolder.small(tmp_path, tiny_model(), **SMALL)
    write_inputs(tmp_path, 12)
    first, second = (f"results/tiny/systems/tiny_all/fold{fold}/training.json" for fold in (0, 1))
    study.snakemake(first)
    study.edit("config.yaml", lambda config: config["backbones"]["tiny"].update(store_quantised=True))
    assert study.planned(first) == []
    study.snakemake(first, second)
    logs = [(study.results / f"logs/train/tiny_all/fold{fold}.log").read_text() for fold in (0, 1)]
    assert ["Loading the quantised copy" in log for log in logs] == [False, True]
    (study.results / "quantised/weights/tiny/model.safetensors").unlink()
    assert study.planned(first, second) == []
    rules = study.planned_rules()
    assert (rules["quantise"], rules["train"], rules["score"]) == (1, 0, 2)
