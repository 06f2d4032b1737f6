"""The config keys that say how a file is read, where the file itself does not."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from riskfold.core.schema import Settings

MAJORITY = "majority"
MULTI_HOT = "multi-hot"
# In place of a column's name.
NO_COLUMN = "none"


def _numbered(codes: Any) -> Any:
    """Validate codes, and turn a list of labels into a label for each code from 0."""
    if isinstance(codes, list):
        return {str(number): label for number, label in enumerate(codes)}
    if not isinstance(codes, dict) and codes not in ("from 0", "from 1", MULTI_HOT):
        raise ValueError(
            f"give 'from 0', 'from 1', {MULTI_HOT!r}, a list of labels, or a label for each code"
        )
    if isinstance(codes, dict) and any(
        isinstance(codes[code], list) != (code == MULTI_HOT) for code in codes
    ):
        raise ValueError(f"give one label for a code, or write {{{MULTI_HOT}: [LABEL, ...]}}")
    return codes


# Among codes, the key `MULTI_HOT` lists the labels that a cell's zeros and ones stand for in turn.
Codes = Annotated[
    Literal["from 0", "from 1", "multi-hot"] | dict[str, str | list[str]], BeforeValidator(_numbered)
]
OneOrMore = Annotated[
    list[str],
    BeforeValidator(lambda names: names if isinstance(names, list) else [names]),
    Field(min_length=1),
]
OffsetUnit = Literal["characters", "utf-16", "utf-8"]
Quotes = Literal["doubled", "backslash", "none"]


def _is_unset(value: Any) -> bool:
    """Return whether a later release's key is unset, and so stays out of dumps and digests."""
    return value is None


class Reading(Settings):
    """How to read an ambiguous [file](formats.md)."""

    header: list[str] = []
    """Column names for a file without a header."""
    codes: dict[str, Codes] = {}
    """For each task, what numbers mean: `from 0`, `from 1`, `multi-hot`, a list of labels, or `{CODE:
    LABEL}`.
    """
    span_labels: dict[str, OneOrMore] = {}
    """For each spans task, which labels of an annotation tool's spans to use."""
    annotator: str | None = None
    """Whose labels to use: an annotator's name, or `majority`."""
    annotator_column: str = "annotator"
    """The column of annotators' names."""
    status_column: str | None = Field(None, exclude_if=_is_unset)
    """The column that marks rejected annotations, or `none`; detected by default."""
    offsets: OffsetUnit | None = Field(None, exclude_if=_is_unset)
    """The unit of span offsets; detected by default."""
    quotes: Quotes | None = None
    """How cells escape quotation marks; detected by default."""
    encoding: str | None = None
    """The encoding, if not UTF-8, such as `cp1251`."""
    part: str | None = None
    """The workbook sheet, or the file within a zip archive."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}; give one such as gb18030 or cp1251") from None
        return name


def reading_field() -> Any:
    """Return a field that is left out of dumps while it is empty, so that older digests still hold."""
    return Field(Reading(), exclude_if=lambda reading: not reading.model_fields_set)
