"""The config keys of a server that hosts a model."""

from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator, model_validator

from riskfold.core.schema import Settings


class Host(Settings):
    """A [hosted model](systems.md#hosted-models) behind an OpenAI-compatible API."""

    neutral_keys = ("key_variable", "allow_sending_posts", "concurrency", "timeout_seconds", "retries")

    model: str = Field(min_length=1)
    """The model's name on the server."""
    url: str | None = None
    """The API's address. Required unless the host is under `not_run`."""
    # The name of an environment variable. The pattern refuses a key that was pasted in its place.
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the API key."""
    allow_sending_posts: bool = False
    """Allow sending posts off this machine. Check your data agreement first."""
    options: dict[str, JsonValue] = {}
    """Extra request fields, such as `temperature`."""
    json_schema: bool = False
    """Force valid replies with a JSON schema, if the server supports it."""
    logprobs: bool = False
    """Get label probabilities from token log-probabilities, if the server supports it."""
    concurrency: int = Field(4, ge=1, le=64)
    """Simultaneous requests per system."""
    timeout_seconds: float = Field(300, gt=0)
    """Time limit per request."""
    retries: int = Field(8, ge=0)
    """Retries after a rate limit, server error or timeout."""

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give an address such as http://127.0.0.1:8000/v1")
        if parts.query or parts.fragment or "@" in parts.netloc or "\\" in url:
            raise ValueError("results record the address, so it may hold no key or query; use key_variable")
        return url.rstrip("/")

    @field_validator("options")
    @classmethod
    def _leave_the_question(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(options.keys() & {"model", "messages", "stream", "n"}):
            raise ValueError(f"riskfold sets {', '.join(taken)} itself")
        if {key.lower() for key in options} & {"api_key", "authorization", "headers", "extra_headers"}:
            raise ValueError("results record the options, so they may hold no key; use key_variable")
        return options

    @model_validator(mode="after")
    def _refuse_options_that_undo_a_key(self) -> Self:
        for key, field in (("json_schema", "response_format"), ("logprobs", "logprobs")):
            if getattr(self, key) and field in self.options:
                raise ValueError(f"with {key}: true, riskfold sets options.{field} itself")
        return self

    @property
    def is_local(self) -> bool:
        name = urlsplit(self.url or "").hostname or ""
        try:
            return ip_address(name).is_loopback
        except ValueError:
            return name == "localhost"
