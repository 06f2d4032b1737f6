"""The command `riskfold compare`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from riskfold.cli.options import JsonOption
from riskfold.cli.terminal import headed_list, text_table

SystemOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A system or ensemble, in place of each task's leading one."),
]


def compare(
    first: Annotated[Path, typer.Argument(help="The results folder of a finished study.")],
    second: Annotated[Path, typer.Argument(help="That of another study on the same posts.")],
    first_system: SystemOption = None,
    second_system: SystemOption = None,
    test: Annotated[
        str | None, typer.Option(metavar="NAME", help="A test set of both, in place of the held-out posts.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two studies' predictions for the same posts, with paired 95% intervals."""
    from riskfold.analysis.commands.compare import compare_studies
    from riskfold.run.compared import read_side

    report = compare_studies(read_side(first, first_system, test), read_side(second, second_system, test))
    print(json.dumps(report, allow_nan=False) if as_json else comparison_summary(report))


def comparison_summary(report: Mapping[str, Any]) -> str:
    """Format the report for the terminal."""
    from riskfold.analysis.commands.compare import SIDES
    from riskfold.cli.evaluation import comparison_table

    sides = []
    for side in SIDES:
        systems = ", ".join(f"{name} on {task}" for task, name in report[side]["systems"].items())
        sides.append([f"{side}:", report[side]["study"], systems])
    blocks = [
        text_table(sides),
        comparison_table(
            report["comparison"], "The first minus the second, on the posts that both answer", SIDES
        ),
        f"Intervals: 95%, from resampling the {report['users']} users. They hold for these trained models,\n"
        "and leave out how training again would vary.",
    ]
    if report["warnings"]:
        blocks.append(headed_list("Warnings", report["warnings"]))
    return "\n\n".join(blocks)
