"""What a model of a given shape needs of a GPU's memory. Arithmetic only, so that planning needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from riskfold.core import recipes

# Architectures whose tokens meet only in plain causal attention, each covered by the equivalence tests.
TREE_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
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
# Larger passes are no faster, and leave longer gaps between checkpoints.
BUDGET_RANGE = {"token_budget": (256, 16384), "cache_budget": (256, 131072)}


@dataclass(frozen=True)
class Shape:
    """The sizes of a dense transformer, from which its memory and arithmetic follow."""

    hidden: int
    intermediate: int
    layers: int
    heads: int
    num_key_value_heads: int
    head_width: int
    vocabulary: int
    tied: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape | None":
        """From a model's config.json; None unless that describes a dense, Llama-like model."""
        keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
        has_experts = any(value for key, value in config.items() if key.endswith("experts"))
        if has_experts or not all(isinstance(config.get(key), int) for key in keys):
            return None
        hidden, intermediate, layers, heads, vocabulary = (config[key] for key in keys)
        num_key_value_heads, width = (
            config.get("num_key_value_heads") or heads,
            config.get("head_dim") or hidden // heads,
        )
        tied = bool(config.get("tie_word_embeddings"))
        return cls(hidden, intermediate, layers, heads, num_key_value_heads, width, vocabulary, tied)

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        queries, keys = self.heads * self.head_width, self.num_key_value_heads * self.head_width
        widths = {"q": queries, "k": keys, "v": keys, "o": queries}
        widths |= dict.fromkeys(("gate", "up", "down"), self.intermediate)
        return {f"{name}_proj": (self.hidden, width) for name, width in widths.items()}

    @property
    def layer_weights(self) -> int:
        """Of all layers together."""
        return self.layers * sum(rows * columns for rows, columns in self.projections.values())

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


@dataclass(frozen=True)
class Footprint:
    """The GPU memory that training and scoring take, in bytes. The estimates err on the high side."""

    shape: Shape
    settings: recipes.BackboneSettings
    recipe: recipes.Training

    @property
    def _number(self) -> int:
        return 2 if self.settings.dtype == "bfloat16" else 4

    @property
    def _adapter_weights(self) -> int:
        sizes = (sum(self.shape.projections.get(name, ())) for name in self.recipe.lora_modules)
        return self.shape.layers * self.recipe.lora_rank * sum(sizes)

    @property
    def _fixed(self) -> float:
        """The frozen weights, one of them unpacked, and the logits."""
        shape, each = self.shape, NF4_BYTES if self.settings.quantisation == "nf4" else self._number
        unpacked = shape.embedding_weights + shape.hidden * shape.intermediate
        return (
            each * shape.layer_weights + self._number * unpacked + READOUTS * LOGIT_BYTES * shape.vocabulary
        )

    def _layer(self, tokens: int, keys: float) -> float:
        """What one layer keeps for its backward pass. `keys` counts a trunk again for every branch."""
        shape, attention = self.shape, self.shape.heads * self.shape.head_width
        # Two norms keep their input in fp32, and Qwen3 has two more, for queries and keys.
        in_fp32 = 2 * shape.hidden + attention + shape.num_key_value_heads * shape.head_width
        numbers = 2 * shape.hidden + 3 * attention + 4 * shape.intermediate + 7 * self.recipe.lora_rank
        if self.recipe.lora_dropout:
            numbers += 2 * (5 * shape.hidden + attention + shape.intermediate)
        return tokens * (4 * in_fp32 + self._number * numbers) + keys * 2 * attention * self._number

    def _activations(self, tokens: int) -> float:
        shape, layer = self.shape, self._layer(tokens, KEYS_PER_TOKEN * tokens)
        kept = tokens * shape.hidden * self._number if self.settings.gradient_checkpointing else layer
        # One layer is computed again, and its gradients take half as much once more.
        return shape.layers * kept + 1.5 * layer

    def training(self, tokens: int) -> float:
        """The peak of a pass, with every layer checkpointed if any is."""
        return self._fixed + TRAINED_BYTES * self._adapter_weights + self._activations(tokens)

    def full_training(self, tokens: int, processes: int) -> float:
        """Per process: its share of the weights, and a whole copy of the embeddings and of two layers."""
        shape = self.shape
        share = 16 * (shape.layer_weights + shape.embedding_weights) / processes
        gathered = 2 * self._number * (shape.embedding_weights + 2 * shape.layer_weights / shape.layers)
        return share + gathered + self._activations(tokens)

    def scoring(self, tokens: int, cached: int) -> float:
        shape = self.shape
        cache = 2 * shape.layers * shape.num_key_value_heads * shape.head_width * self._number
        # A step's attention scores and keys, in fp32.
        attending = shape.heads * 400 + 4 * shape.num_key_value_heads * shape.head_width
        passing = tokens * (4 * shape.intermediate + 10 * shape.hidden) * self._number
        return self._fixed + 4 * self._adapter_weights + passing + cached * (cache + attending)

    def fitted(self, gpu_bytes: float) -> recipes.BackboneSettings:
        """The settings, with the largest budgets that fit the GPU in place of those that are not given."""
        usable, given = USABLE_SHARE * gpu_bytes, self.settings.model_dump(exclude_unset=True)

        def largest(key: str, without: float, with_one: float) -> int:
            lowest, highest = BUDGET_RANGE[key]
            return given.get(key) or max(lowest, min(highest, int((usable - without) / (with_one - without))))

        tokens = largest("token_budget", self.training(0), self.training(1))
        cached = largest("cache_budget", self.scoring(tokens, 0), self.scoring(tokens, 1))
        return self.settings.model_copy(update={"token_budget": tokens, "cache_budget": cached})

    def layers_to_keep(self, gpu_bytes: float, tokens: int, keys: int) -> int:
        """How many layers of a pass need no checkpointing, since their activations fit."""
        spare = USABLE_SHARE * gpu_bytes - self.training(tokens)
        return max(0, min(self.shape.layers, int(spare / self._layer(tokens, keys))))
