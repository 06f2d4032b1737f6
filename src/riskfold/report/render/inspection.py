"""The page for the data's holder: each post with its gold and predicted answers.

The page's script filters, sorts and draws what is judged here. Its data is in columns, with an entry for each
post, and labels stand as their place in the codebook: that keeps the file of a large study small.
"""

import hashlib
from base64 import b64encode
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from riskfold.analysis.doubtful_labels import doubts_of
from riskfold.analysis.error_kinds import error_kinds, errors_in
from riskfold.analysis.heldout import HeldOut, floors
from riskfold.analysis.subgroups import by_value
from riskfold.core.codebook import ChecklistTask, ChoiceTask, LabelledTask, SpansTask, Task
from riskfold.core.evidence import Evidence
from riskfold.core.formulas import guard
from riskfold.core.phrases import Span, locate_all
from riskfold.core.tally import presence
from riskfold.core.timelines import timelines_of
from riskfold.data.corpus.rows import further_columns
from riskfold.report.render.pages import TEMPLATES
from riskfold.study.lineup import FINAL
from riskfold.systems.top_words import TopWords

SCRIPTS = ("errors.filters.js", "errors.search.js", "errors.reasons.js", "errors.posts.js", "errors.js")
# A further column with more values, such as a date, gets no menu. The search covers it.
MAX_MENU_VALUES = 200
# Of probabilities. Language models crowd near 1, and should still sort there.
DECIMALS = 6
# How many of a user's posts are shown as the evidence.
EVIDENCE_POSTS = 3

# By system and task. None if the model that made the predictions could not be restored.
HeldOutWords = Mapping[tuple[str, str], TopWords | None]


def errors_page(heldout: HeldOut, words: HeldOutWords) -> str:
    """Render `private/errors.html`."""
    posts, lineup = heldout.posts, heldout.lineup
    answerers = {FINAL: heldout.study.final} if heldout.study.final else {}
    # The page opens on the first, and a floor's errors say nothing of the posts.
    for name in sorted(lineup.tasks_of, key=floors(lineup).__contains__):
        answerers[name] = dict.fromkeys(lineup.tasks_of[name], name)
    data = {
        "ids": posts.index.tolist(),
        "savedIds": list(map(guard, posts.index)),
        "texts": posts["post"].tolist(),
        "columns": [_column(name, cells) for name, cells in further_columns(posts).items()],
        "tasks": [_task(heldout, task, words) for task in lineup.tasks],
        "systems": [[name, list(by_task.items())] for name, by_task in answerers.items()],
        "timelines": _timelines(posts) if heldout.codebook.has_user_task(lineup.tasks) else [],
        "ensembles": list(_ensembles(heldout)),
    }
    folder = files("riskfold.report") / "templates"
    script = "".join((folder / name).read_text(encoding="utf-8") for name in SCRIPTS)
    return TEMPLATES.get_template("errors.html").render(
        study=heldout.study.study,
        has_spans=any(isinstance(heldout.codebook.tasks[task], SpansTask) for task in lineup.tasks),
        has_users=heldout.codebook.has_user_task(lineup.tasks),
        has_words=bool(words),
        has_validation=bool(heldout.study.validation),
        has_test_sets=bool(heldout.study.test_sets),
        high_risk={task: labels for task in lineup.tasks if (labels := heldout.high_risk(task))},
        data=htmlsafe_json_dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _timelines(posts: pd.DataFrame) -> list[list[int]]:
    place = {row_id: number for number, row_id in enumerate(posts.index)}
    return [[place[row_id] for row_id in timeline] for timeline in timelines_of(posts)]


def _weightiest(heldout: HeldOut, name: str, task: str) -> pd.Series:
    """Return by user the posts that gave most support to the answer, each as its place and its share."""
    answers, found = heldout.answers(name, task).dropna().to_dict(), dict[str, np.ndarray]()
    for row_id, label, weights in heldout.tables[name, task][["row_id", "label", "weights"]].to_numpy():
        said = answers.get(row_id, [])
        if label in ([said] if isinstance(said, str) else said) and not np.isnan(weights).any():
            found[row_id] = np.maximum(found.get(row_id, 0), weights)
    return pd.Series(found, dtype=object).map(
        lambda shares: [
            (int(place), round(float(shares[place]), DECIMALS))
            for place in np.argsort(-shares, kind="stable")[:EVIDENCE_POSTS]
        ]
    )


def _per_post(heldout: HeldOut, values: pd.Series) -> list[Any]:
    """Return the values in the order of the posts, with None where there is none."""
    known = values.dropna().to_dict()
    return [known.get(row_id) for row_id in heldout.posts.index.tolist()]


def _column(name: str, cells: pd.Series) -> dict[str, Any]:
    if cells.nunique() > MAX_MENU_VALUES:
        return {"name": name, "hasMenu": False, "values": cells.fillna("").tolist()}
    value_of = {row_id: value for value, posts in by_value(cells).items() for row_id in posts}
    return {"name": name, "hasMenu": True, "values": [value_of[row_id] for row_id in cells.index]}


def _ensembles(heldout: HeldOut) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, ensemble in heldout.study.ensembles.items():
        members = ", ".join(ensemble.members)
        if heldout.lineup.is_selection(name):
            description = f"the best of {members}, chosen in each fold"
        else:
            description = f"an ensemble of {members}"
        yield name, {"description": description, "systems": heldout.lineup.members(name)}


def _task(heldout: HeldOut, task: str, words: HeldOutWords) -> dict[str, Any]:
    asked, gold = heldout.codebook.tasks[task], _per_post(heldout, heldout.posts[task])
    doubts = doubts_of(heldout, task)
    described = {
        "name": task,
        "kind": asked.kind,
        "unit": asked.unit,
        "labels": list(asked.labels) if isinstance(asked, LabelledTask) else [],
        "highRisk": heldout.high_risk(task),
        "errorKinds": error_kinds(asked, heldout.high_risk(task)),
        "gold": _coded(asked, gold),
        "doubts": doubts.assign(post=heldout.posts.index.get_indexer(doubts["row_id"]))
        .drop(columns="row_id")
        .round(DECIMALS)
        .to_dict("records"),
        "answers": [[name, _answers(heldout, name, task, gold)] for name in heldout.answering(task)],
        "words": [
            [name, _coded_words(heldout, task, top)]
            for (name, of_task), top in words.items()
            if of_task == task
        ],
    }
    if isinstance(asked, SpansTask):
        described["places"] = list(map(_gold_places, heldout.posts["post"], gold))
    return described


def _coded(task: Task, answers: list[Any]) -> list[Any]:
    """Encode each answer as a list of its phrases, or of its labels' indices. None stays None."""
    if isinstance(task, SpansTask):
        return answers
    place = {label: index for index, label in enumerate(task.labels)}
    if isinstance(task, ChoiceTask):
        return [None if label is None else [place[label]] for label in answers]
    return [None if labels is None else sorted({place[label] for label in labels}) for labels in answers]


def _coded_words(heldout: HeldOut, task: str, words: TopWords | None) -> list[Any] | None:
    """Encode each post's words as pairs of a label's index and its words. A post not weighed has None."""
    if words is None:
        return None
    asked = heldout.codebook.tasks[task]
    assert isinstance(asked, LabelledTask)
    place = {label: index for index, label in enumerate(asked.labels)}
    return [
        [(place[label], top) for label, top in words[row_id].items()] if row_id in words else None
        for row_id in heldout.posts.index.tolist()
    ]


def _gold_places(post: str, gold: list[str] | None) -> list[Span]:
    if not gold:
        return []
    return gold.spans if isinstance(gold, Evidence) else locate_all(post, gold, fuzzy=True)


def _answers(heldout: HeldOut, name: str, task: str, gold: list[Any]) -> dict[str, Any]:
    """Return one system's columns. `errors` has a bit for each kind, or None if a post is not scored."""
    asked, high_risk = heldout.codebook.tasks[task], heldout.high_risk(task)
    said = _per_post(heldout, heldout.answers(name, task))

    def bits(truth: Any, answer: Any) -> int | None:
        if truth is None or answer is None:
            return None
        return sum(found << place for place, found in enumerate(errors_in(asked, high_risk, truth, answer)))

    columns = {"said": _coded(asked, said), "errors": list(map(bits, gold, said))}
    if asked.unit == "user":
        columns["weightiest"] = _per_post(heldout, _weightiest(heldout, name, task))
    if isinstance(asked, SpansTask):
        columns["places"] = [
            [(start, start + len(text)) for start, text in phrases or []]
            for phrases in _per_post(heldout, heldout.located_phrases(name, task))
        ]
    elif heldout.lineup.has_probabilities(name, task):
        stated = heldout.probabilities(name, task).reindex(heldout.posts.index).to_numpy()
        columns |= _confidence(asked, stated, gold, said)
    return columns


def _confidence(
    task: LabelledTask, stated: np.ndarray, gold: list[Any], said: list[Any]
) -> dict[str, list[Any]]:
    """Return each answer's probability, from [posts, labels]. A checklist's is its least sure label's."""
    labels = list(task.labels)
    answered = [answer is not None for answer in said] & ~np.isnan(stated).any(axis=1)

    def where_answered(values: list[Any]) -> list[Any]:
        return [value if known else None for value, known in zip(values, answered, strict=True)]

    if not isinstance(task, ChecklistTask):
        of_answer = stated[np.arange(len(said)), pd.Index(labels).get_indexer(said)]
        return {"confidence": where_answered(of_answer.astype(float).round(DECIMALS).tolist())}
    given, wanted = (presence([listed or [] for listed in side], labels) for side in (said, gold))
    sure = np.where(given, stated, 1 - stated).astype(float).round(DECIMALS)
    # Only of the labels that the page shows for a post, in the codebook's order: all would be too many.
    of_labels = [row[shown].tolist() for row, shown in zip(sure, given | wanted, strict=True)]
    return {"confidence": where_answered(sure.min(axis=1).tolist()), "ofLabels": where_answered(of_labels)}
