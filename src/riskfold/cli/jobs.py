"""What the workflow's rules call. These commands are not part of the public interface."""

import os

import typer

from riskfold.core.predictions import Split
from riskfold.llm.progress import start_logging
from riskfold.plan.plan import Plan
from riskfold.run import final_jobs, local_jobs, pooling, table_jobs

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
    from riskfold.run import encoder_jobs, gpu_jobs

    plan = Plan.from_environment()
    kinds = {
        "qlora": gpu_jobs.run_train,
        "full": gpu_jobs.run_full_train,
        "encoder": encoder_jobs.run_encoder_train,
    }
    kinds[plan.lineup.systems[system].entry.kind](plan, system, fold)


@app.command()
def score(system: str, fold: int, split: Split) -> None:
    from riskfold.run import encoder_jobs, gpu_jobs

    plan = Plan.from_environment()
    is_encoder = system in plan.lineup.of_kind("encoder")
    (encoder_jobs.run_encoder_score if is_encoder else gpu_jobs.run_score)(plan, system, fold, split)


@app.command()
def zero_shot(system: str, split: Split) -> None:
    from riskfold.run.gpu_jobs import run_zero_shot

    run_zero_shot(Plan.from_environment(), system, split)


@app.command()
def floor(system: str, fold: int, split: Split) -> None:
    local_jobs.run_floor(Plan.from_environment(), system, fold, split)


@app.command()
def hosted(system: str, split: Split) -> None:
    local_jobs.run_hosted(Plan.from_environment(), system, split)


@app.command()
def imported(system: str, split: Split) -> None:
    local_jobs.run_imported(Plan.from_environment(), system, split)


@app.command()
def smoke(backbone: str) -> None:
    from riskfold.run.smoke_jobs import run_smoke

    run_smoke(Plan.from_environment(), backbone)


@app.command()
def smoke_system(system: str) -> None:
    from riskfold.run.smoke_jobs import run_system_smoke

    run_system_smoke(Plan.from_environment(), system)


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
