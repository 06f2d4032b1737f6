"""Time riskfold's commands on real posts, at two sizes, beside scripts that do the same work."""

import argparse
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.commands.folder import Timing
from benchmarks.commands.work import WORK, Row, Setting

SIZES = ["small", "large"]


def _figures(timing: Timing | None) -> dict[str, Any] | None:
    return timing and {name: round(value, 2) for name, value in vars(timing).items() if name != "output"}


def _line(row: Row) -> str:
    ours, peer = row.riskfold, row.peer
    line = (
        f"{row.work:27}{row.posts:7,} posts: CPU {ours.cpu_seconds:6.2f} s, wall {ours.wall_seconds:6.2f} s"
    )
    if peer:
        line += f", peer's CPU {peer.cpu_seconds:6.2f} s, ratio {peer.cpu_seconds / ours.cpu_seconds:.2f}"
    return f"{line}  {row.note}".rstrip()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    data = os.environ.get("RISKFOLD_TEST_DATA")
    parser.add_argument(
        "--data", type=Path, default=data, required=not data, help="the folder of public data"
    )
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--out", type=Path, default="results/commands.json")
    options = parser.parse_args(arguments)
    # The new posts are meant to be unlike the labelled ones.
    warnings.filterwarnings("ignore", ".*may not hold for these posts")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for work in options.work:
        for size in options.sizes:
            with TemporaryDirectory() as scratch:
                for row in WORK[work](Setting(options.data.absolute(), Path(scratch, work), size == "large")):
                    print(_line(row), flush=True)
                    rows.append(vars(row) | {"riskfold": _figures(row.riskfold), "peer": _figures(row.peer)})
                    options.out.write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
