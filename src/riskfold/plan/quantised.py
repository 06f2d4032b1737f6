"""The job that stores a backbone in quantised form. The copy only saves time: no result depends on it."""

from pathlib import Path

from riskfold.core import storage
from riskfold.plan.system_plan import SystemPlan
from riskfold.store.job import Job
from riskfold.systems.base import System


def copies_folder(plan: SystemPlan) -> Path:
    """Return the folder of the quantised weights. Their records are always among the results."""
    if plan.scratch:
        return plan.scratch / "quantised" / plan.checkpoint_folder.name
    return plan.folder.quantised / "weights"


def quantise_job(plan: SystemPlan, backbone: str) -> Job:
    settings, local = (
        plan.frozen_backbone_systems(backbone)[0].backbone_settings,
        plan.data.models.get(backbone),
    )
    return Job(
        # A CPU and a GPU may round differently as they quantise.
        {"backbone": settings.identity(), "device": settings.device, "content": local and local.content},
        plan.folder.quantised_record(backbone),
        name=f"quantise/{backbone}",
        files=[copies_folder(plan) / backbone / "config.json"],
    )


def quantise_job_of(plan: SystemPlan, system: System) -> Job | None:
    """Return the job whose copy this system loads, if it loads one."""
    if system.backbone is None:
        return None
    settings = plan.study.backbones[system.backbone]
    frozen = [other.name for other in plan.frozen_backbone_systems(system.backbone)]
    if settings.store_quantised and settings.quantisation == "nf4" and system.name in frozen:
        return quantise_job(plan, system.backbone)
    return None


def sound_copy(plan: SystemPlan, system: System, commit: str | None) -> Path | None:
    """Return the folder of the system's quantised backbone, if it is intact and was made from this commit."""
    job = quantise_job_of(plan, system)
    if job and job.is_done() and storage.read_record(job.output)["model_commit"] == commit:
        return job.files[0].parent
    return None
