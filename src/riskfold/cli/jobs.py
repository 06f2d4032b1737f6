"""What the workflow's rules call. These commands are not part of the public interface."""

import logging
import os

import typer

from riskfold.core.predictions import Split
from riskfold.pipeline import table_jobs
from riskfold.pipeline.plan import Plan

app = typer.Typer()


@app.callback()
def _set_up() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("riskfold").setLevel(logging.INFO)
    # On import, bitsandbytes looks for an optional CPU kernel that the backbone never uses.
    for name in ("bitsandbytes.backends.cpu", "kernels"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # Models were fetched before any job started, and bars make a log unreadable.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")


@app.command()
def fold(fold: int) -> None:
    table_jobs.run_fold(Plan.from_environment(), fold)


@app.command()
def train(system: str, fold: int) -> None:
    from riskfold.pipeline.gpu_jobs import run_train

    run_train(Plan.from_environment(), system, fold)


@app.command()
def score(system: str, fold: int, split: Split) -> None:
    from riskfold.pipeline.gpu_jobs import run_score

    run_score(Plan.from_environment(), system, fold, split)


@app.command()
def smoke(backbone: str) -> None:
    from riskfold.pipeline.gpu_jobs import run_smoke

    run_smoke(Plan.from_environment(), backbone)


@app.command()
def partial() -> None:
    table_jobs.run_partial(Plan.from_environment())


@app.command()
def pool(name: str, split: Split, task: str) -> None:
    table_jobs.run_pool(Plan.from_environment(), name, split, task)


@app.command()
def metrics() -> None:
    table_jobs.run_metrics(Plan.from_environment())


@app.command()
def tables() -> None:
    table_jobs.run_tables(Plan.from_environment())


@app.command()
def submission() -> None:
    table_jobs.run_submission(Plan.from_environment())
