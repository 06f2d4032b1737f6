"""How many requests a study will still send to hosted models, and about how many tokens they hold."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Task
from riskfold.plan.forecast.model_facts import ROUGH_TOKEN
from riskfold.plan.forecast.token_counts import StudyTokens
from riskfold.store.store import Store
from riskfold.systems.language.workload import HANDOVER_TOKENS, OPENING_TOKENS


@dataclass
class RequestForecast:
    """What a hosted system's due jobs will send. A question whose reply is stored is not sent."""

    system: str
    host: str
    jobs: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    # Of the answers alone: a model that reasons first writes many more.
    reply_tokens: int = 0


def request_forecasts(inputs: StudyTokens, store: Store) -> Iterator[RequestForecast]:
    plan = inputs.plan
    # Jobs that ask the same question share its reply.
    known: set[Path] = set(plan.folder.replies.glob("*.json"))
    for name, system in plan.lineup.systems.items():
        if system.host is None:
            continue
        due = [
            split for split in plan.splits(name) if store.status(plan.prediction_jobs(name, split)[0]).is_due
        ]
        forecast = RequestForecast(name, system.host, len(due))
        posts = [post for split in due for post in inputs.posts(split)["post"]]
        for task in system.tasks:
            reply_tokens = _reply_tokens(task, plan.codebook.tasks[task], inputs.posts("heldout")[task])
            for path, question in system.requests(task, posts, plan.folder.replies).items():
                if path in known:
                    continue
                known.add(path)
                forecast.requests += 1
                forecast.prompt_tokens += OPENING_TOKENS + _count(question) + HANDOVER_TOKENS
                forecast.reply_tokens += reply_tokens
        yield forecast


def _reply_tokens(name: str, task: Task, gold: pd.Series) -> int:
    """Count the tokens of an average reply, with evidence as long as that of the labelled posts."""
    answers: list[object]
    if isinstance(task, ChoiceTask):
        answers = list(task.labels)
    elif isinstance(task, ChecklistTask):
        answers = [dict.fromkeys(task.labels, False)]
    else:
        answers = [list(phrases) for phrases in gold.dropna()] or [[]]
    return round(fmean(_count(json.dumps({name: answer}, ensure_ascii=False)) for answer in answers))


def _count(text: str) -> int:
    return len(ROUGH_TOKEN.findall(text))
