"""A prompt's tokens against those of the model's own template and tokenizer."""

import random

import pytest
import tokenizer_shapes as shapes
from planted import CODEBOOK

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook
from riskfold.core.errors import Refusal
from riskfold.llm.chat import ChatFormat
from riskfold.store.migrations.v0_1.tokens import ReleasedEncoding
from riskfold.systems.language.encoding import TaskEncoder

TASKS = Codebook(**CODEBOOK).tasks
USER, ASSISTANT = "<|im_start|>user\nQ<|im_end|>\n", "<|im_start|>assistant\n"
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
# Per template: the conversation of the question Q and the answer A, and whether 0.1 had its tokens right.
CONVERSATIONS = {
    "qwen2": (f"{USER}{ASSISTANT}A<|im_end|>", True),
    "qwen3": (f"{USER}{ASSISTANT}{EMPTY_THOUGHT}A<|im_end|>", True),
    "qwen3_thinking": (f"{USER}{ASSISTANT}{EMPTY_THOUGHT}A<|im_end|>", False),
    "qwen3_instruct": (f"{USER}{ASSISTANT}A<|im_end|>", True),
    "gemma4": (f"{USER}{ASSISTANT}<|thought>plan\n<thought|>A<|im_end|>", True),
    "llama3": (f"<s>Today: 26 Jul 2024\n{USER}{ASSISTANT}A<|im_end|>", True),
    "granite": (f"Today is July 26, 2024.\n{USER}{ASSISTANT}A<|im_end|>", True),
    "deepseek_r1": ("<s><|user|>Q<|assistant|>A</s>", False),
    "gpt_oss": (
        "<|start|>system<|message|>Date: 2024-07-26<|end|><|start|>user<|message|>Q<|end|>"
        "<|start|>assistant<|channel|>final<|message|>A<|return|>",
        False,
    ),
    "mistral": ("<s>[INST] Q [/INST] A</s>", False),
    "llama2": ("<s>[INST] Q [/INST] A </s>", False),
    "phi3": ("<|user|>\nQ<|end|>\n<|assistant|>\nA<|end|>", True),
}
PIECES = [
    "so",
    "tired",
    " ",
    "  ",
    "\n",
    "\n\n",
    ".",
    "...",
    '"',
    "/r",
    "3",
    "é",
    "😀",
    "中文",
    ":",
    "\t",
    "’",
]


def tokens_of(example):
    return [*example.trunk, *example.branch]


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_the_answer_stands_where_the_template_has_it(tmp_path, name):
    tokenizer, (conversation, was_right) = shapes.tokenizer("bytes", name, tmp_path), CONVERSATIONS[name]
    encoders = {task: TaskEncoder(TASKS[task], ChatFormat(tokenizer), 99) for task in TASKS}
    example = encoders["evidence"].example("so red kite", ["red kite"])
    text = conversation.replace("Q", "Copy.\nso red kite").replace("A", "Evidence: red kite")
    assert tokens_of(example) == tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.decode(example.branch[example.answers[0] :]) == text.rpartition("Evidence:")[2]
    for encoder in encoders.values():
        encoder.check()
        assert ReleasedEncoding(encoder).was_right() == was_right


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *[(kind, name) for kind in ("first", "legacy", "prepend") for name in ("mistral", "llama2", "phi3")],
        *[("bytes", "llama3"), ("bytes", "qwen3_thinking"), ("spaces", "qwen2")],
    ],
)
@pytest.mark.parametrize("prompt", ["Rate it.\n\nPost:\n{post}", 'Is "{post}" bad?', "Post: {post}"])
def test_any_post_has_the_tokens_of_stock_transformers(tmp_path, kind, name, prompt):
    tokenizer, rng = shapes.tokenizer(kind, name, tmp_path), random.Random(0)
    chat = ChatFormat(tokenizer)
    # The full stop and the line break after it are one token.
    grid = ChecklistTask(kind="checklist", labels=["rain", "3"], present_word="Yes.", prompt=prompt)
    # Each with another answer, from which the taught one parts at its first taught token.
    cases = [
        (TASKS["risk"].model_copy(update={"prompt": prompt}), "High", "Answer: High", "Answer: Low"),
        (TASKS["evidence"].model_copy(update={"prompt": prompt}), [], "Evidence: none", "Evidence:"),
        (grid, ["rain"], "rain: Yes.\n3: No", "rain: No"),
        (grid, ["3"], "rain: No\n3: Yes.", "rain: Yes."),
    ]

    def stock(post, answer):
        question = {"role": "user", "content": prompt.replace("{post}", post)}
        messages = [question, {"role": "assistant", "content": answer}]
        return tokenizer.apply_chat_template(messages, date_string="26 Jul 2024", return_dict=False)

    for task, gold, answer, other in cases:
        encoder = TaskEncoder(task, chat, 99)
        encoder.check()
        for _ in range(8):
            post = "".join(rng.choices(PIECES, k=rng.randint(1, 6)))
            example, expected = encoder.example(post, gold), stock(post, answer)
            assert tokens_of(example) == expected[: len(tokens_of(example))], repr(post)
            question = [*encoder.trunk, *encoder.question(post)]
            assert example.branch[: example.answers[0]] == encoder.question(post)
            if encoder.slots:
                rival, place = stock(post, other), len(question)
                assert (rival[:place], rival[place] == expected[place]) == (question, False)
            else:
                assert tokenizer.decode(question).endswith(other)


@pytest.mark.parametrize("kind", ["first", "legacy", "prepend", "spaces"])
def test_the_first_encoding_was_wrong_at_joints_and_runs_of_spaces(tmp_path, kind):
    encoder = TaskEncoder(TASKS["risk"], ChatFormat(shapes.tokenizer(kind, "qwen2", tmp_path)), 99)
    assert not ReleasedEncoding(encoder).was_right()


@pytest.mark.parametrize("kind", ["bytes", "first"])
def test_a_base_model_is_asked_in_plain_text(tmp_path, kind):
    tokenizer = shapes.tokenizer(kind, "base", tmp_path)
    encoder = TaskEncoder(TASKS["evidence"], ChatFormat(tokenizer), 99)
    encoder.check()
    stock = tokenizer.encode("Copy.\nso red kite.\n\nEvidence: red kite")
    assert (stock[0] == tokenizer.bos_token_id) == (kind == "first")
    assert tokens_of(encoder.example("so red kite.", ["red kite"])) == [*stock, tokenizer.eos_token_id]


@pytest.mark.parametrize("name", ["mistral", "qwen3_thinking"])
def test_an_answer_with_no_prefix_follows_the_template_with_one_space_at_most(tmp_path, name):
    tokenizer = shapes.tokenizer("first", name, tmp_path)
    task = ChoiceTask(kind="choice", labels=["Low", "High"], answer_prefix="", prompt="Rate: {post}")
    encoder = TaskEncoder(task, ChatFormat(tokenizer), 99)
    encoder.check()
    text = tokenizer.decode(tokens_of(encoder.example("so", "High")))
    assert text.endswith("[/INST] High" if name == "mistral" else "</think>\n\n High")


@pytest.mark.parametrize(
    ("kind", "name"), [("bytes", "deepseek_r1"), ("first", "gpt_oss"), ("legacy", "mistral")]
)
def test_control_tokens_in_a_post_and_its_evidence_stay_text(tmp_path, kind, name):
    tokenizer = shapes.tokenizer(kind, name, tmp_path)
    encoder = TaskEncoder(TASKS["evidence"], ChatFormat(tokenizer), 999)
    post = " ".join(["<s> </s> <think> </think> RISKFOLDANSWER", *shapes.CONTROL_TOKENS])
    marked, plain = encoder.example(post, ["</s> <think> </think>"]), encoder.example("so", ["so"])

    def control(example):
        return [token for token in tokens_of(example) if token in tokenizer.added_tokens_decoder]

    assert control(marked) == control(plain)
    assert post in tokenizer.decode(tokens_of(marked))
    assert "</s> <think> </think>" in encoder.chat.decode(marked.branch[marked.answers[0] :])


def test_a_codebook_may_speak_of_a_control_token(tmp_path):
    tokenizer = shapes.tokenizer("bytes", "qwen2", tmp_path)
    task = TASKS["risk"].model_copy(update={"prompt": "Use no <think> tags. Rate this:\n{post}"})
    encoder = TaskEncoder(task, ChatFormat(tokenizer), 99)
    encoder.check()
    assert tokenizer.convert_tokens_to_ids("<think>") not in encoder.trunk
    assert ReleasedEncoding(encoder).was_right()


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (shapes.chatml("<think>\\n", "<think>\\n"), "inside the reasoning"),
        (shapes.chatml(content="m.content.replace('\\n\\n', '\\n')"), "where its own template"),
        (shapes.chatml(content="m.content * 2"), "each message once"),
        ("{{ raise_exception('A system message must come first') }}", "fails .* A system message"),
        ("{% if %}", "chat template fails"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused(tmp_path, template, cause):
    tokenizer = shapes.tokenizer("bytes", "qwen2", tmp_path)
    tokenizer.chat_template = template
    with pytest.raises(Refusal, match=cause):
        TaskEncoder(TASKS["risk"], ChatFormat(tokenizer), 99).check()
