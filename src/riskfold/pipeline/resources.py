"""What a GPU job asks of SLURM: its backbone's needs, more on a retry, within the site's limits."""

from typing import Any

from pydantic import ConfigDict, Field

from riskfold.core.schema import Settings
from riskfold.core.study import Backbone

SMOKE_MINUTES = 30


class Site(Settings):
    """The profile's `default-resources`, of which Snakemake and its plugin know further keys."""

    model_config = ConfigDict(extra="ignore")

    slurm_partition: str | None = None
    gpu_model: str | None = None
    max_minutes: int | None = Field(None, ge=1)
    max_memory_gb: int | None = Field(None, ge=1)


def request(backbone: Backbone, rule: str, attempt: int, site: Site) -> dict[str, Any]:
    """Snakemake resources. None leaves one out."""
    needs = backbone.resources
    gpus = int(backbone.device != "cpu") if needs.gpus is None else needs.gpus
    usual = {"train": needs.train_minutes, "score": needs.score_minutes, "smoke": SMOKE_MINUTES}[rule]
    minutes = usual * attempt
    memory_gb = needs.memory_gb * min(2, (attempt + 1) / 2)
    return {
        "gpu": gpus or None,
        "gpu_model": (needs.gpu_model or site.gpu_model) if gpus else None,
        "slurm_partition": needs.partition or site.slurm_partition,
        "runtime": min(minutes, site.max_minutes or minutes),
        "mem_mb": round(1000 * min(memory_gb, site.max_memory_gb or memory_gb)),
    }
