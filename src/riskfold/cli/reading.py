"""The option `--reading`, which sets the keys of a codebook's `reading` for one command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

from riskfold.cli.options import read_pairs
from riskfold.core.errors import Refusal
from riskfold.core.reading import Reading

if TYPE_CHECKING:
    from riskfold.core.codebook import Codebook

ReadingOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="How the files are read, such as annotator=majority. Repeatable."),
]


def parse_reading(texts: list[str] | None) -> Reading:
    """Parse options such as `header=[post,topics]` and `codes.topics=from 0`."""
    keys: dict[str, Any] = {}
    for path, text in read_pairs(texts, "KEY=VALUE (such as annotator=majority)").items():
        try:
            value = yaml.load(text, yaml.BaseLoader) if text.startswith(("[", "{")) else text
        except yaml.YAMLError:
            raise Refusal(f"--reading {path}: write a list as [a, b], and a mapping as {{1: a}}.") from None
        key, _, task = path.partition(".")
        earlier = keys.get(key)
        keys[key] = (earlier if isinstance(earlier, dict) else {}) | {task: value} if task else value
    return Reading.parse(keys, "--reading")


def codebook_reading(name_or_path: str, texts: list[str] | None) -> "Codebook":
    """Load a codebook, with the keys of `--reading` in place of its own."""
    from riskfold.core.codebook import load_codebook

    return load_codebook(name_or_path).read_as(parse_reading(texts), "reading")
