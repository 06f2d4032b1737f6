"""The signs by which a server says that it will not answer one post."""

from typing import Any

TOO_LONG = "too long for the model"
CUT_OFF = "cut off at the token limit"
MODERATED = "content_filter"
REJECTED = "rejected by the server, which answers other questions"
# Asking again may succeed, and has cost nothing so far. These are not stored.
NOT_FINAL = (TOO_LONG, REJECTED)

# The statuses by which a server can reject a request for its content.
CONTENT_STATUSES = (400, 403, 413, 422, 451)
# Words of an error's body, in lower case.
ERROR_SIGNS = {
    # OpenAI and vLLM; llama.cpp.
    TOO_LONG: ("context_length_exceeded", "maximum context length", "exceed_context_size_error"),
    MODERATED: (
        # OpenAI and Azure.
        "content_filter", "content_policy_violation", "invalid_prompt",
        # OpenRouter.
        "flagged_input", "input was flagged",
        # Alibaba.
        "data_inspection_failed", "datainspectionfailed",
    ),
}  # fmt: skip
# How a `finish_reason` begins. Gemini adds its cause, as in "content_filter: PROHIBITED_CONTENT".
BAD_ENDINGS = {"content_filter": MODERATED, "refusal": "refusal", "length": CUT_OFF}


def cause_of_error(body: Any) -> str | None:
    text = str(body).lower()
    return next((cause for cause, signs in ERROR_SIGNS.items() if any(sign in text for sign in signs)), None)


def cause_of_ending(finish_reason: Any) -> str | None:
    ending = str(finish_reason).lower()
    return next((cause for start, cause in BAD_ENDINGS.items() if ending.startswith(start)), None)
