"""Chat templates and tiny tokenizers, each in the shape of a family of models."""

import io
import json
from functools import cache

import sentencepiece
import tiny
from planted import planted_posts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from riskfold.core.codebook import SHIPPED

CONTROL_TOKENS = [
    *("<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "<|end|>"),
    *("<|start|>", "<|channel|>", "<|message|>", "<|return|>", "<|thought>", "<thought|>"),
]
TEXT = [
    *planted_posts(60)["post"],
    *(SHIPPED / "cup2026.yaml").read_text().split("\n\n"),
    *['Answer: Yes.\nNo.\n\nnone Low Middle High: Indicator Ideation Behavior Attempt\n/r "...  so'] * 40,
]


def turns(user, assistant, prompt, start=""):
    """A template from how it writes each kind of message, and its generation prompt."""
    each = "{% if m.role == 'user' %}{{ " + user + " }}{% else %}{{ " + assistant + " }}{% endif %}"
    end = "{% if add_generation_prompt %}{{ " + prompt + " }}{% endif %}"
    return start + "{% for m in messages %}" + each + "{% endfor %}" + end


def chatml(before_answer="", prompt_end="", content="m.content", start=""):
    return turns(
        f"'<|im_start|>user\\n' + {content} + '<|im_end|>\\n'",
        f"'<|im_start|>assistant\\n{before_answer}' + {content} + '<|im_end|>\\n'",
        f"'<|im_start|>assistant\\n{prompt_end}'",
        start,
    )


EMPTY_THOUGHT = "<think>\\n\\n</think>\\n\\n"
TEMPLATES = {
    "qwen2": chatml(),
    "qwen3": chatml(EMPTY_THOUGHT) + "{% if add_generation_prompt and enable_thinking is false %}"
    "{{ '" + EMPTY_THOUGHT + "' }}{% endif %}",
    "qwen3_thinking": chatml(EMPTY_THOUGHT, "<think>\\n"),
    # It does not think, but its finished conversations have the empty block.
    "qwen3_instruct": chatml(EMPTY_THOUGHT),
    "gemma4": chatml("", "<|thought>plan\\n<thought|>"),
    "llama3": chatml(content="m.content | trim", start="{{ bos_token }}Today: {{ date_string }}\n"),
    "granite": chatml(start="{{ 'Today is ' + strftime_now(format='%B %d, %Y') + '.\\n' }}"),
    "deepseek_r1": turns(
        "'<|user|>' + m.content",
        "'<|assistant|>' + m.content.split('</think>')[-1] + eos_token",
        "'<|assistant|><think>\\n'",
        "{{ bos_token }}",
    ),
    "gpt_oss": turns(
        "'<|start|>user<|message|>' + m.content + '<|end|>'",
        "'<|start|>assistant<|channel|>final<|message|>' + m.content + '<|return|>'",
        "'<|start|>assistant'",
        "<|start|>system<|message|>Date: {{ strftime_now('%Y-%m-%d') }}<|end|>",
    ),
    "mistral": turns(
        "'[INST] ' + m.content + ' [/INST]'", "' ' + m.content + eos_token", "''", "{{ bos_token }}"
    ),
    "llama2": turns(
        "bos_token + '[INST] ' + m.content.strip() + ' [/INST]'",
        "' ' + m.content.strip() + ' ' + eos_token",
        "''",
    ),
    "phi3": turns(
        "'<|user|>\\n' + m.content + '<|end|>\\n'",
        "'<|assistant|>\\n' + m.content + '<|end|>\\n' + eos_token",
        "'<|assistant|>\\n'",
    ),
    "base": None,
}


def train_sentencepiece(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(TEXT).splitlines()), model_writer=model, minloglevel=2, **options
    )
    return model.getvalue()


@cache
def _llama_model():
    return train_sentencepiece(
        model_type="bpe",
        vocab_size=680,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )


@cache
def _byte_level():
    """As in Qwen and Llama 3, punctuation and the line breaks after it can be one token."""
    backend = Tokenizer(models.BPE())
    words = Regex(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+")
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(words, "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        TEXT, trainers.BpeTrainer(vocab_size=680, initial_alphabet=alphabet, show_progress=False)
    )
    return backend.to_str()


def tokenizer(kind, template, folder):
    """`kind` is bytes, spaces (with added tokens for runs of them), or a habit of SentencePiece."""
    if kind in ("bytes", "spaces"):
        backend = Tokenizer.from_str(_byte_level())
        made = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    else:
        (folder / "tokenizer.model").write_bytes(_llama_model())
        config = {"tokenizer_class": "LlamaTokenizer", "legacy": kind == "legacy", "add_bos_token": True}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        made = AutoTokenizer.from_pretrained(folder)
    if kind == "prepend":
        backend = made.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        backend.pre_tokenizer = None
    # Phi-3's swallow the line break after them.
    swallows = template == "phi3"
    made.add_tokens(
        [AddedToken(name, special=True, rstrip=swallows, normalized=False) for name in CONTROL_TOKENS]
    )
    made.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])
    if kind == "spaces":
        made.add_tokens(["  ", "   "])
    made.chat_template = TEMPLATES[template]
    return made


def save_language_model(folder, kind, template):
    tiny.save_model(folder, "llama")
    for path in [*folder.glob("tokenizer*"), *folder.glob("chat_template*")]:
        path.unlink()
    tokenizer(kind, template, folder).save_pretrained(folder)
    return folder


def save_bertweet_tokenizer(folder):
    """One that transformers runs in Python, with no offsets."""
    backend = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(vocab_size=300, end_of_word_suffix="</w>", show_progress=False)
    backend.train_from_iterator(TEXT, trainer)
    model = json.loads(backend.to_str())["model"]
    pieces = [
        piece.removesuffix("</w>") if piece.endswith("</w>") else f"{piece}@@" for piece in model["vocab"]
    ]
    (folder / "vocab.txt").write_text("".join(f"{piece} 1\n" for piece in sorted(pieces)))
    (folder / "bpe.codes").write_text("".join(f"{left} {right} 1\n" for left, right in model["merges"]))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertweetTokenizer"}))
