"""The first thing that the rules of version 0.1 import. It tells their user how to replace them."""

import sys

from riskfold import __version__

UPGRADE = (
    f"riskfold: the rules in this folder are those of riskfold 0.1, and {__version__} is installed. Run "
    "`riskfold init` into a new folder, and copy its Snakefile, workflow/rules/ and envs/ over those here. "
    "No model is trained again, and later upgrades need no copying."
)


def __getattr__(name: str) -> None:
    if name == "api_key":
        print(UPGRADE, file=sys.stderr)
        sys.exit(2)
    raise AttributeError(name)
