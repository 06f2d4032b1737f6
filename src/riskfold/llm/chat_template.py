"""The text that a model's chat template puts around a question and its answer."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from riskfold.core.errors import Refusal

QUESTION, ANSWER = "RISKFOLDQUESTION", "RISKFOLDANSWER"
# With today's date in the prompt, a result would depend on the day of its job.
DATE = datetime(2024, 7, 26)
TEMPLATE_SETTINGS = {"enable_thinking": False, "date_string": "26 Jul 2024"}
# transformers passes no function into a template, so a macro before it takes the place of `strftime_now`.
_DATE_FILTERS = "".join(
    f" | replace('%{code}', '{DATE.strftime(f'%{code}')}')" for code in [*"aAbBdDeFHIjmMpSTyYzZ", "-d", "-m"]
)
FIXED_CLOCK = "{% macro strftime_now(format) %}{{ format" + _DATE_FILTERS + " }}{% endmacro %}\n"
# For a base model: the question, a blank line and the answer.
PLAIN_TEMPLATE = "{{ messages[0].content }}\n\n{% if messages[1] %}{{ messages[1].content }}{% endif %}"

_OPENING_TAG, _CLOSING_TAG = r"(<[^<>/]+>|\[\w+\])", r"(</[^<>]+>|<\w+\|>|\[/\w+\])"
ENDS_A_BLOCK = re.compile(rf".*{_CLOSING_TAG}\s*", re.DOTALL)
EMPTY_BLOCK = re.compile(rf"\s*{_OPENING_TAG}\s*{_CLOSING_TAG}\s*")
OPENS_REASONING = re.compile(r"([<\[][\w:]*(think|thought|reasoning)[>\]]|analysis<\|message\|>)\s*$", re.I)


def render(tokenizer: Any, question: str, answer: str | None = None) -> str:
    """Return a finished conversation, or without `answer` the prompt from which the model would generate."""
    messages = [{"role": "user", "content": question}]
    if answer is not None:
        messages.append({"role": "assistant", "content": answer})
    try:
        template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        return tokenizer.apply_chat_template(
            messages,
            chat_template=FIXED_CLOCK + template,
            tokenize=False,
            add_generation_prompt=answer is None,
            **TEMPLATE_SETTINGS,
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise Refusal(f"its chat template fails on one question and its answer: {error}") from None


def around(text: str, mark: str) -> tuple[str, str]:
    """Return what a template wrote before and after a message."""
    if text.count(mark) != 1:
        raise Refusal("its chat template does not show each message once, as the text that it was given.")
    before, _, after = text.partition(mark)
    return before, after


@dataclass(frozen=True)
class Frame:
    """A conversation is: opening, question, handover, answer, closing."""

    opening: str
    handover: str
    closing: str
    # Whether the handover is that of the generation prompt. If not, it is that of a finished conversation.
    is_generation_prompt: bool
    trims_question: bool
    trims_answer: bool

    @classmethod
    def of(cls, tokenizer: Any) -> "Frame":
        finished = render(tokenizer, QUESTION, ANSWER)
        before_answer, closing = around(finished, ANSWER)
        prompt = render(tokenizer, QUESTION)
        is_generation_prompt = _leads_to_the_answer(prompt, before_answer)
        opening, handover = around(prompt if is_generation_prompt else before_answer, QUESTION)
        if OPENS_REASONING.search(handover):
            raise Refusal(f"its chat template puts every answer inside the reasoning, after {handover!r}.")
        trims_question = render(tokenizer, f" {QUESTION} ", ANSWER) == finished
        trims_answer = render(tokenizer, QUESTION, f" {ANSWER}") == finished
        return cls(opening, handover, closing, is_generation_prompt, trims_question, trims_answer)


def _leads_to_the_answer(prompt: str, before_answer: str) -> bool:
    """Return whether the answer follows at once on the generation prompt.

    It does not if that opens the reasoning, or lacks a channel or a space that a finished answer has.
    """
    if prompt == before_answer:
        return True
    # An empty reasoning block that only one of the two has: the model is used to its generation prompt.
    if prompt.startswith(before_answer):
        return bool(ENDS_A_BLOCK.fullmatch(prompt.removeprefix(before_answer)))
    return before_answer.startswith(prompt) and bool(
        EMPTY_BLOCK.fullmatch(before_answer.removeprefix(prompt))
    )
