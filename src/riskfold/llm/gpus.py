"""The choice of a model's devices, and the reasons why a job cannot use its GPU."""

import os
import re
from typing import Any

import torch

from riskfold.core.errors import NodeFault
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.fast.attention import takes_prefix_tree

# SLURM sets one of these in a job that holds a GPU.
SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
# The first compute capability with fused attention in bfloat16.
AMPERE = (8, 0)
OTHER_GPU = "Ask for another GPU with resources.gpu_model"


def pick_device(settings: BackboneSettings) -> torch.device:
    """Return the CPU or the GPU. A job that needs a GPU never falls back to the CPU."""
    if settings.device == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if settings.device == "cuda":
            raise NodeFault(
                f"The backbone {settings.model} has 'device: cuda', but this job sees no GPU. {why_no_gpu()}"
            )
        if settings.resources.gpus != 0 and any(os.environ.get(name) for name in SLURM_GPU_VARIABLES):
            raise NodeFault(
                f"SLURM gave this job a GPU that it cannot use. {why_no_gpu()} "
                "To run on the CPU, set the backbone's device to cpu."
            )
        return torch.device("cpu")
    _refuse_gpu_without_kernels()
    # cuDNN's attention builds a plan for each new length, and posts seldom repeat one.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda")


def pick_devices(settings: BackboneSettings) -> list[torch.device]:
    """Return the devices that the model is spread over: `resources.gpus`, if the machine has so many."""
    device = pick_device(settings)
    count = min(settings.resources.gpus or 1, torch.cuda.device_count()) if device.type == "cuda" else 1
    return [torch.device("cuda", index) for index in range(count)] if count > 1 else [device]


def refuse_bfloat16_before_ampere(config: Any, settings: BackboneSettings) -> None:
    """Refuse a GPU that has no kernel for the attention of this model's prefix tree."""
    if not (settings.dtype == "bfloat16" and settings.fast_paths and takes_prefix_tree(config)):
        return
    for device in pick_devices(settings):
        if device.type == "cuda" and torch.cuda.get_device_capability(device) < AMPERE:
            raise NodeFault(
                f"The {torch.cuda.get_device_name(device)} is older than Ampere, and has no attention in "
                f"bfloat16. {OTHER_GPU}, or set the backbone's dtype to float32."
            )


def why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA: install a build with it."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, says: {error}"
    return "CUDA finds no device."


def _refuse_gpu_without_kernels() -> None:
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * major + minor < min(built_for, default=0):
        raise NodeFault(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} (compute "
            f"capability {major}.{minor}). {OTHER_GPU}, or install a build of torch for an older CUDA."
        )
