"""The prompt of a hosted model, and the parsing of its reply. A reply that leaves any doubt is no answer."""

import json
from typing import Any

from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, SpansTask, Task, spelling_key
from riskfold.core.prompts import build_prompt

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
YES_OR_NO = ["Yes", "No"]


def hosted_prompt(name: str, task: Task, family: str | None, with_schema: bool = False) -> tuple[str, str]:
    """Return the text before and after the post."""
    changes: dict[str, Any] = {"answer_words": {}} if isinstance(task, ChoiceTask) else {}
    if family:
        chosen = task.hosted_prompts[family]
        changes["prompt"] = chosen.prompt
        if isinstance(task, LabelledTask):
            changes["labels"] = {
                label: f"{text.strip()} {chosen.guidance.get(label, '')}".strip()
                for label, text in task.labels.items()
            }
    prompt = build_prompt(task.model_copy(update=changes))
    form = f"Its key {json.dumps(name)} holds {_form(task, with_schema)}."
    return prompt.before_post, f"{prompt.after_post}\n\nReply with one JSON object and nothing else. {form}"


def _form(task: Task, with_schema: bool) -> str:
    if isinstance(task, SpansTask):
        return "a list of the exact spans as strings, or an empty list"
    labels = ", ".join(
        label if label.isdecimal() and not with_schema else json.dumps(label, ensure_ascii=False)
        for label in task.labels
    )
    if isinstance(task, ChoiceTask):
        return f"one of: {labels}"
    words = " or ".join(map(json.dumps, YES_OR_NO)) if with_schema else "true or false"
    return f"an object that gives {words} for every one of these keys: {labels}"


def reply_schema(name: str, task: Task, family: str | None, max_phrases: int) -> dict[str, Any]:
    """Return the JSON schema of a reply.

    Every label is a string. A small model seldom lists a bare `true` or `3` among its likeliest tokens.
    """
    strings = {"type": "array", "items": {"type": "string"}}
    answer: dict[str, Any]
    match task:
        case ChoiceTask():
            answer = {"type": "string", "enum": list(task.labels)}
        case ChecklistTask():
            answer = _object({label: {"type": "string", "enum": YES_OR_NO} for label in task.labels})
        case SpansTask():
            # A small model would repeat a phrase until it is cut off.
            answer = strings | {"maxItems": max_phrases}
    if family and (reasons := task.hosted_prompts[family].reasons_key):
        return _object({reasons: strings, name: answer})
    return _object({name: answer})


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    """Return an object's schema for OpenAI's strict mode: every key is required, and no other is allowed."""
    keys = list(properties)
    return {"type": "object", "properties": properties, "required": keys, "additionalProperties": False}


def json_part(text: str) -> str:
    """Return the part of a reply that should be JSON."""
    # Reasoning models think first, and many put a fence or a sentence around the object.
    text = text.rpartition("</think>")[2]
    # Small models give the value with no object around it.
    return text[text.find("{") : text.rfind("}") + 1] if "{" in text else text.strip()


def read_reply(text: str, name: str, task: Task) -> str | list[str] | None:
    if "<think>" in text.rpartition("</think>")[2]:
        return None
    try:
        value = json.loads(json_part(text), object_pairs_hook=_distinct_keys)
        return _answer(value[spelling_key(name)] if "{" in json_part(text) else value, task)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = {spelling_key(key): value for key, value in pairs}
    if len(values) < len(pairs):
        raise ValueError("a key is given twice")
    return values


def _answer(value: Any, task: Task) -> str | list[str] | None:
    match task:
        case ChoiceTask() if value is not None:
            return {spelling_key(label): label for label in task.labels}[spelling_key(str(value))]
        case ChecklistTask():
            return [label for label in task.labels if TRUTH[spelling_key(str(value[spelling_key(label)]))]]
        case SpansTask() if isinstance(value, list) and all(isinstance(phrase, str) for phrase in value):
            return [
                phrase for phrase in value if spelling_key(phrase) not in ("", spelling_key(task.none_word))
            ]
    return None
