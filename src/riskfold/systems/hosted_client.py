"""Questions to a hosted model. Each reply is stored as it arrives, so none is paid for twice."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.llm.progress import Progress
from riskfold.systems.hosts import Host

log = logging.getLogger(__name__)

# Errors that are about one post, and that asking again cannot mend.
REJECTIONS = ("content_filter", "content_policy_violation", "invalid_prompt")
# How OpenAI and vLLM, and llama.cpp, say that a question is too long.
TOO_LONG_SIGNS = ("context_length_exceeded", "maximum context length", "exceed_context_size_error")
TOO_LONG = "too long for the model"
BAD_ENDINGS = {"content_filter": "content_filter", "length": "cut off at the token limit"}
GO_ON = "The replies so far are kept: run again to go on."


@dataclass(frozen=True)
class Reply:
    """What a hosted model sent for one question."""

    text: str
    # Why the model or its server gave no answer.
    refused: str | None = None


def api_key(name: str, host: Host) -> str:
    """Only from the variable that the config names: OPENAI_API_KEY must not reach some other server."""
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
    """A new client takes further credentials from these, such as OPENAI_CUSTOM_HEADERS, for any server."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class HostedModel:
    """A client for one host, with the folder of its stored replies."""

    def __init__(self, name: str, host: Host, cache: Path) -> None:
        import openai

        assert host.url and (host.is_local or host.allow_sending_posts)
        self._name, self._host, self._cache = name, host, cache
        self._failed = Event()
        key = api_key(name, host)
        with _hiding_openai_variables():
            self._client = openai.OpenAI(
                base_url=host.url,
                api_key=key,
                timeout=host.timeout_seconds,
                max_retries=host.retries,
                # A redirect, or a proxy in front of a local server, would take the posts elsewhere.
                http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not host.is_local),
            )

    def ask_all(self, questions: Iterable[str]) -> dict[str, Reply]:
        distinct = list(dict.fromkeys(questions))
        replies = {question: reply for question in distinct if (reply := self._stored(question))}
        waiting = [question for question in distinct if question not in replies]
        progress = Progress("reply", len(distinct), len(replies))
        with ThreadPoolExecutor(self._host.concurrency) as pool:
            for question, reply in zip(waiting, pool.map(self._ask_and_store, waiting), strict=True):
                if reply:
                    replies[question] = reply
                    progress.update(len(replies))
        return replies

    def _path(self, question: str) -> Path:
        host = self._host
        return self._cache / f"{storage.digest([host.url, host.model, host.options, question])}.json"

    def _stored(self, question: str) -> Reply | None:
        path = self._path(question)
        if storage.is_damaged(path):
            log.warning("%s is damaged, so its question is asked again.", path)
        record = storage.read_record(path)
        if record and not record.get(storage.SEALED):
            # One of 0.1 gets its checksum.
            storage.write_record(path, path.stem, text=record["text"], refused=record["refused"])
        return Reply(record["text"], record["refused"]) if record else None

    def _ask_and_store(self, question: str) -> Reply | None:
        """None once another question has failed, whose error then ends the job."""
        if self._failed.is_set():
            return None
        try:
            reply = self._ask(question)
        except Exception:
            self._failed.set()
            raise
        # That cost nothing, and a server with a longer context may yet answer.
        if reply.refused != TOO_LONG:
            path = self._path(question)
            storage.write_record(path, path.stem, **asdict(reply))
        return reply

    def _ask(self, question: str) -> Reply:
        import openai

        where = f"hosts.{self._name}: {self._host.url}"
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._host.model,
                messages=[{"role": "user", "content": question}],
                extra_body=self._host.options,
            )
        except openai.APIStatusError as error:
            if error.status_code == 400 and error.code in REJECTIONS:
                return Reply("", error.code)
            if any(sign in str(error.body) for sign in TOO_LONG_SIGNS):
                return Reply("", TOO_LONG)
            # Not the server's message, which can quote the key or the post.
            words = [
                word for word in (error.code, error.param) if re.fullmatch(r"[a-z_.]{1,40}", str(word or ""))
            ]
            details = f" ({', '.join(map(str, words))})" if words else ""
            raise Refusal(f"{where} answered with status {error.status_code}{details}. {GO_ON}") from None
        except openai.APIConnectionError as error:
            cause = "timed out" if isinstance(error, openai.APITimeoutError) else "cannot be reached"
            raise Refusal(f"{where} {cause}, after {self._host.retries} retries. {GO_ON}") from None
        try:
            choice = json.loads(response.content)["choices"][0]
            message = choice.get("message") or {}
            if (ending := choice.get("finish_reason")) in ("error", "abort"):
                raise Refusal(f"{where} broke off a reply. {GO_ON}")
            refused = BAD_ENDINGS.get(ending, "refusal" if message.get("refusal") else None)
            return Reply(str(message.get("content") or ""), refused)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Refusal(f"{where} sent something that is no chat completion. {GO_ON}") from None
