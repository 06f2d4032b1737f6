"""`riskfold plan`."""

import json
import math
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
    from riskfold.plan.forecast.corpus import CorpusForecast
    from riskfold.plan.forecast.jobs import Forecast, JobForecast
    from riskfold.plan.forecast.request_counts import RequestForecast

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
    """Estimate the jobs, tokens, memory, GPU hours and requests that a study still needs."""
    from riskfold.plan.forecast.corpus import corpus_forecast
    from riskfold.plan.forecast.jobs import forecast

    if gpu_memory is not None and not 1 <= gpu_memory <= 10_000:
        raise Refusal(f"--gpu-memory: give one card's memory in GB, such as 40; got {gpu_memory:g}.")
    prepared = read_study(configfile, config, more_config)
    result = forecast(prepared, gpu_memory, _site_gpu(profile))
    systems = prepared.plan.lineup.pretrained
    prepared.plan.backbone_files.check_those_on_disk(
        {name for job in result.jobs if not job.done for name in systems[job.system].backbones}
    )
    report, summary = _report(result), _summary(result)
    if prepared.plan.study.corpus:
        corpus = corpus_forecast(prepared)
        report["corpus"], summary = asdict(corpus), "\n\n".join([summary, *_corpus_blocks(corpus)])
    print(json.dumps(report, allow_nan=False) if as_json else summary)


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
    return {
        "estimate": True,
        "remaining": _remaining(result.jobs),
        "jobs": jobs,
        "hosted": list(map(asdict, result.hosted)),
        "warnings": result.warnings,
    }


def _hours(hours: float) -> str:
    return "under 0.1" if 0 < hours < 0.05 else f"{hours:.1f}"


def _row(system: str, jobs: "list[JobForecast]") -> list[str]:
    total, due = _remaining(jobs), [job for job in jobs if not job.done]
    hours = _hours(total["gpu_hours"]) if jobs[0].gpus else f"{total['hours_on_cpu']:.2f} on CPU"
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
    """Return one line for each system, step and reason."""
    counts = Counter((job.system, job.job.partition("/")[0], job.reason) for job in jobs if not job.done)
    return [f"{system}, {count} {step} job(s): {reason}" for (system, step, reason), count in counts.items()]


def _backbone_blocks(jobs: "list[JobForecast]") -> list[str]:
    unit = "GPU hours" if any(job.gpus for job in jobs) else "hours"
    rows = [["system", "jobs to run", "tokens", "memory, GB", unit, "source"]]
    rows += [_row(system, list(of_system)) for system, of_system in groupby(jobs, lambda job: job.system)]
    total, sources = _remaining(jobs), {job.source for job in jobs if not job.done}
    line = f"Estimate: {total['jobs']} job(s)"
    if total["tokens"]:
        line += f", {total['tokens']:,} tokens"
    if total["gpu_hours"]:
        line += f", {_hours(total['gpu_hours'])} GPU hours"
    if total["hours_on_cpu"]:
        line += f", {total['hours_on_cpu']:.2f} hours on CPU"
    if total["jobs_without_hours"]:
        line += f", without the hours of {total['jobs_without_hours']} job(s) whose speed is not known yet"
    if stored := sum(job.stored_gb or 0 for job in jobs if not job.done):
        line += f". Their states will take {math.ceil(1024 * stored):,} MB of disk"
    notes = [f"  {name}: {note}" for name, note in SOURCE_NOTES.items() if name in sources]
    return [text_table(rows, right_aligned=range(1, 6)), "\n".join([f"{line}.", *notes])]


def _hosted_blocks(systems: "list[RequestForecast]") -> list[str]:
    counts = [[system.jobs, system.requests, system.prompt_tokens, system.reply_tokens] for system in systems]
    rows = [["hosted system", "host", "jobs to run", "requests", "prompt tokens", "reply tokens"]]
    for system, numbers in zip(systems, counts, strict=True):
        rows.append([system.system, system.host, *(f"{number:,}" for number in numbers)])
    _, requests, prompt_tokens, reply_tokens = map(sum, zip(*counts, strict=True))
    line = (
        f"Estimate: {requests:,} request(s), {prompt_tokens:,} prompt tokens, {reply_tokens:,} reply tokens."
        "\n  Tokens are counted from words, without any reasoning. Stored replies are not asked for again."
    )
    return [text_table(rows, right_aligned=range(2, 6)), line]


def _corpus_blocks(corpus: "CorpusForecast") -> list[str]:
    rows = [["system", "shards to score", "posts", "tokens", "hours", "source"]]
    for due in corpus.systems:
        hours = "unknown" if due.jobs else "-"
        if due.hours is not None:
            hours = f"{_hours(due.gpus * due.hours)} on GPU" if due.gpus else f"{due.hours:.2f} on CPU"
        shards, tokens = f"{due.jobs:,} of {corpus.shards:,}", f"{due.tokens:,}" if due.tokens else "-"
        rows.append([due.system, shards, f"{due.posts:,}", tokens, hours, due.source or "-"])
    blocks = []
    if corpus.systems:
        blocks.append(
            f"Beyond that, the target `corpus`: about {corpus.posts:,} posts in {corpus.files} file(s)."
        )
        blocks.append(text_table(rows, right_aligned=range(1, 5)))
    if corpus.warnings:
        blocks.append(headed_list("Warnings for the target `corpus`", corpus.warnings))
    return blocks


def _summary(result: "Forecast") -> str:
    blocks = []
    if result.jobs:
        blocks += _backbone_blocks(result.jobs)
    if result.hosted:
        blocks += _hosted_blocks(result.hosted)
    if not blocks:
        blocks.append("No system of this study loads a backbone or asks a host, so it needs no GPU.")
    if reasons := _reasons(result.jobs):
        blocks.append(headed_list("Why", reasons))
    if result.warnings:
        blocks.append(headed_list("Warnings", result.warnings))
    return "\n\n".join(blocks)
