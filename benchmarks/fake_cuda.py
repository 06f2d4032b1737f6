"""Tensors with a shape, a dtype and a GPU, but no numbers. On them the engine takes its CUDA path anywhere.

This reaches into torch and cannot be undone, so it needs a process of its own. A backward pass needs real
CUDA streams, and so runs only on fake tensors of the CPU.
"""

import ctypes
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import bitsandbytes as bnb
import torch
from accelerate.hooks import attach_align_device_hook_on_blocks
from torch import Tensor
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

from riskfold.core.recipes import BackboneSettings
from riskfold.llm.backbone import Backbone
from riskfold.llm.fast import attention
from riskfold.llm.loading import device_map

# Beside views, these launch nothing: they only reserve memory, or rename it.
WITHOUT_KERNEL = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view"}
# Places in torch's list of device types.
CUDA, META, DEVICE_TYPES = 1, 14, 21


class Kernels(TorchDispatchMode):
    """A count, by name, of the operators that compute on a GPU or copy to one."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        on_gpu = any(torch.is_tensor(leaf) and leaf.is_cuda for leaf in tree_leaves(output))
        if on_gpu and not operator.is_view and name not in WITHOUT_KERNEL:
            self.counts[name] += 1
        return output


class _Ones(TorchDispatchMode):
    """Wherever a single number is read, it is 1."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is torch.ops.aten._local_scalar_dense.default and isinstance(args[0], FakeTensor):
            return 1.0 if args[0].is_floating_point() else True if args[0].dtype == torch.bool else 1
        return operator(*args, **kwargs or {})


def _as_list(tensor: Tensor) -> Any:
    with unset_fake_temporarily():
        return torch.full(tensor.shape, 0.5 if tensor.is_floating_point() else 7).tolist()


def _efficient_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any, scale: float) -> Tensor:
    """Call CUDA's efficient attention, which a build of torch for CPUs cannot choose."""
    assert query.device == key.device == value.device
    assert attn_mask is None or attn_mask.device == query.device
    inputs = (tensor.to(value.dtype) for tensor in (query, key, value))
    return torch.ops.aten._scaled_dot_product_efficient_attention(*inputs, None, True, scale=scale)[0]


def _convert(module: Any, convert: Any) -> Any:
    """Do what Module.to does, with new weights: fake ones cannot be moved in place."""
    for part in module.modules():
        for name, weight in list(part.named_parameters(recurse=False)):
            setattr(part, name, torch.nn.Parameter(convert(weight.detach()), weight.requires_grad))
    return module


def _stand_in_for_the_cuda_build(stack: ExitStack) -> None:
    # Switching to a GPU does nothing, as for the device "meta".
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * DEVICE_TYPES).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    guards[CUDA] = guards[META]
    stack.enter_context(patch.object(fake_tensor, "init_gpu_context"))
    if not torch.backends.cuda.is_built():
        # CUDA has one kernel for this norm. Without an entry for it, torch would take it apart.
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        library.impl("_fused_rms_norm", lambda *_: NotImplemented, "CUDA")


@contextmanager
def fake_cuda(gpus: int = 1, gpu_bytes: int = 80 * 2**30) -> Iterator[None]:
    answers = {
        "is_available": True,
        "device_count": gpus,
        "get_arch_list": ["sm_80"],
        "is_bf16_supported": True,
        # An optimiser asks the driver this, if torch is built for CUDA.
        "is_current_stream_capturing": False,
        "get_device_capability": (8, 0),
        "mem_get_info": (gpu_bytes, gpu_bytes),
        "get_per_process_memory_fraction": 1.0,
    }
    with ExitStack() as stack:
        _stand_in_for_the_cuda_build(stack)
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        # It would keep tensors of one number as real ones.
        stack.enter_context(patch.object(fake_tensor, "CONSTANT_NUMEL_LIMIT", 0))
        stack.enter_context(_Ones())
        # bitsandbytes keeps a table from its first use, which must be fake too.
        stack.enter_context(patch.dict(bnb.functional.name2qmap, clear=True))
        stack.enter_context(patch.object(FakeTensor, "tolist", _as_list))
        stack.enter_context(patch.object(torch.nn.Module, "_apply", _convert))
        stack.enter_context(patch.object(attention, "causal_lower_right", return_value=None))
        stack.enter_context(patch.object(attention, "scaled_dot_product_attention", _efficient_attention))
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, return_value=answer))
        yield


def fake_backbone(config: Any, settings: BackboneSettings) -> Backbone:
    """Return what `Backbone.load` gives in NF4: on the same devices, with the same hooks between them."""
    with unset_fake_temporarily():
        places = device_map(config, settings, AutoModelForCausalLM)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

    def place(name: str) -> torch.device:
        return places.get("") or next(places[part] for part in places if f"{name}.".startswith(f"{part}."))

    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            model.set_submodule(name, _nf4(module, place(name)))
            continue
        for key, old in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            fake = torch.empty(old.shape, dtype=old.dtype, device=place(f"{name}.{key}"))
            setattr(module, key, torch.nn.Parameter(fake) if isinstance(old, torch.nn.Parameter) else fake)
    # peft picks its 4-bit layers by this mark.
    model.is_loaded_in_4bit = True
    if len(places) > 1:
        # The weights are in place already.
        with patch("accelerate.hooks.set_module_tensor_to_device"):
            attach_align_device_hook_on_blocks(model, places, skip_keys=model._skip_keys_device_placement)
    return Backbone(model, settings)


def _nf4(linear: torch.nn.Linear, device: torch.device) -> torch.nn.Module:
    with unset_fake_temporarily():
        sizes = linear.in_features, linear.out_features
        layer = bnb.nn.Linear4bit(*sizes, False, torch.bfloat16, quant_type="nf4", device="meta")
    plain = torch.empty(linear.weight.shape, dtype=torch.bfloat16, device=device)
    packed, state = bnb.functional.quantize_4bit(plain, quant_type="nf4", compress_statistics=True)
    # bitsandbytes' own class of weights cannot hold a fake tensor.
    layer.weight = torch.nn.Parameter(packed, requires_grad=False)
    vars(layer.weight).update(quant_state=state, quant_type="nf4", compress_statistics=True)
    if linear.bias is not None:
        layer.bias = torch.nn.Parameter(plain.new_empty(linear.out_features), requires_grad=False)
    return layer
