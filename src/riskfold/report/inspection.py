"""The page for the data's holder: each post with its gold and predicted answers."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from riskfold.analysis.heldout import HeldOut
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.evidence import Evidence, characters
from riskfold.core.metrics import by_characters
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.phrases import Span, locate_all
from riskfold.report.pages import TEMPLATES
from riskfold.study.lineup import FINAL


def errors_page(heldout: HeldOut) -> str:
    tasks = {name: heldout.codebook.tasks[name] for name in heldout.lineup.tasks}
    quoting = [name for name, task in tasks.items() if isinstance(task, SpansTask)]
    gold = {name: heldout.posts[name].dropna().to_dict() for name in tasks}
    posts = [
        {
            "id": row_id,
            "text": text,
            "gold": {name: _shown(gold[name].get(row_id), "(not annotated)") for name in tasks},
            "spans": _gold_places(text, [gold[name].get(row_id, []) for name in quoting]),
        }
        for row_id, text in heldout.posts["post"].items()
    ]
    choices = {FINAL: heldout.study.final} if heldout.study.final else {}
    choices |= {name: dict.fromkeys(answered, name) for name, answered in heldout.lineup.tasks_of.items()}
    systems = [
        {"name": name, "answers": _answers(heldout, by_task, gold)} for name, by_task in choices.items()
    ]
    script = files("riskfold.report").joinpath("templates/errors.js").read_text(encoding="utf-8")
    return TEMPLATES.get_template("errors.html").render(
        study=heldout.study.study,
        has_spans=bool(quoting),
        data={"posts": posts, "systems": systems},
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _gold_places(post: str, per_task: list[list[str]]) -> list[Span]:
    exact = [span for gold in per_task if isinstance(gold, Evidence) for span in gold.spans]
    loose = [phrase for gold in per_task if not isinstance(gold, Evidence) for phrase in gold]
    return sorted([*exact, *locate_all(post, loose, fuzzy=True)])


def _answers(
    heldout: HeldOut, systems: Mapping[str, str], gold: Mapping[str, Mapping[str, Any]]
) -> list[dict[str, list[Any]]]:
    """Each post's answers, errors and marked phrases. `systems` names the one that answers each task."""
    answers: dict[str, dict[str, list[Any]]] = {
        row_id: {"tasks": [], "errors": [], "spans": []} for row_id in heldout.posts.index
    }
    for name, system in systems.items():
        task, given = heldout.codebook.tasks[name], heldout.answers(system, name).dropna().to_dict()
        for row_id, answer in answers.items():
            answer["tasks"].append([name, _shown(given.get(row_id), "(no answer)")])
            if row_id in gold[name]:
                answer["errors"] += [
                    f"{name}: {error}" for error in _errors(task, gold[name][row_id], given.get(row_id))
                ]
        if isinstance(task, SpansTask):
            for row_id, phrases in heldout.located_phrases(system, name).dropna().items():
                answers[row_id]["spans"] += [(start, start + len(text)) for start, text in phrases]
    return list(answers.values())


def _shown(answer: str | list[str] | None, if_missing: str) -> str:
    if answer is None:
        return if_missing
    if isinstance(answer, str):
        return answer
    return "; ".join(answer) or "(none)"


def _errors(task: Task, gold: Any, said: Any) -> Iterator[str]:
    if said is None:
        yield "no answer"
        return
    match task:
        case ChoiceTask() if said != gold:
            lower = list(task.labels).index(said) < list(task.labels).index(gold)
            yield ("too low" if lower else "too high") if task.ordered else "wrong label"
        case ChecklistTask():
            if set(gold) - set(said):
                yield "missed label"
            if set(said) - set(gold):
                yield "extra label"
        case SpansTask() if by_characters(task):
            if characters(gold) - characters(said):
                yield "missed characters"
            if characters(said) - characters(gold):
                yield "extra characters"
        case SpansTask():
            matched = round(phrase_f1(gold, said, task.matching) * (len(gold) + len(said)) / 2)
            if matched < len(gold):
                yield "missed phrase"
            if matched < len(said):
                yield "extra phrase"
