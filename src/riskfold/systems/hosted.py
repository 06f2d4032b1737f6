"""A model behind an OpenAI-style API, asked for answers in JSON."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from riskfold.core.errors import unknown
from riskfold.core.predictions import Output, hard_output
from riskfold.core.storage import digest
from riskfold.systems.base import Entry, System, Traits
from riskfold.systems.hosted_client import HostedModel, api_key
from riskfold.systems.hosted_replies import hosted_prompt, read_reply
from riskfold.systems.workspace import Posts, Scorer, Workspace

log = logging.getLogger(__name__)


class HostedEntry(Entry):
    """The keys of a hosted system."""

    first_keys = ("kind", "mix", "host", "prompt")
    # A prompt counts by its text.
    neutral_keys = ("mix", "prompt")

    kind: Literal["hosted"] = "hosted"
    host: str
    prompt: str | None = None


class Hosted(System):
    """One question for each post and task. A refusal or an unreadable reply is a missing answer."""

    entry: HostedEntry
    traits = Traits(per_fold=False, hard_answers=True, decided=True, may_abstain=True)
    libraries = ("openai",)

    @property
    def host(self) -> str:
        return self.entry.host

    def prompt(self, task: str) -> tuple[str, str]:
        """The text before and after the post."""
        return hosted_prompt(task, self.codebook.tasks[task], self.entry.prompt)

    def result_settings(self) -> dict[str, Any]:
        return self.entry.identity() | {
            "host": self.study.hosts[self.host].identity(),
            "prompts": {task: digest(self.prompt(task)) for task in self.tasks},
        }

    def describe(self) -> list[str]:
        return [self.entry.kind, self.study.hosts[self.host].model]

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.entry.prompt:
            for task in self.tasks:
                known = self.codebook.tasks[task].hosted_prompts
                yield from unknown(
                    f"systems.{self.name}.prompt", [self.entry.prompt], known, f"{task} prompt"
                )
        host, way_out = self.study.hosts[self.host], f"or list {self.host} under not_run"
        if not host.url:
            yield f"hosts.{self.host}.url: give the address of its API, {way_out}"
        elif not host.is_local and not host.allow_sending_posts:
            yield (
                f"hosts.{self.host}.allow_sending_posts: posts would leave this machine for {host.url}. "
                f"Set it to true only if your data's terms allow that, {way_out}"
            )

    def check_ready(self) -> None:
        api_key(self.host, self.study.hosts[self.host])

    def open(self, work: Workspace) -> Scorer:
        return _HostedScorer(self, work)


class _HostedScorer(Scorer):
    def __init__(self, system: Hosted, work: Workspace) -> None:
        super().__init__(system.codebook, work)
        self._system = system
        self._model = HostedModel(system.host, system.study.hosts[system.host], work.replies)

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        asked, (before, after) = self.codebook.tasks[task], self._system.prompt(task)
        replies = self._model.ask_all(before + post + after for post in posts.values())
        outputs, causes = {}, Counter[str]()
        for row_id, post in posts.items():
            reply = replies[before + post + after]
            answer = None if reply.refused else read_reply(reply.text, task, asked)
            if answer is None:
                causes[reply.refused or "unreadable"] += 1
            outputs[row_id] = hard_output(answer, asked, post)
        for cause, count in causes.items():
            log.warning("%s: %d of %d posts have no answer: %s", task, count, len(posts), cause)
        return outputs
