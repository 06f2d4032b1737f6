"""What the workflow's rules call. These commands are not part of the public interface."""

import os

import typer

from riskfold.core.access import inherit_access
from riskfold.core.predictions import NO_FOLD, Split
from riskfold.llm.progress import start_logging
from riskfold.plan.plan import Plan
from riskfold.run.jobs import faithfulness as faithfulness_jobs
from riskfold.run.jobs import final as final_jobs
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs import tables as table_jobs

app = typer.Typer()


@app.callback()
def _set_up() -> None:
    start_logging()
    # Models were fetched before any job started, and bars make a log unreadable.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")


def _plan() -> Plan:
    plan = Plan.from_environment()
    # Not every cluster hands a job its submitter's umask.
    inherit_access(plan.folder.plans)
    return plan


@app.command()
def fold(fold: int) -> None:
    table_jobs.run_fold(_plan(), fold)


@app.command()
def train(system: str, fold: int) -> None:
    system_jobs.run_train(_plan(), system, fold)


@app.command()
def score(system: str, fold: int, split: Split) -> None:
    system_jobs.run_score(_plan(), system, fold, split)


@app.command()
def answer(system: str, split: Split) -> None:
    system_jobs.run_score(_plan(), system, NO_FOLD, split)


@app.command()
def quantise(backbone: str) -> None:
    system_jobs.run_quantise(_plan(), backbone)


@app.command()
def smoke(backbone: str) -> None:
    system_jobs.run_backbone_smoke(_plan(), backbone)


@app.command()
def smoke_system(system: str) -> None:
    system_jobs.run_system_smoke(_plan(), system)


@app.command()
def partial() -> None:
    table_jobs.run_partial(_plan())


@app.command()
def pool(name: str, split: Split) -> None:
    plan = _plan()
    for task in plan.lineup.tasks_of[name]:
        table_jobs.run_pool(plan, name, split, task)


@app.command()
def metrics() -> None:
    table_jobs.run_metrics(_plan())


@app.command()
def tables() -> None:
    table_jobs.run_tables(_plan())


@app.command()
def submission() -> None:
    final_jobs.run_submission(_plan())


@app.command()
def predictor() -> None:
    final_jobs.run_predictor(_plan())


@app.command()
def report() -> None:
    from riskfold.run.jobs.report import run_report

    run_report(_plan())


@app.command()
def errors() -> None:
    from riskfold.run.jobs.report import run_errors

    run_errors(_plan())


@app.command()
def rescore(task: str, system: str, fold: int) -> None:
    faithfulness_jobs.run_rescore(_plan(), task, system, fold)


@app.command()
def faithfulness() -> None:
    faithfulness_jobs.run_faithfulness(_plan())


@app.command()
def corpus_read(file: str) -> None:
    from riskfold.run.jobs.corpus.posts import run_read

    run_read(_plan(), file)


@app.command()
def corpus_score(system: str, shard: str) -> None:
    from riskfold.run.jobs.corpus.scores import run_score

    run_score(_plan(), system, shard)


@app.command()
def corpus_answer(shard: str) -> None:
    from riskfold.run.jobs.corpus.answers import run_answer

    run_answer(_plan(), shard)


@app.command()
def corpus_summary() -> None:
    from riskfold.run.jobs.corpus.summary import run_summary

    run_summary(_plan())
