"""One set of base weights, which riskfold and its peers each get as a model of their own."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from bitsandbytes.functional import has_avx512bf16
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

from benchmarks.meter import TokenMeter
from benchmarks.workload import SAMPLE_POSTS
from riskfold.core import recipes
from riskfold.core.codebook import load_codebook
from riskfold.gpu_check.random_models import SHAPES, random_model, randomise_adapter, word_tokenizer
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import ChatFormat
from riskfold.llm.gpus import pick_device
from riskfold.llm.loading import load_config, load_model
from riskfold.study.backbone_files import SKIPPED_FILES, SMALL_FILES
from riskfold.systems.language.encoding import TaskEncoder

# TRL weighs every answer token alike, and clips the gradient. Neither changes the cost.
RECIPE = recipes.Training(epochs=1, loss_mean="tokens", max_grad_norm=1.0)


def _folder(model: str) -> str:
    if Path(model).is_dir():
        return model
    return snapshot_download(
        model, allow_patterns=[*SMALL_FILES, "*.safetensors"], ignore_patterns=SKIPPED_FILES
    )


class Rig:
    """The base weights, the tokenizer and the meter that all sides of a benchmark share."""

    def __init__(self, settings: recipes.BackboneSettings) -> None:
        self.settings, self.device = settings, pick_device(settings)
        self.meter, self.codebook = TokenMeter(self.device), load_codebook("cup2026")
        # Random weights have no files.
        self.folder: Path | None = None
        if shape := SHAPES.get(settings.model):
            self._base = random_model(shape, self.device)
            self.tokenizer = word_tokenizer(shape.vocabulary, SAMPLE_POSTS.read_text())
        else:
            self.folder = Path(_folder(settings.model))
            self._base = load_model(self.folder, load_config(self.folder), settings)
            self.tokenizer = AutoTokenizer.from_pretrained(self.folder)
        self.chat = ChatFormat(self.tokenizer)
        self.encoders = {
            name: TaskEncoder(task, self.chat, RECIPE.max_post_tokens)
            for name, task in self.codebook.tasks.items()
        }
        self._layer_weights = sum(
            module.in_features * module.out_features
            for module in self._base.model.modules()
            if isinstance(module, torch.nn.Linear)
        )

    @cached_property
    def matrix_rate(self) -> float:
        return self.meter.matrix_rate(getattr(torch, self.settings.dtype))

    def _twin(self, repacked: bool = False) -> Any:
        """Copy the model. The copy shares the frozen weights, unless bitsandbytes may repack them."""
        shared = [
            *self._base.parameters(),
            *(getattr(module, "quant_state", None) for module in self._base.modules()),
        ]
        model = copy.deepcopy(self._base, {} if repacked else {id(part): part for part in shared})
        for module in model.modules():
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = repacked and has_avx512bf16()
        self.meter.count_tokens_of(model)
        return model

    def ours(self) -> Backbone:
        backbone = Backbone(self._twin(), self.settings)
        backbone.add_adapter(RECIPE)
        randomise_adapter(backbone.model)
        return backbone

    def stock(self, attention: str = "sdpa", *, repacked: bool = False) -> Any:
        """Return a stock model with the same adapter as `ours`. Repacked weights spoil gradients."""
        model = self._twin(repacked)
        model.set_attn_implementation(attention)
        lora = {"r": RECIPE.lora_rank, "lora_alpha": RECIPE.lora_alpha, "target_modules": RECIPE.lora_modules}
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **lora))
        randomise_adapter(model)
        return model

    def share_of_matrix_rate(self, tokens_per_second: float, passes: int) -> float:
        """Return the utilisation by products with frozen weights: no attention, adapter or recomputation."""
        return 2 * passes * self._layer_weights * tokens_per_second / self.matrix_rate
