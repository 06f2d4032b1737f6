"""`riskfold plan`."""

import json
from collections import Counter
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from riskfold.cli.options import (
    ConfigfileOption,
    ConfigOption,
    JsonOption,
    MoreConfig,
    read_study,
)
from riskfold.cli.terminal import headed_list, text_table
from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml

if TYPE_CHECKING:
    from riskfold.plan.forecast import Forecast, JobForecast

SOURCE_NOTES = {
    "jobs": "finished jobs",
    "smoke": "the smoke target, whose long examples and small batches make hours err high",
    "assumed": "an A100 at half its rated speed, without loading; `snakemake smoke` measures your GPU",
}


def plan(
    configfile: ConfigfileOption = Path("config.yaml"),
    config: ConfigOption = None,
    more_config: MoreConfig = None,
    gpu_memory: Annotated[
        float | None, typer.Option(metavar="GB", help="One GPU's memory. By default as measured, or 80.")
    ] = None,
    profile: Annotated[Path, typer.Option(help="The profile whose gpu_model counts.")] = Path("slurm"),
    as_json: JsonOption = False,
) -> None:
    """Estimate the jobs, tokens, memory and GPU hours that a study still needs."""
    from riskfold.plan.forecast import forecast

    if gpu_memory is not None and not 1 <= gpu_memory <= 10_000:
        raise Refusal(f"--gpu-memory: give one card's memory in GB, such as 40; got {gpu_memory:g}.")
    result = forecast(read_study(configfile, config, more_config), gpu_memory, _site_gpu(profile))
    print(json.dumps(_report(result), allow_nan=False) if as_json else _summary(result))


def _site_gpu(profile: Path) -> str | None:
    path = profile / "config.yaml"
    match read_yaml(path) if path.exists() or profile != Path("slurm") else None:
        case {"default-resources": {"gpu_model": str(model)}}:
            return model
    return None


def _remaining(jobs: "list[JobForecast]") -> dict[str, Any]:
    due = [job for job in jobs if not job.done]
    return {
        "jobs": len(due),
        "tokens": sum(job.tokens or 0 for job in due),
        "gpu_hours": sum(job.gpus * (job.hours or 0) for job in due),
        "hours_on_cpu": sum(job.hours or 0 for job in due if not job.gpus),
        "jobs_without_hours": sum(job.hours is None for job in due),
    }


def _report(result: "Forecast") -> dict[str, Any]:
    jobs = [asdict(job) | {"fits": job.fits} for job in result.jobs]
    return {"estimate": True, "remaining": _remaining(result.jobs), "jobs": jobs, "warnings": result.warnings}


def _row(system: str, jobs: "list[JobForecast]") -> list[str]:
    total, due = _remaining(jobs), [job for job in jobs if not job.done]
    hours = f"{total['gpu_hours']:.1f}" if jobs[0].gpus else f"{total['hours_on_cpu']:.2f} on CPU"
    memory = [
        f"{job.memory_gb:.0f} of {job.card_gb:.0f}" for job in sorted(due, key=_memory) if job.memory_gb
    ]
    return [
        system,
        f"{len(due)} of {len(jobs)}",
        f"{total['tokens']:,}" if total["tokens"] else "-",
        memory[-1] if memory else "-",
        "unknown" if total["jobs_without_hours"] else hours,
        ", ".join(name for name in SOURCE_NOTES if any(job.source == name for job in due)) or "-",
    ]


def _memory(job: "JobForecast") -> float:
    return job.memory_gb or 0


def _reasons(jobs: "list[JobForecast]") -> list[str]:
    """One line for each system, step and reason."""
    counts = Counter((job.system, job.job.partition("/")[0], job.reason) for job in jobs if not job.done)
    return [f"{system}, {count} {step} job(s): {reason}" for (system, step, reason), count in counts.items()]


def _summary(result: "Forecast") -> str:
    rows = [["system", "jobs to run", "tokens", "memory, GB", "GPU hours", "source"]]
    rows += [_row(system, list(jobs)) for system, jobs in groupby(result.jobs, lambda job: job.system)]
    total, sources = _remaining(result.jobs), {job.source for job in result.jobs if not job.done}
    line = f"Estimate: {total['jobs']} job(s), {total['tokens']:,} tokens, {total['gpu_hours']:.1f} GPU hours"
    if total["hours_on_cpu"]:
        line += f", {total['hours_on_cpu']:.2f} hours on CPU"
    if total["jobs_without_hours"]:
        line += f", without the hours of {total['jobs_without_hours']} job(s) whose speed is not known yet"
    notes = [f"  {name}: {note}" for name, note in SOURCE_NOTES.items() if name in sources]
    blocks = [text_table(rows, right_aligned=range(1, 6)), "\n".join([f"{line}.", *notes])]
    if reasons := _reasons(result.jobs):
        blocks.append(headed_list("Why", reasons))
    if result.warnings:
        blocks.append(headed_list("Warnings", result.warnings))
    return "\n\n".join(blocks)
