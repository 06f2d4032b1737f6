"""A causal language model, its quantisation and its LoRA adapter."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

from riskfold.core import recipes
from riskfold.core.errors import NodeFault, Refusal
from riskfold.core.storage import ADAPTER_FILES, atomic
from riskfold.llm.attention import IMPLEMENTATION, AttentionLayout, takes_prefix_tree
from riskfold.llm.lora import fuse_adapters
from riskfold.llm.memory import gpu_memory_bytes
from riskfold.llm.sizes import Footprint, Shape

log = logging.getLogger(__name__)


def pick_device(settings: recipes.BackboneSettings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise NodeFault(f"The backbone {settings.model} has 'device: cuda', but this job sees no GPU.")
    return torch.device("cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu")


def refuse_missing_weights(folder: Path, names: Iterable[str]) -> None:
    """transformers would fill the gaps with random weights."""
    if missing := sorted(names):
        raise Refusal(f"The model in {folder} lacks {len(missing)} weight(s), such as {missing[0]}.")


def absent_modules(model: Any, names: Iterable[str]) -> list[str]:
    present = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    return [name for name in names if name not in present]


def autocast(device: torch.device, settings: recipes.BackboneSettings) -> AbstractContextManager[Any]:
    enabled = settings.dtype == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def loading_options(settings: recipes.BackboneSettings) -> dict[str, Any]:
    dtype = getattr(torch, settings.dtype)
    options = {"dtype": dtype, "device_map": {"": pick_device(settings)}}
    if settings.quantisation == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    return options


def keep_4bit_trainable(model: Any) -> None:
    """Otherwise one eval() pass on some CPUs repacks 4-bit weights, and later gradients are wrong."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


class Backbone:
    """A loaded language model, which runs passes over tokens within its memory budgets."""

    def __init__(self, model: Any, settings: recipes.BackboneSettings) -> None:
        self.model, self.settings = model, settings
        self.device: torch.device = model.device
        self._given = settings
        # Without padding and rejected drafts, which `riskfold plan` cannot foresee.
        self.useful_tokens = 0
        self._room: tuple[Footprint, float] | None = None
        self.uses_prefix_tree = takes_prefix_tree(model.config)
        if self.uses_prefix_tree:
            model.set_attn_implementation(IMPLEMENTATION)
        else:
            log.warning("This %s model cannot take a prefix tree: running unpacked.", model.config.model_type)
        keep_4bit_trainable(model)

    @classmethod
    def load(cls, folder: Path, settings: recipes.BackboneSettings) -> "Backbone":
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
        model, report = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            local_files_only=True,
            output_loading_info=True,
            **loading_options(settings),
        )
        refuse_missing_weights(folder, report["missing_keys"])
        backbone = cls(model, settings)
        backbone.fit_to_gpu(recipes.Training())
        return backbone

    def fit_to_gpu(self, training: recipes.Training) -> None:
        """On a GPU, derives the budgets that the settings leave open."""
        gpu_bytes, shape = gpu_memory_bytes(self.device), Shape.of(self.model.config.to_dict())
        if self.uses_prefix_tree and gpu_bytes and shape:
            self.settings = Footprint(shape, self._given, training).fitted(gpu_bytes)
            self._room = Footprint(shape, self.settings, training), gpu_bytes

    def checkpoint_as_needed(self, tokens: int, keys: int) -> None:
        """Before a training pass: the last layers keep their activations, as far as the GPU has room."""
        if not (self._room and self.settings.gradient_checkpointing):
            return
        footprint, gpu_bytes = self._room
        # Once running out of memory has changed the budgets, the estimate is not to be trusted.
        kept = footprint.layers_to_keep(gpu_bytes, tokens, keys) if footprint.settings == self.settings else 0
        for index, layer in enumerate(reversed(self.model.get_decoder().layers)):
            layer.gradient_checkpointing = index >= kept

    def add_adapter(self, training: recipes.Training) -> None:
        """A new adapter, ready to train.

        Not through prepare_model_for_kbit_training, which casts the embeddings and head to fp32.
        """
        if absent := absent_modules(self.model, training.lora_modules):
            raise Refusal(f"training.lora_modules: {self.settings.model} has no {', '.join(absent)}.")
        torch.manual_seed(training.seed)
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=training.lora_rank,
            lora_alpha=training.lora_alpha,
            lora_dropout=training.lora_dropout,
            target_modules=training.lora_modules,
        )
        self._adopt(get_peft_model(self.model, config))
        self.fit_to_gpu(training)
        self.start_training()

    def start_training(self) -> None:
        if self.settings.gradient_checkpointing:
            self.model.activation_checkpointing_enable({"use_reentrant": False})
        # Checkpointing is silently off in eval mode, which loading returns.
        self.model.train()

    def load_adapter(self, folder: Path) -> None:
        """In place of any earlier one. Never merged, since 4-bit weights would ruin it."""
        self.remove_adapter()
        self._adopt(PeftModel.from_pretrained(self.model, folder, torch_device=str(self.device)))

    def remove_adapter(self) -> None:
        if isinstance(self.model, PeftModel):
            self.model = self.model.unload()

    def _adopt(self, model: Any) -> None:
        self.model = model
        fuse_adapters(model)

    def save_adapter(self, folder: Path, revision: str | None) -> None:
        config = self.model.peft_config["default"]
        # The model's name, not this machine's path to it.
        config.base_model_name_or_path, config.revision = self.settings.model, revision
        config.target_modules = sorted(config.target_modules)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            self.model.save_pretrained(scratch, save_embedding_layers=False)
            for name in ADAPTER_FILES:
                with atomic(folder / name) as target:
                    Path(scratch, name).replace(target)

    def tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.settings)

    def logits(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        readouts: Sequence[int],
        layout: AttentionLayout | None,
    ) -> Tensor:
        """[readouts, vocabulary] in fp32. With no layout, the tokens are one plain sequence."""
        options = {"layout": layout} if layout else {}
        self.useful_tokens += len(tokens)
        with self.autocast():
            output = self.model(
                input_ids=self.tensor(tokens)[None],
                position_ids=self.tensor(positions)[None],
                logits_to_keep=self.tensor(readouts),
                use_cache=False,
                **options,
            )
        # A model that ignores logits_to_keep returns every position.
        logits = output.logits[0]
        return (logits if len(logits) == len(readouts) else logits[list(readouts)]).float()

    @contextmanager
    def exact_logits(self, tokens: Sequence[int]) -> Iterator[None]:
        """These tokens' logits come from the head's rows in fp32: bf16 logits tie at thresholds."""
        index = self.tensor(sorted(set(tokens)))

        def recompute(head: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            bias = None if head.bias is None else head.bias[index].float()
            with torch.autocast(self.device.type, enabled=False):
                exact = torch.nn.functional.linear(inputs[0].float(), head.weight[index].float(), bias)
                return output.float().index_copy(-1, index, exact)

        with self.model.get_output_embeddings().register_forward_hook(recompute):
            yield

    def check_length(self, tokens: int) -> None:
        limit = getattr(self.model.config, "max_position_embeddings", None)
        if limit and tokens > limit:
            raise Refusal(
                f"A prompt with its answer takes {tokens} tokens, and {self.settings.model} reads {limit}. "
                "Lower training.max_post_tokens."
            )
