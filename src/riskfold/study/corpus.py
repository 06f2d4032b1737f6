"""The config keys of a corpus: files of posts that the final system scores in shards."""

import glob
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from riskfold.core.reading import OneOrMore, Reading
from riskfold.core.recipes import Resources
from riskfold.core.schema import Settings
from riskfold.core.sources import check_home
from riskfold.data.settings import LabelledFiles


class CorpusSettings(Settings):
    """Which files are scored, how they are read, and what the jobs without a GPU ask for."""

    files: Annotated[OneOrMore, AfterValidator(lambda paths: list(map(check_home, paths)))]
    columns: dict[Literal["row_id", "user", "post"], str] = {}
    reading: Reading = Reading()
    drop_bad_rows: bool = False
    # By default one of the usual names. False for none.
    date_column: str | Literal[False] | None = None
    # An annotated sample of its posts, from which prevalence is estimated.
    labelled: LabelledFiles = []
    # With `labelled`: columns whose values get rows of their own. By default those of `tables.by`.
    by: list[str] | None = None
    # With `labelled`: the table says how many more labels would make an interval this narrow.
    wanted_width: float = Field(0.05, gt=0, lt=1)
    # How much of a file, as it lies on disk, one job scores.
    shard_mb: float = Field(4, gt=0, allow_inf_nan=False)
    # The study's consent was given for the study's posts.
    allow_sending_posts: bool = False
    cpu_partition: str | None = None
    cpu_memory_gb: float = Field(16, gt=0)
    cpu_minutes: int = Field(240, ge=1)

    @property
    def cpu_resources(self) -> Resources:
        return Resources(
            threads=1,
            gpus=0,
            partition=self.cpu_partition,
            memory_gb=self.cpu_memory_gb,
            score_minutes=self.cpu_minutes,
        )


def matching_files(pattern: str) -> list[Path]:
    """Return the file of this name, or else the files that it matches as a shell pattern."""
    if (path := Path(pattern).expanduser()).is_file():
        return [path]
    return sorted(filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True))))  # noqa: PTH207


def _mapping_from_files(raw: Any) -> Any:
    """Accept files in place of the mapping. `--config corpus=` switches the corpus off."""
    return {"files": raw} if raw and isinstance(raw, str | list) else raw or None


CorpusOrFiles = Annotated[CorpusSettings | None, BeforeValidator(_mapping_from_files)]
