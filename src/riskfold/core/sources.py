"""The config keys that say where a file comes from."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from riskfold.core.codebook import spelling_key
from riskfold.core.schema import Settings


def check_home(path: str | None) -> str | None:
    try:
        Path(path or "").expanduser()
    except RuntimeError:
        raise ValueError(f"the ~ in {path!r} names no user's home folder; give the full path") from None
    return path


# `--config unlabelled=` switches a file off.
OptionalPath = Annotated[str | None, BeforeValidator(lambda path: path or None), AfterValidator(check_home)]


class Download(Settings):
    """A public file to download into `data/`."""

    url: str = Field(pattern=r"^https?://")
    """Its web address."""
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Its checksum."""


class AnswerFiles(Settings):
    """Files of answers that were made elsewhere, and how to read them."""

    file: OptionalPath = None
    """The predictions for the labelled posts."""
    download: Download | None = None
    unlabelled_file: OptionalPath = None
    """The predictions for `unlabelled`."""
    test_file: OptionalPath = None
    """The predictions for `test`."""
    test_files: dict[str, OptionalPath] = {}
    """The predictions for each of `tests`, by name."""
    columns: dict[str, str] = {}
    """Maps `row_id`, `post` and tasks to columns."""
    blank: Literal["refuse", "none", "missing"] = "refuse"
    """Whether a blank checklist or spans cell is an error, "nothing found" or a missing prediction."""
    own_labels: dict[str, str] = {}
    """For each task, the file's own column of true labels, for an extra score."""

    def file_for_test(self, name: str) -> str | None:
        return self.test_files.get(name) or (self.test_file if name == "test" else None)

    @model_validator(mode="after")
    def _needs_answers(self) -> Self:
        if not self.file and not self.download:
            raise ValueError("file: give the file of answers (or download)")
        for task, column in self.own_labels.items():
            if spelling_key(column) == spelling_key(self.columns.get(task, "")):
                raise ValueError(f"own_labels.{task}: that is the column of the answers, not of gold labels")
        return self
