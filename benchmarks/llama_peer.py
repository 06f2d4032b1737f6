"""Scoring with llama.cpp's server, which keeps the instruction of each slot in its prompt cache."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import bitsandbytes as bnb
import torch
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file

from benchmarks import llama_server
from benchmarks.rig import Rig
from riskfold.core.recipes import Scoring
from riskfold.llm.adapters import adapter_matrices
from riskfold.systems.language.encoding import TaskEncoder

# By the other sides' dtype: float32 is for processors without bfloat16, which still have float16.
# None of 4 bits: rounding NF4's weights that coarsely again would make another model.
MATRIX_TYPES = {"bfloat16": ("BF16", "Q8_0"), "float32": ("F16", "Q8_0")}
SLOT_COUNTS = (1, 4, 8)
SLOT_TOKENS = 2048
# Added to the logits of a slot's options, so that they are the only candidates.
OPTION_BIAS = 100


def can_run(rig: Rig) -> bool:
    """Return whether the server is installed, the device is a CPU, and `write_gguf` converts the model."""
    is_smollm = rig.folder is not None and "smollm2" in rig.settings.model.lower()
    return rig.device.type == "cpu" and is_smollm and llama_server.find() is not None


def save_merged(rig: Rig, folder: Path) -> None:
    """Save the other sides' model with its adapter merged, so that the server need not apply it."""
    model = rig.stock().get_base_model()
    weights = {
        name: weight.data
        for name, weight in model.named_parameters()
        if "lora_" not in name and "base_layer" not in name
    }
    for name, layer in model.named_modules():
        if isinstance(layer, LoraLayer):
            frozen, (narrow, widen) = layer.base_layer.weight, adapter_matrices(layer)
            if state := getattr(frozen, "quant_state", None):
                frozen = bnb.functional.dequantize_4bit(frozen.data, state)
            weights[f"{name}.weight"] = (frozen + widen @ narrow).detach()
    save_file(weights, folder / "model.safetensors")
    model.config.save_pretrained(folder)
    rig.tokenizer.save_pretrained(folder)


class Peer:
    """A running server. It is sent tokens, so it reads exactly what the other sides read."""

    def __init__(self, rig: Rig, server: llama_server.Server, slot_count: int) -> None:
        self._meter, self.server, self.slot_count = rig.meter, server, slot_count
        self._opener = build_opener(ProxyHandler({}))

    def for_each(self, answer: Callable[[list[int], int], Any], questions: Sequence[list[int]]) -> list[Any]:
        """Answer each question, keeping all slots busy. A post stays in the slot whose cache holds it."""
        free: SimpleQueue[int] = SimpleQueue()
        for slot in range(self.slot_count):
            free.put(slot)

        def in_a_slot(question: list[int]) -> Any:
            slot = free.get()
            try:
                return answer(question, slot)
            finally:
                free.put(slot)

        with ThreadPoolExecutor(self.slot_count) as pool:
            return list(pool.map(in_a_slot, questions))

    def _complete(self, tokens: list[int], slot: int, **options: Any) -> dict[str, Any]:
        body = {"prompt": tokens, "id_slot": slot, "cache_prompt": True, **options}
        request = Request(f"{self.server.url}/completion", json.dumps(body).encode())
        with self._opener.open(request) as response:
            reply = json.load(response)
        # The last token that it writes is never read.
        self._meter.count_tokens(reply["timings"]["prompt_n"] + reply["timings"]["predicted_n"] - 1)
        return reply

    def fill_grid(self, encoder: TaskEncoder, question: list[int], slot: int) -> list[float]:
        tokens, present = [*encoder.trunk, *question], []
        for index, options in enumerate(token_slot.first_tokens for token_slot in encoder.slots):
            reply = self._complete(
                tokens,
                slot,
                n_predict=1,
                logit_bias=[[option, OPTION_BIAS] for option in options],
                samplers=["top_k"],
                top_k=len(options),
                n_probs=len(options),
                post_sampling_probs=True,
            )
            found = {
                token["id"]: token["prob"] for token in reply["completion_probabilities"][0]["top_probs"]
            }
            present.append(found.get(options[0], 0.0))
            if index + 1 < len(encoder.slots):
                tokens += encoder.continuation(index, int(present[-1] <= Scoring().yes_above))
        return present

    def write(
        self,
        encoder: TaskEncoder,
        lengths: Mapping[tuple[int, ...], int],
        most_tokens: int,
        question: list[int],
        slot: int,
    ) -> str:
        """Generate exactly as many tokens as `lengths` gives for the question, or else until it stops."""
        length = lengths.get(tuple(question))
        reply = self._complete(
            [*encoder.trunk, *question],
            slot,
            n_predict=length or most_tokens,
            ignore_eos=length is not None,
            samplers=["top_k"],
            top_k=1,
            return_tokens=True,
        )
        return encoder.chat.decode(reply["tokens"])


def candidates(rig: Rig, servers: ExitStack) -> Iterator[tuple[str, Peer]]:
    """Start a server for each of the settings to try. They idle at no cost until `servers` closes."""
    folder = Path(servers.enter_context(TemporaryDirectory()))
    save_merged(rig, folder)
    program, threads = llama_server.find(), torch.get_num_threads()
    for matrix_type in MATRIX_TYPES[rig.settings.dtype]:
        path = folder / f"{matrix_type}.gguf"
        llama_server.write_gguf(folder, path, matrix_type)
        for slot_count in SLOT_COUNTS:
            options = f"--parallel {slot_count} --ctx-size {slot_count * SLOT_TOKENS} --cache-ram 0".split()
            server = servers.enter_context(llama_server.serving(program, path, *options, threads=threads))
            yield f"{matrix_type}, {slot_count} slot(s)", Peer(rig, server, slot_count)
