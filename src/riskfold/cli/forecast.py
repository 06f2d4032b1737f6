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
from riskfold.cli.terminal import headed_list, plain_cause, text_table
from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml
from riskfold.run.messages import listed

if TYPE_CHECKING:
    from riskfold.plan.forecast.corpus import CorpusForecast
    from riskfold.plan.forecast.jobs import Forecast, JobForecast
    from riskfold.plan.forecast.request_counts import RequestForecast
    from riskfold.plan.forecast.study_jobs import StudyJob

# What an estimate of hours rests on: its name in a table, and a note.
SOURCES = {
    "jobs": ("finished jobs", None),
    "smoke": (
        "smoke test",
        "The smoke test uses long posts and small batches, so it overestimates the hours.",
    ),
    "assumed": (
        "assumed GPU",
        "The assumed GPU is an A100 at half its rated speed, with no time for loading the model. "
        "`snakemake smoke` measures your own GPU.",
    ),
}
JOB_KINDS = {
    "fold": "prepare a fold",
    "quantise": "quantise a backbone",
    "read": "encode a batch of posts",
    "train": "train a model",
    "score": "predict posts",
    "pool": "collect the predictions",
    "metrics": "compute the scores",
    "tables": "write the tables",
    "report": "write the report",
    "predictor": "save the final system",
    "submission": "write the submission file",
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
    """List a study's jobs, and estimate the GPU hours, memory and requests that they still need."""
    from riskfold.plan.forecast.corpus import corpus_forecast
    from riskfold.plan.forecast.jobs import forecast
    from riskfold.plan.forecast.study_jobs import study_jobs

    if gpu_memory is not None and not 1 <= gpu_memory <= 10_000:
        raise Refusal(f"--gpu-memory: give one card's memory in GB, such as 40; got {gpu_memory:g}.")
    prepared = read_study(configfile, config, more_config)
    result = forecast(prepared, gpu_memory, _site_gpu(profile))
    systems = prepared.plan.lineup.pretrained
    prepared.plan.backbone_files.check_those_on_disk(
        {name for job in result.jobs if not job.done for name in systems[job.system].backbones}
    )
    all_jobs = study_jobs(prepared.plan)
    report, summary = _report(result) | {"all_jobs": list(map(asdict, all_jobs))}, _summary(result, all_jobs)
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
        ", ".join(SOURCES[key][0] for key in SOURCES if any(job.source == key for job in due)) or "-",
    ]


def _memory(job: "JobForecast") -> float:
    return job.memory_gb or 0


def _reasons(jobs: "list[StudyJob]") -> list[str]:
    """Return one line for each system, kind of job and reason."""
    counts = Counter((job.name, job.kind, job.reason) for job in jobs if job.reason)
    return [
        f"{name}, {count} job(s) to {JOB_KINDS[kind]}: {plain_cause(reason)}"
        for (name, kind, reason), count in counts.items()
    ]


def _job_blocks(jobs: "list[StudyJob]") -> list[str]:
    rows: list[list[object]] = [["job", "in all", "done", "to run", "for"]]
    for kind, group in groupby(jobs, lambda job: job.kind):
        of_kind = list(group)
        done, names = sum(job.done for job in of_kind), dict.fromkeys(job.name for job in of_kind if job.name)
        rows.append([JOB_KINDS[kind], len(of_kind), done, len(of_kind) - done, listed(list(names), 4, ", ")])
    due = sum(not job.done for job in jobs)
    total = f"The next run has {due:,} of these {len(jobs):,} jobs to do." if due else "All jobs are done."
    return [text_table(rows, right_aligned=range(1, 4)), total]


def _backbone_blocks(jobs: "list[JobForecast]") -> list[str]:
    unit = "GPU hours" if any(job.gpus for job in jobs) else "hours"
    rows = [["system with a backbone", "jobs to run", "tokens", "GPU memory, GB", unit, "hours based on"]]
    rows += [_row(system, list(of_system)) for system, of_system in groupby(jobs, lambda job: job.system)]
    total, sources = _remaining(jobs), {job.source for job in jobs if not job.done}
    amounts = [f"{total['tokens']:,} tokens"] if total["tokens"] else []
    if total["gpu_hours"]:
        amounts.append(f"{_hours(total['gpu_hours'])} GPU hours")
    if total["hours_on_cpu"]:
        amounts.append(f"{total['hours_on_cpu']:.2f} hours on CPU")
    line = f"{total['jobs']} remaining job(s) load a backbone"
    if amounts:
        line += f". Estimate: {', '.join(amounts)}"
    if total["jobs_without_hours"]:
        line += f". The hours of {total['jobs_without_hours']} job(s) are unknown until one of them has run"
    if stored := sum(job.stored_gb or 0 for job in jobs if not job.done):
        line += f". The encoded posts will take {math.ceil(1024 * stored):,} MB of disk"
    notes = [f"  {note}" for key, (_, note) in SOURCES.items() if note and key in sources]
    if total["gpu_hours"]:
        notes.append("  These hours assume a GPU. On a machine with none, the jobs take far longer.")
    return [text_table(rows, right_aligned=range(1, 6)), "\n".join([f"{line}.", *notes])]


def _hosted_blocks(systems: "list[RequestForecast]") -> list[str]:
    counts = [[system.jobs, system.requests, system.prompt_tokens, system.reply_tokens] for system in systems]
    rows = [["hosted system", "host", "jobs to run", "requests", "prompt tokens", "reply tokens"]]
    for system, numbers in zip(systems, counts, strict=True):
        rows.append([system.system, system.host, *(f"{number:,}" for number in numbers)])
    _, requests, prompt_tokens, reply_tokens = map(sum, zip(*counts, strict=True))
    line = (
        f"Estimate: {requests:,} request(s), {prompt_tokens:,} prompt tokens, {reply_tokens:,} reply tokens."
        "\n  Tokens are estimated from words, and leave out a model's reasoning. Cached replies cost nothing."
    )
    return [text_table(rows, right_aligned=range(2, 6)), line]


def _corpus_blocks(corpus: "CorpusForecast") -> list[str]:
    rows = [["system", "shards to score", "posts", "tokens", "hours", "hours based on"]]
    for due in corpus.systems:
        hours = "unknown" if due.jobs else "-"
        if due.hours is not None:
            hours = f"{_hours(due.gpus * due.hours)} on GPU" if due.gpus else f"{due.hours:.2f} on CPU"
        shards, tokens = f"{due.jobs:,} of {corpus.shards:,}", f"{due.tokens:,}" if due.tokens else "-"
        source = SOURCES[due.source][0] if due.source else "-"
        rows.append([due.system, shards, f"{due.posts:,}", tokens, hours, source])
    blocks = []
    if corpus.systems:
        blocks.append(
            f"`snakemake corpus` also scores about {corpus.posts:,} posts in {corpus.files} file(s)."
        )
        blocks.append(text_table(rows, right_aligned=range(1, 5)))
    if corpus.warnings:
        blocks.append(headed_list("Warnings for the target `corpus`", corpus.warnings))
    return blocks


def _summary(result: "Forecast", all_jobs: "list[StudyJob]") -> str:
    blocks = _job_blocks(all_jobs)
    if reasons := _reasons(all_jobs):
        blocks.append(headed_list("Why these jobs will run", reasons))
    if result.jobs:
        blocks += _backbone_blocks(result.jobs)
    if result.hosted:
        blocks += _hosted_blocks(result.hosted)
    if not (result.jobs or result.hosted):
        blocks.append("All systems of this study run on the CPU, so it needs no GPU.")
    if result.warnings:
        blocks.append(headed_list("Warnings", result.warnings))
    return "\n\n".join(blocks)
