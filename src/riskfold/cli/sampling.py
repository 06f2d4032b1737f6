"""`riskfold sample`."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from riskfold.cli.options import (
    ColumnOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    SendingOption,
    moved_models,
    read_pairs,
)
from riskfold.cli.reading import ReadingOption, parse_reading
from riskfold.core.errors import Refusal
from riskfold.llm.progress import start_logging
from riskfold.store.access import inherit_access

MAX_SAMPLE, MAX_CANDIDATES = 10_000, 100_000


def sample(
    results: Annotated[Path, typer.Argument(help="The results folder of a finished study.")],
    file: Annotated[
        Path,
        typer.Argument(help="Unlabelled posts. For prevalence, the corpus. For a review, a list of ids."),
    ],
    count: Annotated[int, typer.Option(min=1, max=MAX_SAMPLE, help="How many posts to annotate.")],
    out: Annotated[
        Path, typer.Option(help="The file to write: .csv, .json for Label Studio, or .jsonl for doccano.")
    ],
    use: Annotated[
        Literal["training", "prevalence", "review"], typer.Option("--for", help="What the labels are for.")
    ] = "training",
    suggestions: Annotated[
        bool, typer.Option("--suggestions", help="Show the model's predictions. They bias annotators.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Another seed draws other posts.")] = 0,
    candidates: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_CANDIDATES, help="How many random posts the model reads and chooses among."
        ),
    ] = None,
    column: ColumnOption = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    allow_sending_posts: SendingOption = False,
    overwrite: OverwriteOption = False,
    reading: ReadingOption = None,
) -> None:
    """Choose the posts to annotate next, and write them for a spreadsheet, Label Studio or doccano."""
    from riskfold.api.samples import write_sample
    from riskfold.sampling.request import Request
    from riskfold.store.folder import ResultsFolder

    if use != "training" and (candidates or column or reading):
        raise Refusal("--candidates, --column and --reading are only for a sample --for training.")
    if candidates and candidates < count:
        raise Refusal("--candidates must be at least --count.")
    request = Request(
        results=results,
        file=file,
        count=count,
        use=use,
        seed=seed,
        suggestions=suggestions,
        candidates=candidates,
        columns=read_pairs(column),
        reading=parse_reading(reading),
        moved_models=moved_models(model),
        device=device,
        allow_sending_posts=allow_sending_posts,
    )
    start_logging()
    # The output quotes posts.
    inherit_access(ResultsFolder(results).plans)
    # The progress bar takes the place of progress lines.
    logging.getLogger("riskfold").setLevel(logging.WARNING)
    print(*write_sample(request, out, overwrite=overwrite), sep="\n", file=sys.stderr)
