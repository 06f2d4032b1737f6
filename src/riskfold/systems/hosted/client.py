"""Questions to a hosted model. Each reply is stored as it arrives, so none is paid for twice."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.llm.progress import Progress
from riskfold.systems.hosted.hosts import Host
from riskfold.systems.hosted.refusals import (
    CONTENT_STATUSES,
    NOT_FINAL,
    REJECTED,
    cause_of_ending,
    cause_of_error,
)

log = logging.getLogger(__name__)

# Holds no post. A server that answers it, but rejects a question, objects to that question's post.
HARMLESS_QUESTION = "Reply with an empty JSON object."
# After a status 429 that names no time, waits double from the first of these to the second.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 2, 60
# `store` in quotes, or as the name of a parameter.
UNKNOWN_STORE = re.compile(r"""["'`]store\\*["'`]|(argument|parameter|field)s?\b[\w ]*: store\b""")
# The most that OpenAI allows.
TOP_LOGPROBS = 20
# What OpenAI gives for a token that is all but impossible.
LOWEST_LOGPROB = -9999.0
GO_ON = "The replies so far are kept: run again to go on."


@dataclass(frozen=True)
class Reply:
    """A hosted model's reply to one question."""

    text: str
    # Why the model or its server gave no answer.
    refused: str | None = None
    # If they were asked for. For each token: [text, log-probability] of itself, then of the likeliest in its
    # place. Each character of a text stands for one byte.
    logprobs: list[Any] | None = None


def request_fields(host: Host, schema: dict[str, Any] | None, with_logprobs: bool) -> dict[str, Any]:
    """Return all fields of a request but the model and the question."""
    fields: dict[str, Any] = {}
    if schema:
        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        }
    fields |= host.options
    if with_logprobs:
        return {"logprobs": True, "top_logprobs": TOP_LOGPROBS} | fields
    if host.logprobs:
        # A server refuses this option in a request that asks for no log-probabilities.
        fields.pop("top_logprobs", None)
    return fields


def reply_path(cache: Path, host: Host, fields: Mapping[str, Any], question: str) -> Path:
    request = [host.url, host.model, fields, question]
    if _keeps_logprobs(host, fields):
        # `options` can make the same request, but its reply is stored without them.
        request.append("logprobs")
    return cache / f"{storage.digest(request)}.json"


def _keeps_logprobs(host: Host, fields: Mapping[str, Any]) -> bool:
    return host.logprobs and "logprobs" in fields


def api_key(name: str, host: Host) -> str:
    """Read the key from the variable that the config names: OPENAI_API_KEY must not reach another server."""
    if not host.key_variable:
        return "none"
    key = os.environ.get(host.key_variable, "").strip()
    # An HTTP library would quote a key that it cannot send.
    if not re.fullmatch(r"[!-~]+", key):
        raise Refusal(
            f"hosts.{name}.key_variable: that environment variable is not set, or holds no plain key."
        )
    return key


@contextmanager
def _hiding_openai_variables() -> Iterator[None]:
    """Hide the OPENAI_ variables.

    A new client takes further credentials from these, such as OPENAI_CUSTOM_HEADERS, for any server.
    """
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _outwait_quota(response: Any) -> None:
    """Give a status 429 a Retry-After, if it has none.

    Without one, the client's eight retries take 40 seconds: less than a per-minute quota.
    """
    if response.status_code == 429 and not {"retry-after", "retry-after-ms"} & response.headers.keys():
        retries_taken = int(response.request.headers.get("x-stainless-retry-count", 0))
        response.headers["retry-after"] = str(
            min(LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS * 2**retries_taken)
        )


class HostedModel:
    """A client for one host and one kind of request, with the folder of its stored replies."""

    def __init__(self, name: str, host: Host, cache: Path, fields: Mapping[str, Any]) -> None:
        import openai

        assert host.url and (host.is_local or host.allow_sending_posts)
        self._name, self._host, self._cache, self._fields = name, host, cache, fields
        self._failed = Event()
        # OpenAI may log a request that omits this. It changes no answer, so no digest holds it.
        self._privacy = {"store": False}
        key = api_key(name, host)
        with _hiding_openai_variables():
            self._client = openai.OpenAI(
                base_url=host.url,
                api_key=key,
                timeout=host.timeout_seconds,
                max_retries=host.retries,
                # A redirect, or a proxy in front of a local server, would take the posts elsewhere.
                http_client=openai.DefaultHttpxClient(
                    follow_redirects=False,
                    trust_env=not host.is_local,
                    event_hooks={"response": [_outwait_quota]},
                ),
            )

    def ask_all(self, questions: Iterable[str]) -> Iterator[tuple[str, Reply]]:
        """Yield each distinct question with its reply, one at a time: log-probabilities take much memory."""
        distinct, waiting = dict.fromkeys(questions), []
        for question in distinct:
            if reply := self._stored(question):
                yield question, reply
            else:
                waiting.append(question)
        done = len(distinct) - len(waiting)
        progress = Progress("reply", len(distinct), done)
        with ThreadPoolExecutor(self._host.concurrency) as pool:
            for question, reply in zip(waiting, pool.map(self._ask_and_store, waiting), strict=True):
                if reply:
                    done += 1
                    progress.update(done)
                    yield question, reply

    def _path(self, question: str) -> Path:
        return reply_path(self._cache, self._host, self._fields, question)

    def _stored(self, question: str) -> Reply | None:
        path = self._path(question)
        if storage.is_damaged(path):
            log.warning("%s is damaged, so its question is asked again.", path)
        record = storage.read_record(path)
        if not record:
            return None
        reply = Reply(record["text"], record["refused"], json.loads(record.get("logprobs", "null")))
        if not record.get(storage.SEALED):
            # One of 0.1 gets its checksum.
            _store(path, reply)
        return reply

    def _ask_and_store(self, question: str) -> Reply | None:
        """Return the reply, or None once another question has failed, whose error then ends the job."""
        if self._failed.is_set():
            return None
        try:
            reply = self._ask(question)
        except Exception:
            self._failed.set()
            raise
        if reply.refused not in NOT_FINAL:
            _store(self._path(question), reply)
        return reply

    def _send(self, question: str) -> bytes:
        import openai

        privacy = self._privacy
        try:
            return self._client.chat.completions.with_raw_response.create(
                model=self._host.model,
                messages=[{"role": "user", "content": question}],
                extra_body=privacy | dict(self._fields),
            ).content
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            # Servers such as Gemini's refuse a key that they do not know.
            if not (privacy and UNKNOWN_STORE.search(str(error.body))):
                raise
            if question != HARMLESS_QUESTION:
                # The message may only quote the post, so a question without one decides.
                self._answers_others()
                if self._privacy:
                    raise
        self._privacy = {}
        return self._send(question)

    def _answers_others(self) -> bool:
        import openai

        try:
            self._send(HARMLESS_QUESTION)
        except openai.APIError:
            return False
        return True

    def _ask(self, question: str) -> Reply:
        import openai

        where = f"hosts.{self._name}: {self._host.url}"
        try:
            content = self._send(question)
        except openai.APIStatusError as error:
            if cause := cause_of_error(error.body):
                return Reply("", cause)
            if error.status_code in CONTENT_STATUSES and self._answers_others():
                return Reply("", REJECTED)
            # Not the server's message, which can quote the key or the post.
            words = [
                word for word in (error.code, error.param) if re.fullmatch(r"[a-z_.]{1,40}", str(word or ""))
            ]
            details = f" ({', '.join(map(str, words))})" if words else ""
            asked = [key for key in ("json_schema", "logprobs") if getattr(self._host, key)]
            if asked and error.status_code in (400, 422):
                details += f". Check that it supports {' and '.join(asked)}"
            raise Refusal(f"{where} answered with status {error.status_code}{details}. {GO_ON}") from None
        except openai.APIConnectionError as error:
            cause = "timed out" if isinstance(error, openai.APITimeoutError) else "cannot be reached"
            raise Refusal(f"{where} {cause}, after {self._host.retries} retries. {GO_ON}") from None
        try:
            body = json.loads(content)
            # Once a model has begun, OpenRouter reports errors under the status 200.
            if cause := cause_of_error(body.get("error")):
                return Reply("", cause)
            choice = body["choices"][0]
            message = choice.get("message") or {}
            if (ending := choice.get("finish_reason")) in ("error", "abort"):
                if cause := cause_of_error(choice.get("error")):
                    return Reply("", cause)
                raise Refusal(f"{where} broke off a reply. {GO_ON}")
            refused = cause_of_ending(ending) or ("refusal" if message.get("refusal") else None)
            text = str(message.get("content") or "")
            if refused or not (text and _keeps_logprobs(self._host, self._fields)):
                return Reply(text, refused)
            tokens = (choice.get("logprobs") or {}).get("content") or []
            if not any(len(token.get("top_logprobs") or []) > 1 for token in tokens):
                raise Refusal(
                    f"{where} sent no log-probabilities of other tokens than its own. "
                    f"Set hosts.{self._name}.logprobs to false."
                )
            return Reply(text, logprobs=list(map(_listed, tokens)))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Refusal(f"{where} sent something that is no chat completion. {GO_ON}") from None


def _listed(token: dict[str, Any]) -> list[list[Any]]:
    """Convert a token from the API's form to an item of `Reply.logprobs`."""
    pairs = []
    for entry in [token, *(token.get("top_logprobs") or [])]:
        text = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode(errors="replace")
        # JSON has no minus infinity, so some servers write null.
        logprob = LOWEST_LOGPROB if entry["logprob"] is None else float(entry["logprob"])
        pairs.append([text.decode("latin-1"), round(min(0.0, max(LOWEST_LOGPROB, logprob)), 6)])
    return pairs


def _store(path: Path, reply: Reply) -> None:
    # As one string: a record is indented, which would take four lines for each of thousands of tokens.
    logprobs = {"logprobs": storage.canonical_json(reply.logprobs)} if reply.logprobs else {}
    storage.write_record(path, path.stem, text=reply.text, refused=reply.refused, **logprobs)
