"""Checks of a model's files, which load no weight."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoModelForCausalLM

from riskfold.core.errors import Refusal
from riskfold.llm.families import RUN_AS_ENCODER, RUN_WHOLE
from riskfold.llm.loading import load_config, stored_weights


def require_causal(config: Any) -> None:
    """Refuse a model that does not predict the next token. An encoder would load, and see the answer."""
    # The files of T5's encoder alone deny that it is an encoder-decoder.
    if config.is_encoder_decoder or config.model_type in RUN_AS_ENCODER:
        raise Refusal(
            f"a {config.model_type} model is an encoder-decoder, and a system that prompts needs a causal "
            "language model. Name such a model, or give the system `kind: heads` or `kind: encoder`."
        )
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if is_encoder or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Refusal(
            f"a {config.model_type} model is no causal language model, which a system that prompts needs. "
            "For an encoder, give the system `kind: heads` or `kind: encoder`."
        )


def require_token_states(config: Any) -> None:
    """Refuse an encoder-decoder that is not known to turn a post alone into a state for each token."""
    if config.is_encoder_decoder and config.model_type not in (known := [*RUN_WHOLE, *RUN_AS_ENCODER]):
        raise Refusal(
            f"a {config.model_type} model is an encoder-decoder that riskfold cannot put heads on. "
            f"It can on these: {', '.join(sorted(known))}."
        )


def require_projections(config: Any, auto_class: Any, names: Sequence[str]) -> None:
    """Refuse names for an adapter that are not those of the model's weight matrices."""
    with torch.device("meta"):
        model = auto_class.from_config(config)
    matrices = {
        name.rpartition(".")[2]: module
        for name, module in model.named_modules()
        if isinstance(weight := getattr(module, "weight", None), torch.Tensor) and weight.ndim > 1
    }
    if absent := [name for name in names if name not in matrices]:
        offered = [name for name, module in matrices.items() if not isinstance(module, torch.nn.Embedding)]
        raise Refusal(
            f"it has no {', '.join(absent)}. Set training.lora_modules to some of: {', '.join(offered)}."
        )


def require_readable_by_rows(folder: Path) -> None:
    """Refuse files from which a process of full fine-tuning cannot read its rows of each weight."""
    config = load_config(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    model.tie_weights()
    if missing := sorted(dict(model.named_parameters()).keys() - stored_weights(folder, config).keys()):
        raise Refusal(
            f"full fine-tuning reads each weight from safetensors, and finds no {missing[0]} there. "
            "Load the model with transformers, save it with "
            "`save_pretrained(DIR, save_original_format=False)`, and name that folder."
        )
