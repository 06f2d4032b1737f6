"""What a job asks of SLURM: its system's needs, more on a retry, within the site's limits."""

import difflib
import shlex
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from riskfold.core.recipes import GpuModel, Resources
from riskfold.core.schema import Settings
from riskfold.systems.base import Step

SMOKE_MINUTES = 30
LONGEST_MINUTES = 14 * 24 * 60


class Site(Settings):
    """The profile's `default-resources`, of which Snakemake and its plugin know further keys."""

    model_config = ConfigDict(extra="ignore")

    slurm_partition: str | None = None
    slurm_account: str | None = None
    gpu_model: GpuModel | None = None
    constraint: str | None = None
    qos: str | None = None
    slurm_extra: str | None = None
    max_minutes: int | None = Field(None, ge=1)
    max_memory_gb: int | None = Field(None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, keys: dict[str, str]) -> dict[str, str]:
        for key in keys.keys() - cls.model_fields.keys():
            if close := difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0.7):
                raise ValueError(f"{key!r} would be ignored; did you mean {close[0]!r}?")
        return keys

    @field_validator("max_minutes")
    @classmethod
    def _refuse_clock_times(cls, minutes: int) -> int:
        if minutes > LONGEST_MINUTES:
            raise ValueError(f"give minutes, at most {LONGEST_MINUTES}; YAML reads 24:00:00 as 86400")
        return minutes


def request(needs: Resources, step: Step, attempt: int, site: Site) -> dict[str, Any]:
    """Return the Snakemake resources of one attempt at a job. None leaves one out."""
    gpus = needs.gpus or 0
    gpu_model = (needs.gpu_model or site.gpu_model) if gpus else None
    usual = {"train": needs.train_minutes, "score": needs.score_minutes, "smoke": SMOKE_MINUTES}[step]
    minutes = usual * attempt
    memory_gb = needs.memory_gb * min(2, (attempt + 1) / 2)
    asked = {
        "gpu": gpus or None,
        "local_gpu": min(gpus, 1) or None,
        "nodes": 1 if gpus > 1 else None,
        "gpu_model": gpu_model,
        "slurm_partition": needs.partition or site.slurm_partition,
        "runtime": min(minutes, site.max_minutes or minutes),
        "mem_mb": round(1000 * min(memory_gb, site.max_memory_gb or memory_gb)),
    }
    asked |= needs.model_dump(include={"constraint", "qos"}, exclude_none=True)
    if gpu_model and "-" in gpu_model:
        # Snakemake's SLURM plugin takes no hyphen in `gpu_model` or `gres`, but passes this option on.
        extra = f"{site.slurm_extra or ''} --gpus-per-node={shlex.quote(gpu_model)}:{gpus}".strip()
        asked |= {"gpu": None, "gpu_model": None, "nodes": 1, "slurm_extra": extra}
    return asked
