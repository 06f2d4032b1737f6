"""T5, BART and their like: they serve `heads` and `encoder`, and are refused by the kinds that prompt."""

import pandas as pd
import pytest
import reference
import torch
from in_process import run
from pandas.testing import assert_frame_equal
from peft import PeftModel
from planted import CODEBOOK
from studies import tiny_config, write_inputs
from tiny import save_encoder_decoder
from transformers import AutoModel, AutoModelForTextEncoding, AutoTokenizer

from riskfold import Predictor
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.llm import loading
from riskfold.llm.families import RUN_AS_ENCODER, RUN_WHOLE
from riskfold.plan.prepare import prepare
from riskfold.run.export import export_bundle
from riskfold.run.jobs.systems import run_score, run_train
from riskfold.run.jobs.workspaces import fetched_base_models, workspace
from riskfold.systems.heads.encoder_model import Encoder
from riskfold.systems.heads.encoder_recipe import EncoderTraining

POSTS = ["so pebble and the red kite. bread today!", "so harbour and the blue lamp today", "rain"]


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    """Gives a study with a system for each task, named after it."""
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 18)

    def build(model, kind, tasks=("risk",), **backbone):
        entry = {"kind": kind, "backbone": "tiny"} | (
            {} if kind == "zero_shot" else {"training": {"epochs": 1}}
        )
        config = tiny_config(model, grid=[], ensembles={}, unlabelled=None, folds={"count": 3})
        config["backbones"]["tiny"] |= {"quantisation": "none", "gradient_checkpointing": True} | backbone
        return config | {
            "mixes": {task: [task] for task in tasks},
            "systems": {f"of_{task}": entry | {"mix": task} for task in tasks},
            "final": {task: f"of_{task}" for task in tasks},
            "intervals": {"resamples": 100},
        }

    return build


def checked_plan(config):
    prepared = prepare(config, may_download=False)
    prepared.store()
    prepared.plan.backbone_files.fetch(["tiny"])
    return prepared.plan


def trained(config):
    plan = checked_plan(config)
    run_train(plan, "of_risk", 0)
    run_score(plan, "of_risk", 0, "heldout")
    assert plan.score_job("of_risk", 0, "heldout").is_done()
    return plan


def heads_of(plan):
    system = plan.lineup.systems["of_risk"]
    work = workspace(plan, system, 0, "heldout", fetched_base_models(plan, system))
    system.open(work)
    return work.last_model.get(system.name, None).eval()


@pytest.mark.parametrize("model_type", [*RUN_AS_ENCODER, *RUN_WHOLE])
def test_heads_read_the_states_of_the_stock_model(config_of, tiny_model, model_type):
    folder = tiny_model(model_type)
    plan = trained(config_of(folder, "heads"))
    heads, stock = heads_of(plan), AutoModel.from_pretrained(folder)
    stock = stock if model_type in RUN_WHOLE else stock.get_encoder()
    stock = PeftModel.from_pretrained(stock, plan.model_folder("of_risk", 0)).eval()
    assert any(weight.any() for name, weight in stock.named_parameters() if "lora_B" in name)
    with torch.no_grad():
        together = heads.states(list(map(heads.reader.tokenise, POSTS)))
        for post, states in zip(POSTS, together, strict=True):
            tokens = AutoTokenizer.from_pretrained(folder)(post, return_tensors="pt")["input_ids"]
            expected = stock(input_ids=tokens).last_hidden_state[0, int(model_type in RUN_WHOLE) : -1]
            assert torch.allclose(states, torch.nn.functional.rms_norm(expected, (64,)), atol=1e-4)


@pytest.mark.parametrize("model_type", [*RUN_AS_ENCODER, *RUN_WHOLE])
def test_each_trains_as_an_encoder(config_of, tiny_model, model_type):
    trained(config_of(tiny_model(model_type), "encoder"))


def test_an_encoder_with_no_classification_token_reads_the_mean_of_its_states(tiny_model):
    folder, task = tiny_model("t5"), Codebook(**CODEBOOK).tasks["risk"]
    encoder = Encoder(folder, reference.settings(), {"risk": task}, EncoderTraining())
    assert not [name for name in encoder.state_dict() if "decoder" in name]
    stock, tokenizer = AutoModelForTextEncoding.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for post, read in zip(
        POSTS, encoder.read(list(map(encoder.reader.tokenise, POSTS)))["risk"], strict=True
    ):
        states = stock(tokenizer(post, return_tensors="pt")["input_ids"]).last_hidden_state[0]
        assert read == pytest.approx(encoder.head.project(states.mean(dim=0)).softmax(0).tolist(), abs=1e-5)


@pytest.mark.parametrize("kind", ["heads", "encoder"])
@pytest.mark.parametrize("model_type", ["t5", "bart"])
def test_a_bundle_answers_every_kind_of_task_as_its_study(config_of, tiny_model, tmp_path, model_type, kind):
    folder = tiny_model(model_type)
    config = config_of(folder, kind, CODEBOOK["tasks"], gradient_checkpointing=False)
    results = run(tmp_path, config, pages=False).folder.root
    export_bundle(results, tmp_path / "bundle", {})
    of_bundle, of_study = (
        Predictor.load(source, {"tiny": folder}).predict(pd.Series(POSTS))
        for source in (tmp_path / "bundle", results)
    )
    assert_frame_equal(of_bundle, of_study)
    assert of_bundle[list(CODEBOOK["tasks"])].notna().all(axis=None)


@pytest.mark.parametrize("model_type", ["t5", "bart"])
def test_heads_train_in_nf4_and_bfloat16(config_of, tiny_model, model_type):
    trained(config_of(tiny_model(model_type), "heads", quantisation="nf4", dtype="bfloat16"))


def test_heads_keep_a_share_of_t5s_layers_and_read_a_post_with_no_token(config_of, tiny_model):
    config = config_of(tiny_model("t5"), "heads")
    config["systems"]["of_risk"] |= {"layer_share": 0.5, "training": {"epochs": 1, "lora_modules": ["q"]}}
    heads = heads_of(trained(config))
    assert len(heads.body.model.block) == 1
    assert heads.states([heads.reader.tokenise("")])[0].shape == (1, 64)


def test_t5s_encoder_can_be_spread_over_devices(config_of, tiny_model, monkeypatch):
    devices = [torch.device("cpu", 0), torch.device("cpu", 1)]
    monkeypatch.setattr(loading, "pick_devices", lambda _: devices)
    # A tensor on either calls its device "cpu", so accelerate would try to move it there again.
    monkeypatch.setattr("accelerate.hooks.set_module_tensor_to_device", lambda *_, **__: None)
    blocks = heads_of(trained(config_of(tiny_model("t5"), "heads"))).body.model.block
    assert [block._hf_hook.execution_device for block in blocks] == devices


@pytest.mark.parametrize("kind", ["heads", "encoder"])
def test_files_that_hold_t5s_encoder_alone_work(config_of, tmp_path, kind):
    save_encoder_decoder(tmp_path / "model", "t5", AutoModelForTextEncoding)
    trained(config_of(tmp_path / "model", kind))


@pytest.mark.parametrize("kind", ["qlora", "zero_shot", "full"])
@pytest.mark.parametrize("model_type", ["t5", "bart"])
def test_a_kind_that_prompts_refuses_them_before_any_job(config_of, tiny_model, model_type, kind):
    with pytest.raises(Refusal, match=rf"a {model_type} model is an encoder-decoder, .* a causal language"):
        checked_plan(config_of(tiny_model(model_type), kind))


@pytest.mark.parametrize("kind", ["heads", "encoder"])
def test_an_unknown_one_is_refused_before_any_job(config_of, tmp_path, kind):
    save_encoder_decoder(tmp_path / "model", "blenderbot")
    with pytest.raises(Refusal, match=r"a blenderbot model is an encoder-decoder that .* these: bart"):
        checked_plan(config_of(tmp_path / "model", kind))
