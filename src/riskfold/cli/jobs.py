"""What the workflow's rules call. These commands are not part of the public interface."""

import os

import typer

from riskfold.core.predictions import NO_FOLD, Split
from riskfold.llm.progress import start_logging
from riskfold.plan.plan import Plan
from riskfold.run import faithfulness_jobs, final_jobs, pooling, system_jobs, table_jobs

app = typer.Typer()


@app.callback()
def _set_up() -> None:
    start_logging()
    # Models were fetched before any job started, and bars make a log unreadable.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")


@app.command()
def fold(fold: int) -> None:
    table_jobs.run_fold(Plan.from_environment(), fold)


@app.command()
def train(system: str, fold: int) -> None:
    system_jobs.run_train(Plan.from_environment(), system, fold)


@app.command()
def score(system: str, fold: int, split: Split) -> None:
    system_jobs.run_score(Plan.from_environment(), system, fold, split)


@app.command()
def answer(system: str, split: Split) -> None:
    system_jobs.run_score(Plan.from_environment(), system, NO_FOLD, split)


@app.command()
def smoke(backbone: str) -> None:
    system_jobs.run_backbone_smoke(Plan.from_environment(), backbone)


@app.command()
def smoke_system(system: str) -> None:
    system_jobs.run_system_smoke(Plan.from_environment(), system)


@app.command()
def partial() -> None:
    table_jobs.run_partial(Plan.from_environment())


@app.command()
def pool(name: str, split: Split, task: str) -> None:
    pooling.run_pool(Plan.from_environment(), name, split, task)


@app.command()
def metrics() -> None:
    table_jobs.run_metrics(Plan.from_environment())


@app.command()
def tables() -> None:
    table_jobs.run_tables(Plan.from_environment())


@app.command()
def submission() -> None:
    final_jobs.run_submission(Plan.from_environment())


@app.command()
def predictor() -> None:
    final_jobs.run_predictor(Plan.from_environment())


@app.command()
def report() -> None:
    from riskfold.run.report_jobs import run_report

    run_report(Plan.from_environment())


@app.command()
def errors() -> None:
    from riskfold.run.report_jobs import run_errors

    run_errors(Plan.from_environment())


@app.command()
def rescore(task: str, system: str, fold: int) -> None:
    faithfulness_jobs.run_rescore(Plan.from_environment(), task, system, fold)


@app.command()
def faithfulness() -> None:
    faithfulness_jobs.run_faithfulness(Plan.from_environment())
