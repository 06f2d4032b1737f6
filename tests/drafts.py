"""`riskfold init --from` as a user runs it, who accepts the likeliest answers to its questions."""

import shlex
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pandas as pd
import yaml
from typer.testing import CliRunner

from riskfold.cli.main import app
from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.labelled import read_corpus
from riskfold.data.settings import Data, LabelledFile


class Draft(NamedTuple):
    # What the printed command added, or nothing if there was no question.
    answers: str
    codebook: dict
    config: dict
    posts: pd.DataFrame


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False).stdout


def draft_study(file, parent, *options):
    folder, answers = Path(mkdtemp(dir=parent)), []
    try:
        init(folder, "--from", file, *options)
    except Refusal as refusal:
        if not (command := str(refusal).splitlines()[-1]).startswith("riskfold init"):
            raise
        words = shlex.split(command)[2:]
        answers = words[3 + sum(2 if word.startswith("--") and "=" in word else 1 for word in options) :]
        init(*words)
    config = yaml.safe_load((folder / "config.yaml").read_text()) | {
        "codebook": str(folder / "codebook.yaml")
    }
    book, labelled = load_codebook(config["codebook"]), config["labelled"]
    source = LabelledFile(**labelled) if isinstance(labelled, dict) else LabelledFile(file=labelled)
    rows, _ = read_corpus([source], Data(**config.get("data", {})), book, list(book.tasks))
    codebook = yaml.safe_load((folder / "codebook.yaml").read_text())
    return Draft(shlex.join(answers), codebook, config, rows.frame)
