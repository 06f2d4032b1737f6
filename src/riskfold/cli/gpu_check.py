"""The command `riskfold gpu-check`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from riskfold.core.errors import Refusal, refuse_if_any, unknown
from riskfold.gpu_check.parts import PARTS


def gpu_check(
    parts: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME ...", help=f"Of {', '.join(PARTS)}. Only tiny runs without a GPU."),
    ] = None,
    more_parts: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    minutes: Annotated[float, typer.Option(help="The time limit, for all parts together.")] = 8,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")] = Path("results/gpu-check.json"),
) -> None:
    """Try riskfold on this machine's GPU. It needs no data and downloads nothing."""
    names = [name for given in [*(parts or []), *(more_parts or [])] for name in given.split(",")]
    refuse_if_any("The check cannot start", list(unknown("--parts", names, PARTS, "part")))
    if not 0 < minutes < math.inf:
        raise Refusal("--minutes must be a positive number.")
    if out.suffix != ".json" or out.is_dir():
        raise Refusal("--out must name a file that ends in .json.")

    from riskfold.gpu_check.check import check, chosen_parts

    passed = True
    for name, outcome in check(chosen_parts(names), minutes, out):
        problems, skipped = outcome["problems"], outcome.get("skipped")
        verdict = "FAILED" if problems else f"skipped, as {skipped}" if skipped else "passed"
        print(f"{name} ({outcome['seconds']} s): {verdict}", *problems, sep="\n  ", flush=True)
        passed &= not problems
    print(f"The figures are in {out}.")
    raise typer.Exit(0 if passed else 1)
