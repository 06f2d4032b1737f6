"""llama.cpp's server on loopback, with a Llama model of transformers converted for it."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import numpy as np

START_SECONDS = 300


@dataclass(frozen=True)
class Server:
    url: str
    pid: int


def find() -> str | None:
    """Return the server's path, if it and the package that writes its models are installed."""
    return shutil.which("llama-server") if find_spec("gguf") else None


def _interleave_rotary_rows(weight: np.ndarray, heads: int) -> np.ndarray:
    """Reorder rows: transformers rotates a head's two halves, and llama.cpp each pair of neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_gguf(folder: Path, path: Path, matrix_type: str = "F32") -> None:
    """Convert a model whose tokenizer splits text as SmolLM's does: digits apart, then byte-level BPE."""
    import gguf
    from safetensors.torch import load_file
    from transformers import AutoConfig, AutoTokenizer

    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))

    numbers = range(config.vocab_size)
    kinds = dict.fromkeys(tokenizer.added_tokens_decoder, gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(numbers[len(tokenizer) :], gguf.TokenType.UNUSED)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.convert_ids_to_tokens(n) or f"<unused{n}>" for n in numbers])
    writer.add_token_types([kinds.get(n, gguf.TokenType.NORMAL) for n in numbers])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, tensor in load_file(folder / "model.safetensors").items():
        weight = tensor.float().numpy()
        if heads := rotated.get(name.split(".")[-2]):
            weight = _interleave_rotary_rows(weight, heads)
        kind = gguf.GGMLQuantizationType[matrix_type if weight.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _is_ready(port: int) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == HTTPStatus.OK
        except ConnectionError:
            return False


@contextmanager
def serving(program: str, model: Path, *options: str, threads: int = 1) -> Iterator[Server]:
    """Run a server. Its log is beside the model."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--threads", str(threads), *options]
    log = model.with_suffix(f".{port}.log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield Server(f"http://127.0.0.1:{port}", server.pid)
        finally:
            server.terminate()
