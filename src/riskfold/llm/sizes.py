"""Estimates of a model's GPU memory from its shape. They are arithmetic only, so planning needs no torch."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from riskfold.core import recipes
from riskfold.llm.families import FEED_FORWARD, Family, family_of, is_default, text_keys

# The rest is left to CUDA itself and to the gaps between allocations.
USABLE_SHARE = 0.9
# Four bits, and a byte of scale for 64 weights.
NF4_BYTES = 0.5 + 1 / 64 + 1 / 4096
# The weight, its gradient, Adam's two moments and the copy that its step makes, all fp32.
TRAINED_BYTES = 20
# Rows of logits in one pass, such as eight evidence answers of 128 tokens, and their copies in the loss.
READOUTS, LOGIT_BYTES = 1024, 14
# Each branch holds its own copy of the trunk's keys and values. This allows for posts half as long as it.
KEYS_PER_TOKEN = 3
# While scoring on a GPU, the layer at work holds such copies too: at most this many times `cache_budget`.
TRUNK_COPIES = 4
# What a layer's adapter, activations and cache take beside its frozen weights. It only balances GPUs.
LAYER_OVERHEAD = 1.5
# Larger passes are no faster, and leave longer gaps between checkpoints.
BUDGET_RANGE = {"token_budget": (256, 16384), "cache_budget": (256, 131072)}


@dataclass(frozen=True)
class Shape:
    """The sizes of a transformer, from which its memory and arithmetic follow."""

    hidden: int
    intermediate: int
    layers: int
    heads: int
    num_key_value_heads: int
    head_width: int
    vocabulary: int
    tied: bool = False
    projection_names: tuple[str, ...] = Family.projections
    norms: int = Family.norms
    # Of a mixture of experts: how many a layer has, how many a token passes, and each one's inner width.
    experts: int = 0
    active_experts: int = 0
    expert_intermediate: int = 0

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape | None":
        """Read a config.json. The result is None unless all layers are alike, as in the known families."""
        keys, family = text_keys(config), family_of(config) or Family()
        needed = (
            "hidden_size",
            "intermediate_size",
            "num_hidden_layers",
            "num_attention_heads",
            "vocab_size",
        )
        if not (family.is_uniform and all(isinstance(keys.get(key), int) for key in needed)):
            return None
        hidden, intermediate, layers, heads, vocabulary = (keys[key] for key in needed)
        experts = {}
        if any(value for key, value in keys.items() if key.endswith("experts")):
            if (
                not family.has_experts
                or keys.get("mlp_only_layers")
                or keys.get("decoder_sparse_step", 1) != 1
            ):
                return None
            experts = {
                "experts": keys.get("num_experts") or keys["num_local_experts"],
                "active_experts": keys["num_experts_per_tok"],
                "expert_intermediate": keys.get("moe_intermediate_size", intermediate),
            }
            intermediate = keys.get("shared_expert_intermediate_size", 0)
        key_heads, width = keys.get("num_key_value_heads") or heads, keys.get("head_dim") or hidden // heads
        tied = bool(keys.get("tie_word_embeddings"))
        sizes = hidden, intermediate, layers, heads, key_heads, width, vocabulary
        return cls(*sizes, tied, family.projections, family.norms, **experts)

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """Return the two sides of each matrix that a layer has, beside its experts."""
        queries, keys = self.heads * self.head_width, self.num_key_value_heads * self.head_width
        widths = dict.fromkeys(("q_proj", "o_proj", "dense"), queries) | {"k_proj": keys, "v_proj": keys}
        widths |= dict.fromkeys(("gate_proj", "up_proj", "down_proj", "fc1", "fc2"), self.intermediate)
        widths |= {"qkv_proj": queries + 2 * keys, "gate_up_proj": 2 * self.intermediate}
        return {name: (self.hidden, widths[name]) for name in self.projection_names}

    @property
    def largest_projection(self) -> int:
        return max(rows * columns for rows, columns in self.projections.values())

    @property
    def layer_weights(self) -> int:
        """Count the weights of all layers' projections. NF4 quantises these, and no others."""
        return self.layers * sum(rows * columns for rows, columns in self.projections.values())

    @property
    def expert_weights(self) -> int:
        """Count the weights of all layers' routed experts and their routers."""
        return self.layers * self.experts * self.hidden * (3 * self.expert_intermediate + 1)

    @property
    def active_weights(self) -> int:
        """Count the layers' weights that one token is multiplied with."""
        return self.layer_weights + self.expert_weights * self.active_experts // (self.experts or 1)

    @property
    def feed_forward_width(self) -> int:
        """Return the feed-forward activations of a token. Each expert that it passes takes a copy of it."""
        return self.intermediate + self.active_experts * (self.expert_intermediate + self.hidden)

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.hidden * (1 if self.tied else 2)


# From these models' config.json, so that the paper's study can be planned before anything is fetched.
PAPER_SHAPES = {
    "Qwen/Qwen2.5-32B-Instruct": Shape(5120, 27648, 64, 40, 8, 128, 152064),
    "Qwen/Qwen2.5-72B-Instruct": Shape(8192, 29568, 80, 64, 8, 128, 152064),
    "Qwen/Qwen3-32B": Shape(5120, 25600, 64, 64, 8, 128, 151936),
    "meta-llama/Llama-3.3-70B-Instruct": Shape(8192, 28672, 80, 64, 8, 128, 128256),
}


def _number_bytes(settings: recipes.BackboneSettings) -> int:
    return 2 if settings.dtype == "bfloat16" else 4


def _frozen_layer_bytes(shape: Shape, settings: recipes.BackboneSettings) -> float:
    number = _number_bytes(settings)
    each = NF4_BYTES if settings.quantisation == "nf4" else number
    return (each * shape.layer_weights + number * shape.expert_weights) / shape.layers


def _head_bytes(shape: Shape, settings: recipes.BackboneSettings) -> float:
    """Return the bytes of the embeddings, the head and the logits."""
    return _number_bytes(settings) * shape.embedding_weights + READOUTS * LOGIT_BYTES * shape.vocabulary


def layers_per_gpu(
    layers: int, gpus: int, shape: Shape | None, settings: recipes.BackboneSettings
) -> list[int]:
    """Return each GPU's number of layers. The first takes fewer: it holds the embeddings and the head."""
    if (gpus := min(gpus, layers)) == 1:
        return [layers]
    head = (
        _head_bytes(shape, settings) / (LAYER_OVERHEAD * _frozen_layer_bytes(shape, settings)) if shape else 0
    )
    first = max(1, int((layers + head) / gpus - head))
    each, spare = divmod(layers - first, gpus - 1)
    return [first, *(each + (index < spare) for index in range(gpus - 1))]


@dataclass(frozen=True)
class Footprint:
    """The bytes that training and scoring take on the fullest GPU. The estimates err on the high side."""

    shape: Shape
    settings: recipes.BackboneSettings
    recipe: recipes.Training
    # How many the model is spread over.
    gpus: int = 1

    @property
    def layers_per_gpu(self) -> list[int]:
        return layers_per_gpu(self.shape.layers, self.gpus, self.shape, self.settings)

    @property
    def _number(self) -> int:
        return _number_bytes(self.settings)

    @property
    def _adapter_weights(self) -> int:
        """Count the adapter's weights in one layer."""
        shape, rank = self.shape, self.recipe.lora_rank
        weights = rank * sum(sum(shape.projections.get(name, ())) for name in self._adapted)
        if self._merged_expert_bytes:
            # Gate and up are one matrix, with twice the rank.
            weights += rank * shape.experts * (3 * shape.hidden + 5 * shape.expert_intermediate)
        return weights

    @property
    def _adapted(self) -> Collection[str]:
        return self.shape.projections if is_default(self.recipe.lora_modules) else self.recipe.lora_modules

    @property
    def _merged_expert_bytes(self) -> float:
        """Return the bytes of peft's copy of one layer's routed experts, if it adapts feed-forward layers."""
        is_adapted = any(name in FEED_FORWARD for name in self._adapted)
        return 8 * self.shape.expert_weights / self.shape.layers if is_adapted else 0

    def _peak(self, per_layer: float, passing: float) -> float:
        """Add the frozen weights, the largest of them unpacked, and the logits to these bytes."""
        shape, (first, *others) = self.shape, self.layers_per_gpu
        layer = _frozen_layer_bytes(shape, self.settings) + per_layer
        held = max(_head_bytes(shape, self.settings) + first * layer, max(others, default=0) * layer)
        return held + self._number * shape.largest_projection + passing

    def _layer(self, tokens: int, keys: float) -> float:
        """Return the bytes that a layer keeps for its backward pass. `keys` counts a trunk once a branch."""
        shape, attention = self.shape, self.shape.heads * self.shape.head_width
        # Norms keep their input in fp32. Some families have two more, for queries and keys.
        in_fp32 = shape.norms * shape.hidden + attention + shape.num_key_value_heads * shape.head_width
        numbers = 2 * shape.hidden + 3 * attention + 4 * shape.feed_forward_width + 7 * self.recipe.lora_rank
        if self.recipe.lora_dropout:
            numbers += 2 * (5 * shape.hidden + attention + shape.intermediate)
        of_keys = keys * 2 * attention * self._number
        return tokens * (4 * in_fp32 + self._number * numbers) + of_keys + self._merged_expert_bytes

    def _activations(self, tokens: int) -> tuple[float, float]:
        """Return the bytes that each layer keeps, and those that the one at work takes."""
        layer = self._layer(tokens, KEYS_PER_TOKEN * tokens)
        kept = tokens * self.shape.hidden * self._number if self.settings.gradient_checkpointing else layer
        # One layer is computed again, and its gradients take half as much once more.
        return kept, 1.5 * layer

    def training(self, tokens: int) -> float:
        """Return the peak of a pass, with every layer checkpointed if any is."""
        kept, passing = self._activations(tokens)
        return self._peak(TRAINED_BYTES * self._adapter_weights + kept, passing)

    def full_training(self, tokens: int, processes: int) -> float:
        """Return a process's peak: its shard, and a whole copy of the embeddings and of two layers."""
        shape, (kept, passing) = self.shape, self._activations(tokens)
        in_layers = shape.layer_weights + shape.expert_weights
        share = 16 * (in_layers + shape.embedding_weights) / processes
        gathered = 2 * self._number * (shape.embedding_weights + 2 * in_layers / shape.layers)
        return share + gathered + shape.layers * kept + passing

    def scoring(self, tokens: int, cached: int) -> float:
        shape = self.shape
        cache = 2 * shape.num_key_value_heads * shape.head_width * self._number
        # A step's attention scores and keys in fp32, or else each row's copy of its keys and the trunk's.
        in_fp32 = shape.heads * 400 + 4 * shape.num_key_value_heads * shape.head_width
        attending = max(in_fp32, (1 + TRUNK_COPIES) * cache)
        passing: float = tokens * (4 * shape.feed_forward_width + 10 * shape.hidden) * self._number
        # The adapter in fp32, and its copy for the joined projections.
        per_layer: float = (4 + 2 * self._number) * self._adapter_weights + cached * cache
        if self.settings.quantisation == "nf4":
            # A joined layer holds its scales in fp32, and is unpacked whole.
            weights = shape.layer_weights / shape.layers
            per_layer += weights * 4 / 64
            passing += self._number * (weights - shape.largest_projection)
        return self._peak(per_layer, passing + self._merged_expert_bytes + cached * attending)

    def fitted(self, gpu_bytes: float) -> recipes.BackboneSettings:
        """Return the settings, with the largest budgets that fit the GPU where none is given."""
        usable, given = USABLE_SHARE * gpu_bytes, self.settings.model_dump(exclude_unset=True)

        def largest(key: str, needed: Callable[[int], float]) -> int:
            lowest, highest = BUDGET_RANGE[key]
            return given.get(key) or lowest + bisect_right(range(lowest + 1, highest + 1), usable, key=needed)

        tokens = largest("token_budget", self.training)
        cached = largest("cache_budget", lambda cached: self.scoring(tokens, cached))
        return self.settings.model_copy(update={"token_budget": tokens, "cache_budget": cached})

    def layers_to_keep(self, gpu_bytes: float, tokens: int, keys: int) -> int:
        """Count the layers of each GPU that need no checkpointing in a pass, since their activations fit."""
        spare = USABLE_SHARE * gpu_bytes - self.training(tokens)
        return max(0, min(self.shape.layers, int(spare / self._layer(tokens, keys))))
