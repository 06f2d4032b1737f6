"""A causal language model, its quantisation and its LoRA adapter."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import linear

from riskfold.core import recipes
from riskfold.core.errors import Refusal
from riskfold.core.storage import ADAPTER_FILES, atomic
from riskfold.llm.adapters import adapter_matrices, add_lora, disable_input_casting, portable_config
from riskfold.llm.families import adapted_projections
from riskfold.llm.fast.attention import AttentionLayout
from riskfold.llm.fast.choice import FastPaths
from riskfold.llm.loading import UNWRAPPED_NAMES, is_wrapped, load_config, load_model
from riskfold.llm.memory import gpu_memory_bytes
from riskfold.llm.sizes import Footprint, Shape

log = logging.getLogger(__name__)

# An adapter is stored under its layers' names inside the wrapper, so that stock peft opens it there.
PLAIN_PREFIX, WRAPPED_PREFIX = "base_model.model.model.", "base_model.model.model.language_model."


def autocast(device: torch.device, settings: recipes.BackboneSettings) -> AbstractContextManager[Any]:
    enabled = settings.dtype == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def _name_as_in_wrapper(folder: Path, config: Any) -> None:
    """Rename a saved adapter's weights as the multimodal wrapper names them."""
    path, config = folder / ADAPTER_FILES[1], copy.copy(config)
    weights = {
        name.replace(PLAIN_PREFIX, WRAPPED_PREFIX): weight.clone() for name, weight in load_file(path).items()
    }
    save_file(weights, path, metadata={"format": "pt"})
    # The layers that read images and sound have projections of the same names.
    config.exclude_modules = r".*(vision|audio).*"
    config.save_pretrained(folder)


class Backbone:
    """A loaded language model, which runs passes over tokens within its memory budgets."""

    def __init__(self, model: Any, settings: recipes.BackboneSettings) -> None:
        self.model, self.settings = model, settings
        self.device: torch.device = model.device
        # All that hold some of its layers.
        self.devices = list(dict.fromkeys(weight.device for weight in model.parameters()))
        self._given = settings
        # Without padding and rejected drafts, which `riskfold plan` cannot foresee.
        self.useful_tokens = 0
        self._room: tuple[Footprint, float] | None = None
        # `riskfold gpu-check` turns this off, to hold a pass's peak against its estimate.
        self.uses_spare_memory = True
        self.fast_paths = FastPaths(model, settings)
        if settings.fast_paths and not self.uses_prefix_tree:
            log.warning("This %s model cannot take a prefix tree: running unpacked.", model.config.model_type)

    @classmethod
    def load(cls, folder: Path, settings: recipes.BackboneSettings) -> "Backbone":
        backbone = cls(load_model(folder, load_config(folder), settings), settings)
        backbone.fit_to_gpu(recipes.Training())
        return backbone

    @property
    def uses_prefix_tree(self) -> bool:
        return self.fast_paths.are_on

    def fit_to_gpu(self, training: recipes.Training) -> None:
        """Derive the budgets that the settings leave open from the GPU's memory, if there is one."""
        gpu_bytes, shape = gpu_memory_bytes(*self.devices), Shape.of(self.model.config.to_dict())
        if self.uses_prefix_tree and gpu_bytes and shape:
            self.settings = Footprint(shape, self._given, training, len(self.devices)).fitted(gpu_bytes)
            self._room = Footprint(shape, self.settings, training, len(self.devices)), gpu_bytes

    def checkpoint_as_needed(self, tokens: int, keys: int) -> None:
        """Turn off checkpointing for the next pass in each GPU's last layers, as far as it has room."""
        if not (self._room and self.settings.gradient_checkpointing):
            return
        footprint, gpu_bytes = self._room
        # The estimate is for a prefix tree, and is not to be trusted once memory has run out.
        is_trusted = self.uses_prefix_tree and footprint.settings == self.settings
        kept = (
            footprint.layers_to_keep(gpu_bytes, tokens, keys) if is_trusted and self.uses_spare_memory else 0
        )
        layers = iter(self.model.get_decoder().layers)
        for count in footprint.layers_per_gpu:
            for index in range(count):
                next(layers).gradient_checkpointing = index < count - kept

    def add_adapter(self, training: recipes.Training) -> None:
        """Add a new adapter, ready to train."""
        projections = adapted_projections(self.model.config.to_dict(), training.lora_modules)
        torch.manual_seed(training.seed)
        self.model = add_lora(self.model, self.settings, training, projections, task_type="CAUSAL_LM")
        self.fit_to_gpu(training)
        self.start_training()

    def start_training(self) -> None:
        if self.settings.gradient_checkpointing:
            self.model.activation_checkpointing_enable({"use_reentrant": False})
        # Checkpointing is silently off in eval mode, which loading returns.
        self.model.train()

    def load_adapter(self, folder: Path) -> None:
        """Load an adapter in place of any earlier one. It is never merged: 4-bit weights would ruin it."""
        self.remove_adapter()
        config, names = LoraConfig.from_pretrained(folder), None
        if is_wrapped(self.model.config):
            config.exclude_modules, names = None, UNWRAPPED_NAMES
        self.model = disable_input_casting(
            PeftModel.from_pretrained(
                self.model, folder, config=config, key_mapping=names, torch_device=str(self.device)
            )
        )

    def remove_adapter(self) -> None:
        if isinstance(self.model, PeftModel):
            self.model = self.model.unload()

    def save_adapter(self, folder: Path, revision: str | None) -> None:
        config = self.model.peft_config["default"] = portable_config(self.model, self.settings, revision)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            self.model.save_pretrained(scratch, save_embedding_layers=False)
            if is_wrapped(self.model.config):
                _name_as_in_wrapper(Path(scratch), config)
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
        """Return [readouts, vocabulary] in fp32. With no layout, the tokens are one plain sequence."""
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
        """Compute these tokens' logits from the head's rows in fp32: bf16 logits tie at thresholds."""
        index = self.tensor(sorted(set(tokens)))

        def recompute(head: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            bias = None if head.bias is None else head.bias[index].float()
            with torch.autocast(self.device.type, enabled=False):
                exact = linear(hidden := inputs[0].float(), head.weight[index].float(), bias)
                if isinstance(head, LoraLayer):
                    narrow, widen = adapter_matrices(head)
                    exact += linear(linear(hidden, narrow), widen[index])
                return output.float().index_copy(-1, index, exact)

        with self.model.get_output_embeddings().register_forward_hook(recompute):
            yield

    def prepare_for_length(self, tokens: int, drafted: int = 0) -> None:
        """Check the length of the longest sequence, and choose the path for it and its drafted tokens."""
        limit = getattr(self.model.config, "max_position_embeddings", None)
        if limit and tokens > limit:
            raise Refusal(
                f"A prompt with its answer takes {tokens} tokens, and {self.settings.model} reads {limit}. "
                "Lower training.max_post_tokens."
            )
        self.fast_paths.choose(tokens + drafted)
