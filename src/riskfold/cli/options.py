"""What several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml

if TYPE_CHECKING:
    from riskfold.plan.prepare import Prepared

CodebookOption = Annotated[
    str, typer.Option("--codebook", help="cup2026, cssrs, gaur, or the path of your own.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ConfigfileOption = Annotated[Path, typer.Option(help="The study, as given to snakemake.")]
ConfigOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE ...", help="As given to snakemake.")
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", help="The column that holds row_id, user, post or a task. Repeatable."),
]
ModelOption = Annotated[
    list[str] | None, typer.Option(metavar="BACKBONE=DIR", help="Where a local model is now. Repeatable.")
]
DeviceOption = Annotated[
    Literal["auto", "cuda", "cpu"] | None, typer.Option(help="Override the study's device.")
]
SendingOption = Annotated[
    bool, typer.Option("--allow-sending-posts", help="Let a hosted model elsewhere see these posts.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace another file; never a study's inputs or results.")
]
# Snakemake takes several pairs after one --config.
MoreConfig = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]


def read_pairs(texts: list[str] | None, form: str = "ROLE=NAME (such as post=selftext)") -> dict[str, str]:
    pairs = {}
    for text in texts or []:
        key, equals, value = text.partition("=")
        if not equals or key in pairs:
            raise Refusal(f"Give each once, as {form}; got {text!r}.")
        pairs[key] = value
    return pairs


def moved_models(pairs: list[str] | None) -> dict[str, Path]:
    return {name: Path(path).expanduser() for name, path in read_pairs(pairs, "BACKBONE=DIR").items()}


def read_study(configfile: Path, config: list[str] | None, more_config: list[str] | None) -> "Prepared":
    from riskfold.plan.prepare import prepare

    overrides = read_pairs([*(config or []), *(more_config or [])], "KEY=VALUE (such as results=DIR)")
    if not isinstance(study := read_yaml(configfile), dict):
        raise Refusal(f"{configfile} is not a study config.")
    return prepare(study | overrides, may_download=False)
