"""Models that users bring: each works with the right tokens, or is refused before any job."""

import json
import shutil
from functools import partial

import huggingface_hub
import pytest
import tokenizer_shapes as shapes
import torch
from hub import serving
from safetensors.torch import load_file
from studies import tiny_config, write_inputs
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.llm.tokenizer import encode_by_word, plain_tokenizer
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.systems import run_score, run_train

KINDS = ["qlora", "zero_shot", "full", "encoder", "heads"]


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    """Gives the plan of a study with one system, named `one`."""
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, 18)

    def build(model, kind, task="risk", quantisation="none", **entry):
        systems = {"one": {"kind": kind, "backbone": "tiny", "mix": "mix", **entry}}
        config = tiny_config(
            model, grid=[], ensembles={}, final={}, unlabelled=None, systems=systems, mixes={"mix": [task]}
        )
        config |= {"folds": {"count": 3}, "training": {"epochs": 1}, "scratch": "scratch"}
        config["backbones"]["tiny"]["quantisation"] = quantisation
        prepared = prepare(config, may_download=False)
        prepared.store()
        return prepared.plan

    return build


@pytest.fixture
def copy_of(tmp_path, tiny_model):
    def copy(architecture, without=(), **config_keys):
        ignored = shutil.ignore_patterns(*without)
        folder = shutil.copytree(tiny_model(architecture), tmp_path / "model", ignore=ignored)
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config_keys))
        return folder

    return copy


def check(plan):
    plan.backbone_files.fetch(["tiny"])


def train_and_score(plan):
    """Gives the record of the training."""
    check(plan)
    run_train(plan, "one", 0)
    run_score(plan, "one", 0, "heldout")
    assert plan.score_job("one", 0, "heldout").is_done()
    return storage.read_record(plan.train_job("one", 0).output)


def preview(plan, task, post, gold):
    folder = plan.backbone_files.find("tiny").folder
    return plan.lineup.pretrained["one"].preview(folder, task, [(post, gold)])


def suited_to(kind):
    return "roberta" if kind in ("encoder", "heads") else "llama"


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_with_no_tokenizer_is_refused(plan_of, copy_of, kind):
    plan = plan_of(copy_of(suited_to(kind), without=["tokenizer*"]), kind)
    with pytest.raises(Refusal, match=r"backbones\.tiny\.model: .* it has no tokenizer"):
        check(plan)


def test_so_is_the_empty_tokenizer_that_transformers_makes_up_for_it(plan_of, copy_of):
    folder = copy_of("roberta", without=["tokenizer*"])
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(Refusal, match="has no vocabulary"):
        check(plan_of(folder, "encoder"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "fp4"}, "fp4"),
    ],
)
def test_weights_in_another_quantisation_are_refused(plan_of, copy_of, kind, keys, name):
    plan = plan_of(copy_of(suited_to(kind), quantization_config=keys), kind, quantisation="nf4")
    with pytest.raises(Refusal, match=rf"backbones\.tiny\.model: .* already quantised, as {name}"):
        check(plan)


def test_weights_stored_as_nf4_work_only_where_the_record_will_say_so(plan_of, copy_of, tiny_model):
    folder = copy_of("llama", without=["*.safetensors"])
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    AutoModelForCausalLM.from_pretrained(tiny_model("llama"), quantization_config=nf4).save_pretrained(folder)
    with pytest.raises(Refusal, match=r"Set backbones\.tiny\.quantisation to nf4"):
        check(plan_of(folder, "qlora"))
    with pytest.raises(Refusal, match="already quantised, as nf4"):
        check(plan_of(folder, "full", quantisation="nf4"))
    record = train_and_score(plan_of(folder, "qlora", quantisation="nf4"))
    assert record["settings"]["backbone"]["quantisation"] == "nf4"


@pytest.mark.parametrize("kind", ["qlora", "heads"])
@pytest.mark.parametrize("name", ["c_attn", "mlp"])
def test_a_projection_that_the_model_lacks_is_refused(plan_of, tiny_model, kind, name):
    plan = plan_of(tiny_model("llama"), kind, training={"lora_modules": ["q_proj", name]})
    with pytest.raises(Refusal, match=rf"no {name}\. Set training\.lora_modules to some of: q_proj, k_proj"):
        check(plan)


@pytest.mark.parametrize(
    ("model_type", "is_known"), [("phi3", True), ("qwen3_moe", True), ("gemma3", True), ("gpt2", False)]
)
def test_the_default_projections_are_checked_with_no_weights(plan_of, copy_of, model_type, is_known):
    folder = copy_of("llama", without=["*.safetensors"])
    AutoConfig.for_model(model_type).save_pretrained(folder)
    system = plan_of(folder, "qlora").lineup.systems["one"]
    if is_known:
        system.check_base_model(folder)
    else:
        with pytest.raises(Refusal, match=r"no down_proj, .* some of: c_attn, c_proj, c_fc"):
            system.check_base_model(folder)


@pytest.mark.parametrize("kind", ["qlora", "zero_shot", "full"])
def test_an_encoder_is_not_taken_for_a_base_model(plan_of, tiny_model, kind):
    with pytest.raises(Refusal, match="no causal language model"):
        check(plan_of(tiny_model("roberta"), kind))


def test_a_base_model_trains_and_the_user_is_told(plan_of, tmp_path, capsys):
    plan = plan_of(shapes.save_language_model(tmp_path / "model", "first", "base"), "qlora", "evidence")
    assert train_and_score(plan)["examples"] == {"evidence": 12}
    assert "no chat template" in capsys.readouterr().err
    shown = preview(plan, "evidence", "so red kite", ["red kite"])
    assert (shown.text, shown.taught) == ("<s> Copy.\nso red kite\n\nEvidence: red kite</s>", " red kite</s>")


def test_a_template_that_only_the_image_processor_has_is_used(plan_of, copy_of):
    folder = copy_of("llama", without=["chat_template*"])
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": shapes.TEMPLATES["qwen2"]}))
    shown = preview(plan_of(folder, "zero_shot"), "risk", "so", "Low")
    assert shown.text == "<|im_start|>user\nLevel?\nso<|im_end|>\n<|im_start|>assistant\nAnswer:"


@pytest.mark.parametrize("also_safetensors", [False, True])
def test_bin_shards_are_fetched_only_where_there_is_nothing_else(
    plan_of, copy_of, monkeypatch, also_safetensors
):
    folder = copy_of("llama")
    weights = load_file(folder / "model.safetensors")
    places = {name: f"pytorch_model-0000{index % 2 + 1}-of-00002.bin" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        torch.save({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    if not also_safetensors:
        (folder / "model.safetensors").unlink()
    plan = plan_of("lab/tiny", "qlora")
    with serving(folder) as hub:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        download = partial(huggingface_hub.snapshot_download, endpoint=hub.environment["HF_ENDPOINT"])
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        train_and_score(plan)
    fetched = plan.backbone_files.find("tiny").folder
    assert len(list(fetched.glob("*.bin"))) == (0 if also_safetensors else 2)
    if not also_safetensors:
        with pytest.raises(Refusal, match="full fine-tuning reads each weight from safetensors"):
            check(plan_of(folder, "full"))
        (folder / "pytorch_model-00002-of-00002.bin").unlink()
        with pytest.raises(Refusal, match="lacks pytorch_model-00002"):
            check(plan_of(folder, "qlora"))


def test_full_fine_tuning_refuses_experts_that_are_stored_apart_and_its_advice_works(
    plan_of, copy_of, tiny_model
):
    check(plan_of(tiny_model("tied"), "full"))
    folder = copy_of("llama", without=["*.safetensors"])
    shape = {"hidden_size": 16, "moe_intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = AutoConfig.for_model("qwen3_moe", vocab_size=710, num_experts=2, num_experts_per_tok=1, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    with pytest.raises(Refusal, match=r"finds no model\.layers\.0\.mlp\.experts\.down_proj"):
        check(plan_of(folder, "full"))
    AutoModelForCausalLM.from_pretrained(folder).save_pretrained(folder, save_original_format=False)
    check(plan_of(folder, "full"))


@pytest.fixture(scope="module")
def deberta(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deberta")
    pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    model = shapes.train_sentencepiece(vocab_size=300, pad_id=0, bos_id=1, eos_id=2, unk_id=3, **pieces)
    (folder / "spm.model").write_bytes(model)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    AutoModel.from_config(AutoConfig.for_model("deberta-v2", vocab_size=310, **shape)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bertweet(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("bertweet") / "model"
    shutil.copytree(tiny_model("roberta"), folder, ignore=shutil.ignore_patterns("tokenizer*"))
    shapes.save_bertweet_tokenizer(folder)
    return folder


@pytest.mark.parametrize("model", ["deberta", "bertweet"])
@pytest.mark.parametrize("kind", ["encoder", "heads"])
def test_encoders_with_only_a_sentencepiece_model_or_no_offsets_learn_spans(plan_of, request, model, kind):
    folder = request.getfixturevalue(model)
    plan = plan_of(folder, kind, "evidence", training={"epochs": 1})
    train_and_score(plan)
    post, tokenizer = "so pebble, the red kite and Blue lamp", AutoTokenizer.from_pretrained(folder)
    assert tokenizer.is_fast == (model == "deberta")
    shown = preview(plan, "evidence", post, ["red kite", "Blue lamp"])
    assert shown.taught == "red kite\nBlue lamp"
    assert shown.text == tokenizer.decode(tokenizer.encode(post))
    assert tokenizer.unk_token not in shown.text


def test_offsets_by_word_spell_the_pieces(bertweet):
    tokenizer, post = AutoTokenizer.from_pretrained(bertweet), "  so tired,\nof 😀 this\t<mask>  kite."
    tokens, offsets = encode_by_word(tokenizer, post)
    pieces = tokenizer.tokenize(post, split_special_tokens=True)
    assert tokens == tokenizer.convert_tokens_to_ids(pieces)
    assert tokenizer.mask_token_id not in tokens
    assert [post[start:end] for start, end in offsets] == [piece.removesuffix("@@") for piece in pieces]


def test_a_tokenizer_that_rewrites_posts_serves_labels_but_not_spans(plan_of, bertweet, tmp_path):
    folder = shutil.copytree(bertweet, tmp_path / "model")
    config = {"tokenizer_class": "BertweetTokenizer", "normalization": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    train_and_score(plan_of(folder, "encoder", training={"epochs": 1}))
    with pytest.raises(Refusal, match="gives no offsets"):
        check(plan_of(folder, "encoder", "evidence"))


def test_robertas_two_unused_positions_do_not_count(plan_of, bertweet):
    with pytest.raises(Refusal, match=r"reads 512 tokens\. Lower systems\.one\.training\.max_tokens"):
        check(plan_of(bertweet, "encoder", training={"max_tokens": 513}))


def test_a_unigram_tokenizer_finds_no_special_piece_in_a_post(deberta):
    tokenizer = AutoTokenizer.from_pretrained(deberta)
    plain = plain_tokenizer(tokenizer)
    assert not {tokenizer.sep_token_id, tokenizer.cls_token_id} & set(plain.encode("so[SEP] [CLS]").ids)
    assert plain.encode("so red 😀").ids == tokenizer.encode("so red 😀", add_special_tokens=False)
