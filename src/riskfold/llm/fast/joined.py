"""Llama's and Qwen's layers for scoring, in under a third of the kernels that transformers launches.

A decoding pass holds few tokens, so a GPU would wait for Python to launch each kernel. Here the
projections that read the same input are one product, as are their adapters, and each norm is one kernel.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, Protocol

import bitsandbytes as bnb
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.functional import rms_norm

from riskfold.llm.adapters import adapter_matrices, plain_adapter
from riskfold.llm.backbone import Backbone
from riskfold.llm.fast.attention import AttentionRule
from riskfold.llm.fast.onednn import OneDnnLinear, linear
from riskfold.llm.loading import has_split_blocks

# Their layers differ only in biases, and in Qwen3's norms of queries and keys.
JOINED_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
PLAIN_LAYERS = (torch.nn.Linear, OneDnnLinear)
# For more tokens, bitsandbytes unpacks each large matrix before its product, on an A100, an A10 or an H100.
MOST_FUSED_TOKENS = 128
# Its kernel counts them in 32 bits. A layer of Qwen2.5-72B has fewer.
MOST_UNPACKED_WEIGHTS = 2**30
# Takes the inputs and `bias`, and multiplies with frozen weights.
Product = Callable[..., Tensor]
# Takes the inputs of one of `projection_groups`, and gives its outputs side by side.
Projection = Callable[[Tensor], Tensor]


class StatesLayout(Protocol):
    """A layout that attends in the shapes of `FlashPass.attend`."""

    def attend_states(self, layer: int, query: Tensor, states: Tensor, rule: AttentionRule) -> Tensor: ...


def has_joined_layers(config: Any) -> bool:
    return config.model_type in JOINED_MODEL_TYPES and not getattr(config, "sliding_window", None)


def can_join(model: Any) -> bool:
    if not has_joined_layers(model.config):
        return False
    return all(_are_joinable([*chain(*projection_groups(layer))]) for layer in model.get_decoder().layers)


class JoinedModel:
    """The backbone with its present adapter, without gradients."""

    def __init__(self, backbone: Backbone, build_layer: Callable[[Any], "Layer"]) -> None:
        self._backbone, self._decoder = backbone, backbone.model.get_decoder()
        self._layers = list(map(build_layer, self._decoder.layers))

    def logits(
        self, tokens: Sequence[int], positions: Sequence[int], readouts: Sequence[int], layout: StatesLayout
    ) -> Tensor:
        """Return what `Backbone.logits` does."""
        backbone, decoder = self._backbone, self._decoder
        backbone.useful_tokens += len(tokens)
        hidden = run_layers(
            decoder, self._layers, backbone.tensor(tokens), backbone.tensor(positions), layout
        )
        read = hidden.to(backbone.device).index_select(0, backbone.tensor(readouts))
        normed = apply_norm(decoder.norm, read)
        # The head can have an adapter too, whose weights are in fp32.
        with backbone.autocast():
            return backbone.model.get_output_embeddings()(normed).float()


def run_layers(
    decoder: Any, layers: Iterable["Layer"], tokens: Tensor, positions: Tensor, layout: StatesLayout
) -> Tensor:
    """Return the states before the decoder's last norm, [tokens, width]."""
    hidden = decoder.embed_tokens(tokens)
    # Both halves of a head turn by the same angles.
    cos, sin = (table.chunk(2, dim=-1)[0] for table in decoder.rotary_emb(hidden, positions[None]))
    # [tokens, 1, the half that is read, the half that is written, width of a half]
    rotation = torch.cat([cos, sin, -sin, cos], dim=-1).view(len(tokens), 1, 2, 2, -1)
    rotation_on = cache(rotation.to)
    for layer in layers:
        hidden = layer(hidden.to(layer.device), rotation_on(layer.device), layout)
    return hidden


class Layer(ABC):
    """A decoder layer that changes the states in place. A subclass holds the projections' weights."""

    def __init__(self, layer: Any) -> None:
        self._stock, attention = layer, layer.self_attn
        self.device: torch.device = layer.input_layernorm.weight.device
        self._heads, self._key_heads = (
            attention.config.num_attention_heads,
            attention.config.num_key_value_heads,
        )
        self._head_scales = None
        if hasattr(attention, "q_norm"):
            scales = attention.q_norm.weight, attention.k_norm.weight
            self._head_scales = torch.cat(
                [scales[0].expand(self._heads, -1), scales[1].expand(self._key_heads, -1)]
            )

    @abstractmethod
    def projections(self, tokens: int) -> list[Projection]:
        """Return one for each of `projection_groups`, for a pass of so many tokens."""

    def blocks(self, hidden: Tensor) -> Sequence[Tensor]:
        """Return views of the tokens that pass the feed-forward block together."""
        return [hidden]

    def __call__(self, hidden: Tensor, rotation: Tensor, layout: StatesLayout) -> Tensor:
        stock, (qkv, output, gate_up, down) = self._stock, self.projections(len(hidden))
        hidden += output(self._attend(qkv(apply_norm(stock.input_layernorm, hidden)), rotation, layout))
        for block in self.blocks(hidden):
            gate, up = gate_up(apply_norm(stock.post_attention_layernorm, block)).chunk(2, dim=-1)
            block += down(stock.mlp.act_fn(gate).mul_(up))
        return hidden

    def _attend(self, projected: Tensor, rotation: Tensor, layout: StatesLayout) -> Tensor:
        attention = self._stock.self_attn
        # The heads of queries, of keys and of values. All below changes them in place.
        heads = projected.unflatten(1, (-1, attention.head_dim))
        rotated = heads.narrow(1, 0, self._heads + self._key_heads)
        if self._head_scales is not None:
            normed = rms_norm(rotated, (attention.head_dim,), eps=attention.q_norm.variance_epsilon)
            torch.mul(normed, self._head_scales, out=rotated)
        # The rotary embedding: the halves (a, b) become a (cos, sin) + b (-sin, cos).
        halves = rotated.unflatten(2, (2, -1))
        torch.add(*(halves.unsqueeze(3) * rotation).unbind(2), out=halves)
        query, states = heads.split([self._heads, 2 * self._key_heads], dim=1)
        output = layout.attend_states(attention.layer_idx, query, states, AttentionRule(attention.scaling))
        return output.flatten(1)


class SharingLayer(Layer):
    """A layer that shares the backbone's frozen weights, and adds the adapter's product to theirs."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        groups, dtype = projection_groups(layer), layer.input_layernorm.weight.dtype
        bases = [list(map(base_layer, group)) for group in groups]
        is_plain = type(bases[0][0]) in PLAIN_LAYERS
        self._matrices = _PlainMatrices(bases) if is_plain else _PackedMatrices(bases, dtype)
        self._projections = [_Projections(group, dtype) for group in groups]

    def projections(self, tokens: int) -> list[Projection]:
        products = self._matrices.products(tokens)
        return [partial(group, product) for group, product in zip(self._projections, products, strict=True)]


class _Projections:
    """The biases and adapters of linear layers that read the same input. Their outputs lie side by side."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self._bias = joined_bias(layers, dtype)
        self._adapter = None
        if any(isinstance(layer, LoraLayer) for layer in layers):
            narrow, widen = zip(*map(adapter_matrices, layers), strict=True)
            self._adapter = torch.cat(narrow).to(dtype), torch.block_diag(*widen).to(dtype).T

    def __call__(self, product: Product, inputs: Tensor) -> Tensor:
        output = product(inputs, bias=self._bias)
        if self._adapter:
            narrow, widen = self._adapter
            output.addmm_(linear(inputs, narrow), widen)
        return output


class _PlainMatrices:
    """A layer's frozen weights: one matrix for each group of projections."""

    def __init__(self, groups: Sequence[Sequence[Any]]) -> None:
        self._matrices = [_shared_rows([base.weight for base in group]) for group in groups]

    def products(self, tokens: int) -> list[Product]:
        return [partial(linear, weight=matrix) for matrix in self._matrices]


class _PackedMatrices:
    """The same in four bits, end to end, so that one kernel can unpack them all. None is quantised anew."""

    def __init__(self, groups: Sequence[Sequence[Any]], dtype: torch.dtype) -> None:
        weights = [base.weight for group in groups for base in group]
        first, scales = weights[0].quant_state, torch.cat([_scales(weight.quant_state) for weight in weights])
        state = partial(
            bnb.functional.QuantState,
            code=first.code,
            blocksize=first.blocksize,
            quant_type=first.quant_type,
            dtype=dtype,
        )
        self._packed = _shared_rows(weights)
        self._state = state(scales, shape=torch.Size([len(scales), first.blocksize]))
        self._shapes = [
            torch.Size([sum(base.out_features for base in group), group[0].in_features]) for group in groups
        ]
        self._blocks = [shape.numel() // first.blocksize for shape in self._shapes]
        packed = self._packed.split([sum(len(base.weight) for base in group) for group in groups])
        self._fused: list[Product] = [
            partial(bnb.matmul_4bit, B=matrix, quant_state=state(its_scales, shape=shape))
            for matrix, its_scales, shape in zip(
                packed, scales.split(self._blocks), self._shapes, strict=True
            )
        ]

    def products(self, tokens: int) -> list[Product]:
        if tokens <= MOST_FUSED_TOKENS or self._state.shape.numel() > MOST_UNPACKED_WEIGHTS:
            return self._fused
        unpacked = bnb.functional.dequantize_4bit(self._packed, self._state).split(self._blocks)
        return [
            partial(linear, weight=blocks.view(shape))
            for blocks, shape in zip(unpacked, self._shapes, strict=True)
        ]


def apply_norm(norm: Any, inputs: Tensor) -> Tensor:
    return rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)


def projection_groups(layer: Any) -> list[list[Any]]:
    attention, mlp = layer.self_attn, layer.mlp
    return [
        [attention.q_proj, attention.k_proj, attention.v_proj],
        [attention.o_proj],
        [mlp.gate_proj, mlp.up_proj],
        [mlp.down_proj],
    ]


def base_layer(layer: Any) -> Any:
    return layer.base_layer if isinstance(layer, LoraLayer) else layer


def joined_bias(group: Sequence[Any], dtype: torch.dtype) -> Tensor | None:
    biases = [base_layer(layer).bias for layer in group]
    return None if biases[0] is None else torch.cat(biases).to(dtype)


def _are_joinable(layers: Sequence[Any]) -> bool:
    if not all(plain_adapter(layer) for layer in layers if isinstance(layer, LoraLayer)):
        return False
    bases = [base_layer(layer) for layer in layers]
    if all(type(base) is bnb.nn.Linear4bit for base in bases):
        # A block of weights that share a scale must not run on into the next matrix.
        return not any(map(has_split_blocks, bases))
    return all(type(base) in PLAIN_LAYERS for base in bases)


def _shared_rows(weights: Sequence[Tensor]) -> Tensor:
    """Return the weights, one below the other. Each becomes a view of the result, so none is held twice."""
    if len(weights) == 1:
        return weights[0].data
    joined = torch.cat([weight.data for weight in weights])
    for weight, rows in zip(weights, joined.split([len(weight) for weight in weights]), strict=True):
        weight.data = rows
    return joined


def _scales(state: Any) -> Tensor:
    """Return the scales in fp32. Each matrix stores them around its own mean, so only these can be joined."""
    if not state.nested:
        return state.absmax
    return bnb.functional.dequantize_blockwise(state.absmax, state.state2) + state.offset
