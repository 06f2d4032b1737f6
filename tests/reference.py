"""The paper's procedure at its plainest: the stock model, one whole sequence at a time, no cache."""

import multiprocessing

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig

from riskfold.core import recipes
from riskfold.core.codebook import ChoiceTask
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import ChatFormat
from riskfold.llm.loading import keep_4bit_trainable
from riskfold.systems.language.encoding import TaskEncoder

POSTS = {
    "a": "I failed two exams and I feel useless. There is no hope left.",
    "b": "Tired.",
    "c": "Nobody has called since I moved here, so I go for long walks. " * 4,
    "d": "My sister checks on me every day 🙂 and it helps",
    "e": "so alone\nagain",
}
LABELS = {
    "risk": ["Ideation", "Indicator", "Indicator", "Attempt", "Behavior"],
    "evidence": [["feel useless", "no hope"], [], ["Nobody has called"], [], ["so alone"]],
    "factors": [["hopelessness", "low self-esteem"], [], ["coping strategy"], ["social support"], []],
}


def settings(**changes):
    return recipes.BackboneSettings(
        **{"model": "tiny", "quantisation": "none", "dtype": "float32", "device": "cpu"} | changes
    )


def brief(codebook, factors=None):
    """Without the factors' definitions, which are most of a prompt, and with only so many factors."""
    task = codebook.tasks["factors"]
    shorter = task.model_copy(update={"labels": dict.fromkeys(list(task.labels)[:factors], "")})
    return codebook.model_copy(update={"tasks": codebook.tasks | {"factors": shorter}})


def forkserver():
    """Gives a context whose processes are forks of one that has done the slow imports and nothing else."""
    models = [f"transformers.models.{name}.modeling_{name}" for name in ("qwen2", "qwen3", "llama")]
    multiprocessing.set_forkserver_preload(["riskfold.llm.sharding.full", "riskfold.llm.decoding", *models])
    return multiprocessing.get_context("forkserver")


def encoders(folder, codebook):
    chat = ChatFormat.load(folder)
    return {name: TaskEncoder(task, chat, 1024) for name, task in codebook.tasks.items()}


def examples(folder, codebook):
    """All three tasks, interleaved."""
    by_task = encoders(folder, codebook)
    return [
        by_task[task].example(post, LABELS[task][i])
        for i, post in enumerate(POSTS.values())
        for task in LABELS
    ]


def with_random_adapter(folder, adapter_folder, **changes):
    """A new adapter is zero, which would hide most faults."""
    backbone = Backbone.load(folder, settings(**changes))
    backbone.add_adapter(recipes.Training(lora_rank=4))
    for name, parameter in backbone.model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    backbone.save_adapter(adapter_folder, None)
    return backbone


def stock_model(folder, adapter_folder=None, **changes):
    chosen = settings(**changes)
    dtype = getattr(torch, chosen.dtype)
    options = {"dtype": dtype, "device_map": {"": chosen.device}, "attn_implementation": "eager"}
    if chosen.quantisation == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    is_wrapped = hasattr(AutoConfig.from_pretrained(folder), "text_config")
    model = (AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM).from_pretrained(
        folder, **options
    )
    # On some CPUs, bitsandbytes would score in bfloat16 whatever the dtype.
    keep_4bit_trainable(model)
    return PeftModel.from_pretrained(model, adapter_folder, is_trainable=True) if adapter_folder else model


def accumulate(model, step, loss_mean="examples"):
    model.train()
    total = 0.0
    for example in step:
        tokens = torch.tensor([[*example.trunk, *example.branch]], device=model.device)
        labels = torch.full_like(tokens, -100)
        answers = [len(example.trunk) + answer for answer in example.answers]
        labels[0, answers] = tokens[0, answers]
        share = 1 / len(step) if loss_mean == "examples" else len(answers) / sum(len(e.answers) for e in step)
        loss = model(input_ids=tokens, labels=labels, use_cache=False).loss * share
        loss.backward()
        total += loss.item()
    return total


def gradients(model):
    return torch.cat([p.grad.flatten() for _, p in sorted(model.named_parameters()) if p.requires_grad])


@torch.no_grad()
def score(model, encoder, post, max_new_tokens, yes_above=0.5):
    tokens = [*encoder.trunk, *encoder.question(post)]

    def next_logits():
        return (
            model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False)
            .logits[0, -1]
            .float()
        )

    if isinstance(encoder.task, ChoiceTask):
        return next_logits()[encoder.slots[0].first_tokens].softmax(0).tolist()
    if encoder.slots:
        present = []
        for index, slot in enumerate(encoder.slots):
            tokens += slot.lead if index else []
            present.append(next_logits()[slot.first_tokens].softmax(0)[0].item())
            tokens += slot.options[0 if present[-1] > yes_above else 1]
        return present
    start = len(tokens)
    while (
        len(tokens) - start < max_new_tokens
        and (token := next_logits().argmax().item()) not in encoder.chat.stop_tokens
    ):
        tokens.append(token)
    return encoder.chat.decode(tokens[start:])
