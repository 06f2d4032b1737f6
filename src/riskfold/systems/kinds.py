"""The config keys of each kind of system."""

from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from riskfold.core.errors import suggest
from riskfold.core.recipes import EncoderTraining, Resources, Training
from riskfold.core.schema import Settings
from riskfold.core.sources import AnswerFiles


class Host(Settings):
    """A model behind an OpenAI-style API."""

    model: str = Field(min_length=1)
    url: str | None = None
    # The name of an environment variable. The pattern refuses a key that was pasted in its place.
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    allow_sending_posts: bool = False
    options: dict[str, JsonValue] = {}
    concurrency: int = Field(4, ge=1, le=64)
    timeout_seconds: float = Field(300, gt=0)
    retries: int = Field(8, ge=0)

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

    @property
    def is_local(self) -> bool:
        name = urlsplit(self.url or "").hostname or ""
        try:
            return ip_address(name).is_loopback
        except ValueError:
            return name == "localhost"


class BaseEntry(Settings):
    # False for a system that learns nothing from the labels, and so answers all posts in one job.
    per_fold: ClassVar[bool] = True
    # True for a system whose checklist answers are final: above 0.5 means present.
    decided: ClassVar[bool] = False

    mix: str


class BackboneEntry(BaseEntry):
    backbone: str


class QloraEntry(BackboneEntry):
    kind: Literal["qlora"] = "qlora"
    training: Training = Training()


class FullEntry(BackboneEntry):
    kind: Literal["full"] = "full"
    training: Training = Training()
    # The keys below change speed and memory; results move by rounding at most.
    processes: int = Field(8, ge=1, le=64)
    checkpoint_seconds: float = Field(1800, ge=0)
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        for key in self.training.model_fields_set:
            if key.startswith("lora_"):
                raise ValueError(f"training.{key}: full fine-tuning has no adapter")
        for key in self.resources.model_fields_set & {"gpus", "score_minutes"}:
            raise ValueError(f"resources.{key}: training has a GPU per process; scoring uses the backbone's")
        return self


class EncoderEntry(BackboneEntry):
    decided = True

    kind: Literal["encoder"] = "encoder"
    training: EncoderTraining = EncoderTraining()


class ZeroShotEntry(BackboneEntry):
    per_fold = False

    kind: Literal["zero_shot"] = "zero_shot"


class TfidfEntry(BaseEntry):
    kind: Literal["tfidf"] = "tfidf"
    inverse_penalty: float = Field(10.0, gt=0)


class MajorityEntry(BaseEntry):
    decided = True

    kind: Literal["majority"] = "majority"


class HostedEntry(BaseEntry):
    per_fold, decided = False, True

    kind: Literal["hosted"] = "hosted"
    host: str
    prompt: str | None = None


class ImportedEntry(BaseEntry, AnswerFiles):
    per_fold, decided = False, True

    kind: Literal["imported"] = "imported"


Entry = (
    QloraEntry
    | FullEntry
    | EncoderEntry
    | ZeroShotEntry
    | TfidfEntry
    | MajorityEntry
    | HostedEntry
    | ImportedEntry
)
KINDS = {entry.model_fields["kind"].default: entry for entry in get_args(Entry)}


def _of_its_kind(raw: Any) -> Any:
    """Pydantic's own choice in a union would put the kind into every message's key."""
    if isinstance(raw, BaseEntry):
        return raw
    kind = str(raw.get("kind", "qlora")) if isinstance(raw, dict) else "qlora"
    if kind not in KINDS:
        raise ValueError(f"there is no kind {kind!r}; {suggest(kind, KINDS)}")
    return KINDS[kind].model_validate(raw)


SystemEntry = Annotated[Entry, BeforeValidator(_of_its_kind)]
