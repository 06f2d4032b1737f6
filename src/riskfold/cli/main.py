"""The `riskfold` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from riskfold import __version__
from riskfold.cli import jobs
from riskfold.core.errors import Refusal

app = typer.Typer(
    help="Check labelled posts and score predictions. Studies run through `snakemake`.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback that shows local variables would show posts.
    pretty_exceptions_enable=False,
)
app.add_typer(jobs.app, name="job", hidden=True)

CodebookOption = Annotated[str, typer.Option("--codebook", help="cup2026, cssrs, or the path of your own.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", help="The column that holds row_id, user, post or a task. Repeatable."),
]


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


def _column_mapping(pairs: list[str] | None) -> dict[str, str]:
    mapping = {}
    for pair in pairs or []:
        role, _, name = pair.partition("=")
        if not name or role in mapping:
            raise Refusal(f"Give each column once, as ROLE=NAME (such as post=selftext); got {pair!r}.")
        mapping[role] = name
    return mapping


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="Labelled posts: CSV, xlsx, JSON Lines or Parquet.")],
    codebook: CodebookOption,
    column: ColumnOption = None,
    drop_bad_rows: Annotated[bool, typer.Option("--drop-bad-rows", help="List bad rows and go on.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Read and audit a file of labelled posts."""
    from riskfold.cli.summaries import audit_summary
    from riskfold.core.codebook import load_codebook
    from riskfold.data.audit import audit
    from riskfold.data.read import read_posts

    book = load_codebook(codebook)
    report = audit(
        read_posts(file, book, book.tasks, _column_mapping(column), drop_bad_rows=drop_bad_rows), book
    )
    print(json.dumps(report) if as_json else audit_summary(report))


@app.command()
def evaluate(
    gold: Annotated[Path, typer.Argument(help="Labelled posts, or another file of answers.")],
    predicted: Annotated[Path, typer.Argument(help="row_id and one column per task.")],
    codebook: CodebookOption,
    gold_column: ColumnOption = None,
    predicted_column: ColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a file of answers against gold labels."""
    from riskfold.cli.summaries import evaluation_summary
    from riskfold.core.codebook import load_codebook
    from riskfold.pipeline.evaluate import evaluate_files

    columns = _column_mapping(gold_column), _column_mapping(predicted_column)
    report = evaluate_files(gold, predicted, load_codebook(codebook), *columns)
    print(json.dumps(report, allow_nan=False) if as_json else evaluation_summary(report))


def main() -> None:
    try:
        app(prog_name="riskfold")
    except Refusal as refusal:
        print(f"riskfold: {refusal}", file=sys.stderr)
        sys.exit(2)
