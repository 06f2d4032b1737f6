"""The `riskfold` command."""

import json
import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from riskfold import __version__
from riskfold.cli import agreement, cleaning, comparison, forecast, gpu_check, preview, sampling
from riskfold.cli.init.command import init
from riskfold.cli.options import (
    CodebookOption,
    ColumnOption,
    ConfigfileOption,
    ConfigOption,
    DeviceOption,
    JsonOption,
    ModelOption,
    MoreConfig,
    OverwriteOption,
    SendingOption,
    moved_models,
    read_pairs,
    read_study,
)
from riskfold.cli.reading import ReadingOption, codebook_reading, parse_reading
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.llm.progress import start_logging
from riskfold.run.garbage import skip_full_collections
from riskfold.store.access import inherit_access

app = typer.Typer(
    help="Set up studies, check data, score and make predictions. Studies run through `snakemake`.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback that shows local variables would show posts.
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"riskfold {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="Labelled posts: CSV, xlsx, JSON, or another export.")],
    codebook: CodebookOption,
    column: ColumnOption = None,
    unlabelled: Annotated[
        Path | None, typer.Option(help="Warn of users and posts that this file shares.")
    ] = None,
    drop_bad_rows: Annotated[bool, typer.Option("--drop-bad-rows", help="List bad rows and go on.")] = False,
    as_json: JsonOption = False,
    reading: ReadingOption = None,
) -> None:
    """Read and audit a file of labelled posts."""
    from riskfold.cli.summaries import audit_summary
    from riskfold.data.audit import audit
    from riskfold.data.corpus.read import read_posts

    book = codebook_reading(codebook, reading)
    rows = read_posts(file, book, book.tasks, read_pairs(column), drop_bad_rows=drop_bad_rows)
    others = {"unlabelled": read_posts(unlabelled, book, [], read_pairs(column))} if unlabelled else {}
    report = audit(rows, book, others)
    # Only the terminal gets the reasons, which quote cells.
    print(json.dumps(report) if as_json else audit_summary(report | {"dropped": rows.dropped}))


@app.command()
def evaluate(
    gold: Annotated[Path, typer.Argument(help="Labelled posts, or another file of true labels.")],
    predicted: Annotated[Path, typer.Argument(help="row_id and one column per task.")],
    codebook: CodebookOption,
    gold_column: ColumnOption = None,
    predicted_column: ColumnOption = None,
    against: Annotated[
        Path | None, typer.Option(help="A second file of predictions, for a paired comparison.")
    ] = None,
    against_column: ColumnOption = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Also score each value of this column of GOLD.")
    ] = None,
    as_json: JsonOption = False,
    reading: ReadingOption = None,
) -> None:
    """Score a file of predictions against the true labels, with 95% confidence intervals."""
    from riskfold.analysis.commands.evaluate import evaluate_files
    from riskfold.cli.evaluation import evaluation_summary

    columns = read_pairs(gold_column), read_pairs(predicted_column)
    if against_column and not against:
        raise Refusal("--against-column needs --against.")
    rival = (against, read_pairs(against_column)) if against else None
    report = evaluate_files(gold, predicted, codebook_reading(codebook, reading), *columns, rival, by or [])
    print(json.dumps(report, allow_nan=False) if as_json else evaluation_summary(report))


@app.command()
def predict(
    results: Annotated[Path, typer.Argument(help="A bundle, or the results folder of a finished study.")],
    posts: Annotated[Path, typer.Argument(help="New posts: CSV, xlsx, JSON, or another export.")],
    out: Annotated[Path, typer.Option(help="The file to write: .csv, .jsonl or .parquet.")],
    rate_match: Annotated[
        bool, typer.Option("--rate-match", help="Match each label's rate over this whole file.")
    ] = False,
    quotes: Annotated[
        bool, typer.Option("--quotes", help="Add the sentence that most supports each label. Needs a probe.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the words that weighed most for each label. Needs TF-IDF.")
    ] = False,
    column: ColumnOption = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    allow_sending_posts: SendingOption = False,
    overwrite: OverwriteOption = False,
    reading: ReadingOption = None,
) -> None:
    """Apply a study's final system to new posts."""
    from riskfold.api.files import Options, predict_file
    from riskfold.predict.bundle import is_bundle
    from riskfold.store.folder import ResultsFolder

    options = Options(
        rate_match,
        read_pairs(column),
        moved_models(model),
        device,
        allow_sending_posts,
        overwrite,
        parse_reading(reading),
        quotes,
        explain,
    )
    start_logging()
    # The output quotes posts.
    inherit_access(results if is_bundle(results) else ResultsFolder(results).plans)
    # The progress bar takes the place of progress lines.
    logging.getLogger("riskfold").setLevel(logging.WARNING)
    print(*predict_file(results, posts, out, options), sep="\n", file=sys.stderr)


@app.command()
def export(
    results: Annotated[Path, typer.Argument(help="The results folder of a finished study.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    model: ModelOption = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Score faster on a CPU, if the held-out scores stay within 0.005.")
    ] = False,
) -> None:
    """Write a study's final system as a bundle, which holds no post and works without the study."""
    from riskfold.run.export import export_bundle
    from riskfold.store.folder import ResultsFolder

    start_logging()
    # Weights can memorise posts.
    inherit_access(ResultsFolder(results).plans)
    print(*export_bundle(results, out, moved_models(model), int8=int8), sep="\n", file=sys.stderr)


@app.command()
def status(
    configfile: ConfigfileOption = Path("config.yaml"),
    config: ConfigOption = None,
    more_config: MoreConfig = None,
    as_json: JsonOption = False,
) -> None:
    """Show each system and fold as done, running, damaged, failed, stale or pending."""
    from riskfold.cli.summaries import status_summary
    from riskfold.plan.corpus_status import failed_corpus_jobs
    from riskfold.plan.status import damaged_files, study_status

    prepared = read_study(configfile, config, more_config)
    folds = [*study_status(prepared.plan), *failed_corpus_jobs(prepared.plan)]
    damaged = list(map(str, damaged_files(prepared)))
    report = {"folds": [asdict(fold) for fold in folds], "damaged": damaged}
    print(json.dumps(report) if as_json else status_summary(folds, damaged))


@app.command(hidden=True)
def job(arguments: list[str]) -> None:
    """Run one job of the workflow. The rules call this, and it is no part of the public interface."""
    set_up_job()
    from riskfold.run.jobs.dispatch import run_job

    start_logging()
    run_job(arguments)


app.command()(init)
app.command()(sampling.sample)
app.command()(agreement.agree)
app.command()(comparison.compare)
app.command()(forecast.plan)
app.command()(cleaning.clean)
app.command()(preview.preview)
app.command()(gpu_check.gpu_check)


def set_up_process() -> None:
    # Before torch loads. Threads that spin while they wait starve each other as soon as a core is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    skip_full_collections()


def set_up_job() -> None:
    # Before any library reads them. Models were fetched before the job, and bars make a log unreadable.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")


def main() -> None:
    set_up_process()
    try:
        with refusing_full_disk():
            app(prog_name="riskfold")
    except Refusal as refusal:
        print(f"riskfold: {refusal}", file=sys.stderr)
        sys.exit(2)
