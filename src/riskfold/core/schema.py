"""YAML settings, validated so that every message names its key."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic_core import ErrorDetails

from riskfold.core.errors import Refusal, bullet_list, suggest
from riskfold.core.limits import MAX_YAML_BYTES
from riskfold.core.released_values import RELEASED_VALUES

# Names become folders and Snakemake wildcards.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]*$", max_length=80)]
Names = Annotated[list[str], Field(min_length=1)]
# Octal, hexadecimal, binary, and the base 60 of 1:30.
OTHER_BASE = re.compile(r"[-+]?(0[0-9_]+$|0[xb]|[0-9_]+:)")
# Keys whose text can look like a number, such as 1.10 or 2024_01.
TEXT_KEY = re.compile(r"revision|model|results|file|annotator|part|gpu_model|slurm_(account|partition|qos)")


class Settings(BaseModel):
    """A group of config keys: immutable, and refusing any key that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    # The keys that decide no result, such as those for speed alone.
    neutral_keys: ClassVar[tuple[str, ...]] = ()

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide a job's result."""
        return self.digested(without=self.neutral_keys)

    def digested(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the settings as a job's digest holds them: without those that have their released value."""
        values = {}
        for key, dumped in self.model_dump().items():
            value = getattr(self, key)
            if key not in without and (key, value) not in RELEASED_VALUES.items():
                values[key] = value.digested() if isinstance(value, Settings) else dumped
        return values

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Return these settings, with other defaults for the keys that were not given."""
        return self.model_copy(update={k: v for k, v in defaults.items() if k not in self.model_fields_set})

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, raw: Any, handler: ValidatorFunctionWrapHandler) -> Self:
        try:
            return handler(raw)
        except ValidationError as error:
            details: list[Any] = error.errors()
            for detail in details:
                if detail["type"] == "extra_forbidden":
                    hint = suggest(str(detail["loc"][-1]), cls.model_fields)
                    detail.update(type="value_error", ctx={"error": f"unknown key; {hint}"})
            raise ValidationError.from_exception_data(error.title, details) from None

    @classmethod
    def parse(cls, raw: Any, source: str) -> Self:
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            problems = [_describe(detail) for detail in error.errors()]
            raise Refusal(f"{source} is not valid:\n{bullet_list(problems)}") from None


def short_for(key: str, kind: type) -> BeforeValidator:
    """Return a validator that reads a bare value of this type as a mapping with that one key."""
    return BeforeValidator(lambda raw: {key: raw} if isinstance(raw, kind) else raw)


def _describe(detail: ErrorDetails) -> str:
    key = ".".join(str(part) for part in detail["loc"]) or "top level"
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "string_type" and isinstance(detail["input"], bool):
        message += " (YAML reads yes, no, on and off as true or false: put the word in quotes)"
    if detail["type"] == "string_pattern_mismatch" and "A-Za-z" in message:
        message = "a name holds letters, digits and . _ + - only, and starts with a letter or digit"
    if detail["type"] == "union_tag_not_found":
        message = f"the key {detail['ctx']['discriminator']} is missing"
    return f"{key}: {message}"


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys without a word, be they `a` and `a`, or `1.1` and `1.10`."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[Any] = set()
        for key, _ in node.value:
            spellings = {str(key.value)}
            if isinstance(key, yaml.ScalarNode) and key.tag in self.yaml_constructors:
                spellings.add(self.construct_object(key))
            if spellings & seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen |= spellings
        return node


class _StrictLoader(_UniqueKeyLoader):
    """This loader refuses what YAML would silently turn into another value, as Snakemake would read it."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if isinstance(node, yaml.ScalarNode) and type(value) in (int, float) and OTHER_BASE.match(node.value):
            raise _misread(node, value, "Put it in quotes if it is text, or write the number in plain digits")
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, written in node.value:
            if TEXT_KEY.fullmatch(str(key.value)) and isinstance(written, yaml.ScalarNode):
                value = self.construct_object(written)
                if value is not None and str(value) != written.value:
                    raise _misread(written, value, "Put it in quotes")
        return mapping


def _misread(node: yaml.ScalarNode, value: Any, advice: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(
        problem=f"YAML reads {node.value} as {value}. {advice}", problem_mark=node.start_mark
    )


class _TextLoader(_UniqueKeyLoader):
    """This loader keeps numbers, dates and booleans as typed: the label 010 is not 8, nor 1.10 1.1."""


for _kind in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise Refusal(f"{path} holds more than the limit of {MAX_YAML_BYTES // 1024**2} MiB.")
        with path.open("rb") as stream:
            return yaml.load(stream, _TextLoader if as_text else _StrictLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Refusal(f"Cannot read {path}: {error}") from None
