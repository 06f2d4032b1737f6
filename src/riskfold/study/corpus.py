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
    """Large files for the final system to [score](new-posts.md#score-a-corpus). A plain path or list is short
    for `files`.
    """

    files: Annotated[OneOrMore, AfterValidator(lambda paths: list(map(check_home, paths)))]
    """Paths or patterns, such as `dumps/*.zst`."""
    columns: dict[Literal["row_id", "user", "post"], str] = {}
    """Columns for `row_id`, `user` and `post`, if they differ from the study's."""
    reading: Reading = Reading()
    drop_bad_rows: bool = False
    """Drop invalid rows, such as empty posts, instead of stopping."""
    date_column: str | Literal[False] | None = None
    """By default `created_utc`, `created_at`, `date` or `timestamp`. Use `false` for no dates."""
    labelled: LabelledFiles = []
    """An annotated sample of the corpus, for estimating prevalence."""
    by: list[str] | None = None
    """Columns that define subgroups for prevalence; by default `tables.by`."""
    wanted_width: float = Field(0.05, gt=0, lt=1)
    """Target width of prevalence intervals, for estimating how many more labels you need."""
    shard_mb: float = Field(4, gt=0, allow_inf_nan=False)
    """Megabytes of a file that one job scores."""
    # The study's consent was given for the study's posts.
    allow_sending_posts: bool = False
    """Allow sending these posts to a remote host."""
    cpu_partition: str | None = None
    """SLURM partition for jobs without a GPU."""
    cpu_memory_gb: float = Field(16, gt=0)
    """Memory for jobs without a GPU."""
    cpu_minutes: int = Field(240, ge=1)
    """Time limit for jobs without a GPU."""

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
