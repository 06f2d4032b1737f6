"""One process's share of a model under torch's FSDP: loading and saving."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import init_empty_weights
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

from riskfold.core import recipes
from riskfold.core.storage import flush
from riskfold.llm.backbone import Backbone
from riskfold.llm.loading import load_config, refuse_missing_weights, stored_weights


def load_shard(folder: Path, settings: recipes.BackboneSettings, device: torch.device) -> Backbone:
    """Load this process's shard in fp32, since small updates vanish in bf16. None holds the whole model."""
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(load_config(folder), dtype=torch.float32)
    model.tie_weights()
    # Such as rotary frequencies, which are computed, not stored.
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(param_dtype=getattr(torch, settings.dtype), reduce_dtype=torch.float32)
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
    for module in [*layers, model]:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    model.to_empty(device=device)
    for name, buffer in model.named_buffers():
        buffer.copy_(buffers[name])
    _read_own_rows(folder, model)
    return Backbone(model, settings)


def _read_own_rows(folder: Path, model: Any) -> None:
    with ExitStack() as stack:
        places = stored_weights(folder, model.config)
        files = {
            path: stack.enter_context(safe_open(path, "pt")) for path in {path for path, _ in places.values()}
        }
        stored = {name: files[path].get_slice(key) for name, (path, key) in places.items()}
        for name, buffer in _stored_buffers(model).items():
            if name in stored:
                buffer.copy_(stored[name][...])
        weights = dict(model.named_parameters())
        refuse_missing_weights(folder, weights.keys() - stored.keys())
        for name, weight in weights.items():
            if len(rows := weight.detach().to_local()):
                # FSDP splits rows as torch.chunk does.
                first = dist.get_rank() * -(-len(weight) // dist.get_world_size())
                rows.copy_(stored[name][first : first + len(rows)])


def _stored_buffers(model: Any) -> dict[str, torch.Tensor]:
    """Return the buffers that a model's files hold, such as the factor after each of Gemma 4's layers."""
    names = model.state_dict().keys()
    return {name: buffer for name, buffer in model.named_buffers() if name in names}


def save_whole(backbone: Backbone, base: Path, folder: Path) -> None:
    """Save a standard transformers model. Every process calls this, and the first one writes."""
    dtype = getattr(torch, backbone.settings.dtype)
    weights = {name: buffer.cpu() for name, buffer in _stored_buffers(backbone.model).items()}
    for name, weight in backbone.model.named_parameters():
        whole = weight.detach().to(dtype).full_tensor()
        if dist.get_rank() == 0:
            weights[name] = whole.cpu()
    if dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        save_torch_state_dict(weights, folder, metadata={"format": "pt"})
        AutoTokenizer.from_pretrained(base, local_files_only=True).save_pretrained(folder)
        backbone.model.config.dtype = dtype
        backbone.model.config.save_pretrained(folder)
        for path in filter(Path.is_file, folder.iterdir()):
            flush(path)


def across_processes(value: float, operation: Any) -> float:
    tensor = torch.tensor(
        value, dtype=torch.float64, device="cuda" if dist.get_backend() == "nccl" else "cpu"
    )
    dist.all_reduce(tensor, operation)
    return tensor.item()
