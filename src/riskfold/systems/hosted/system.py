"""A model behind an OpenAI-style API, asked for answers in JSON."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from riskfold.core.codebook import Codebook, LabelledTask
from riskfold.core.errors import Refusal, unknown
from riskfold.core.predictions import Output, hard_output
from riskfold.core.storage import digest
from riskfold.systems.base import Entry, StudySettings, System, Traits, model_name
from riskfold.systems.hosted.client import HostedModel, Reply, api_key, reply_path, request_fields
from riskfold.systems.hosted.hosts import Host
from riskfold.systems.hosted.probabilities import label_probabilities
from riskfold.systems.hosted.refusals import CUT_OFF, TOO_LONG
from riskfold.systems.hosted.replies import hosted_prompt, read_reply, reply_schema
from riskfold.systems.workspace import Posts, Scorer, Workspace

log = logging.getLogger(__name__)

UNREADABLE = "unreadable"
NO_PROBABILITIES = "without log-probabilities for the answer"


class HostedEntry(Entry):
    """The keys of a hosted system."""

    # A prompt counts by its text.
    neutral_keys = ("mix", "prompt")

    kind: Literal["hosted"] = "hosted"
    """Prompts a model on a server."""
    host: str
    """A name from `hosts`."""
    prompt: str | None = None
    """A name from the task's `hosted_prompts`; by default the task's own prompt."""
    max_phrases: int = Field(10, ge=1, le=1000)
    """Maximum evidence phrases per reply. Needs `json_schema`."""


class Hosted(System):
    """One question for each post and task. A refusal or an unreadable reply is a missing answer."""

    entry: HostedEntry
    traits = Traits(per_fold=False, hard_answers=True, decided=True, may_abstain=True)
    libraries = ("openai",)

    def __init__(self, name: str, entry: Entry, study: StudySettings, codebook: Codebook) -> None:
        super().__init__(name, entry, study, codebook)
        # An unknown host is refused later, with all other problems.
        if self.host in study.hosts and self.host_settings.logprobs:
            self.traits = replace(self.traits, hard_answers=False, decided=False)

    @property
    def host(self) -> str:
        return self.entry.host

    @property
    def host_settings(self) -> Host:
        return self.study.hosts[self.host]

    def prompt(self, task: str) -> tuple[str, str]:
        """Return the text before and after the post."""
        return hosted_prompt(
            task, self.codebook.tasks[task], self.entry.prompt, self.host_settings.json_schema
        )

    def questions(self, task: str, posts: Iterable[str]) -> dict[str, str]:
        """Return the distinct questions about these posts, each with its post."""
        before, after = self.prompt(task)
        return {before + post + after: post for post in posts}

    def request_fields(self, task: str) -> dict[str, Any]:
        host, asked = self.host_settings, self.codebook.tasks[task]
        schema = None
        if host.json_schema:
            schema = reply_schema(task, asked, self.entry.prompt, self.entry.max_phrases)
        return request_fields(host, schema, host.logprobs and isinstance(asked, LabelledTask))

    def requests(self, task: str, posts: Iterable[str], replies: Path) -> dict[Path, str]:
        host, fields = self.host_settings, self.request_fields(task)
        return {
            reply_path(replies, host, fields, question): question for question in self.questions(task, posts)
        }

    def result_settings(self) -> dict[str, Any]:
        settings = self.entry.identity() | {
            "host": self.host_settings.identity(),
            "prompts": {task: digest(self.prompt(task)) for task in self.tasks},
        }
        if self.host_settings.json_schema:
            settings["requests"] = {task: digest(self.request_fields(task)) for task in self.tasks}
        return settings

    def describe(self) -> list[str]:
        return [self.entry.kind, model_name(self.host_settings.model)]

    def summary(self, script_tokens: bool) -> str:
        return "a language model accessed through an API, and prompted once for each post and task"

    def reported_settings(self) -> dict[str, object]:
        host = self.host_settings
        temperature = host.options.get("temperature", "the server's default")
        return super().reported_settings() | {"model": model_name(host.model), "temperature": temperature}

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.entry.prompt:
            for task in self.tasks:
                known = self.codebook.tasks[task].hosted_prompts
                yield from unknown(
                    f"systems.{self.name}.prompt", [self.entry.prompt], known, f"{task} prompt"
                )
        host, way_out = self.host_settings, f"or list {self.host} under not_run"
        if "max_phrases" in self.entry.identity() and not host.json_schema:
            yield f"systems.{self.name}.max_phrases: this works only with hosts.{self.host}.json_schema"
        if not host.url:
            yield f"hosts.{self.host}.url: give the address of its API, {way_out}"
        elif not host.is_local and not host.allow_sending_posts:
            yield (
                f"hosts.{self.host}.allow_sending_posts: posts would leave this machine for {host.url}. "
                f"Set it to true only if your data's terms allow that, {way_out}"
            )

    def check_ready(self) -> None:
        api_key(self.host, self.host_settings)

    def open(self, work: Workspace) -> Scorer:
        return _HostedScorer(self, work)


class _HostedScorer(Scorer):
    def __init__(self, system: Hosted, work: Workspace) -> None:
        super().__init__(system.codebook, work)
        self._system = system

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        system = self._system
        model = HostedModel(system.host, system.host_settings, self.work.replies, system.request_fields(task))
        post_of = system.questions(task, posts.values())
        by_post = {
            post_of[question]: self._read(reply, task, post_of[question])
            for question, reply in model.ask_all(post_of)
        }
        causes = Counter(cause for post in posts.values() if (cause := by_post[post][1]))
        for cause, count in causes.items():
            log.warning("%s: %d of %d posts have no answer: %s", task, count, len(posts), cause)
        if self.work.must_answer and causes and causes.total() == len(posts):
            raise Refusal(self._why_no_answer(task, causes))
        return {row_id: by_post[post][0] for row_id, post in posts.items()}

    def _read(self, reply: Reply, name: str, post: str) -> tuple[Output, str | None]:
        """Return the reply's output and, if that is a missing answer, the cause."""
        task = self.codebook.tasks[name]
        missing = hard_output(None, task, post)
        if reply.refused:
            return missing, reply.refused
        if (answer := read_reply(reply.text, name, task)) is None:
            return missing, UNREADABLE
        if not (self._system.host_settings.logprobs and isinstance(task, LabelledTask)):
            return hard_output(answer, task, post), None
        probabilities = label_probabilities(reply.text, reply.logprobs or [], name, task)
        return (probabilities, None) if probabilities else (missing, NO_PROBABILITIES)

    def _why_no_answer(self, task: str, causes: Counter[str]) -> str:
        key = f"hosts.{self._system.host}"
        advice = {
            UNREADABLE: f"If the server supports it, set {key}.json_schema to true.",
            CUT_OFF: f"Raise the limit, such as max_tokens, under {key}.options.",
            TOO_LONG: "Give the server a longer context.",
            NO_PROBABILITIES: f"Set {key}.logprobs to false.",
        }
        if self._system.host_settings.json_schema:
            advice[UNREADABLE] = f"The server seems to ignore {key}.json_schema."
        counts = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return " ".join(
            [
                f"{key}: no reply gave a usable answer for {task} ({counts}).",
                *(advice[cause] for cause in causes if cause in advice),
                f"The replies are in {self.work.replies}.",
            ]
        )
