"""What a hosted model is asked, and how its reply is read. A reply that leaves any doubt is no answer."""

import json
from typing import Any

from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, SpansTask, Task, spelling_key
from riskfold.core.prompts import build_prompt

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def hosted_prompt(name: str, task: Task, family: str | None) -> tuple[str, str]:
    """The text before and after the post."""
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
    form = f"Reply with one JSON object and nothing else. Its key {json.dumps(name)} holds {_form(task)}."
    return prompt.before_post, f"{prompt.after_post}\n\n{form}"


def _form(task: Task) -> str:
    if isinstance(task, SpansTask):
        return "a list of the exact spans as strings, or an empty list"
    labels = ", ".join(
        label if label.isdecimal() else json.dumps(label, ensure_ascii=False) for label in task.labels
    )
    if isinstance(task, ChoiceTask):
        return f"one of: {labels}"
    return f"an object that gives true or false for every one of these keys: {labels}"


def read_reply(text: str, name: str, task: Task) -> str | list[str] | None:
    # Reasoning models think first, and many put a fence or a sentence around the object.
    text = text.rpartition("</think>")[2]
    if "<think>" in text:
        return None
    try:
        # Small models give the value with no object around it.
        if "{" not in text:
            return _answer(json.loads(text), task)
        value = json.loads(text[text.index("{") : text.rindex("}") + 1], object_pairs_hook=_distinct_keys)
        return _answer(value[spelling_key(name)], task)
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
