"""Drafting a codebook and a study for a file of labelled posts, and trying them out."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from string import digits
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import yaml

from riskfold.cli.init.advice import Advice, advise
from riskfold.cli.init.roles import SettledRoles
from riskfold.cli.init.tasks import SettledTasks
from riskfold.cli.terminal import headed_list, text_table
from riskfold.core.codebook import PLAIN_PROMPTS, load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.labelled import read_corpus
from riskfold.data.settings import Data, Folds, LabelledFile
from riskfold.plan.prepare import prepare
from riskfold.systems.words.models import FEWEST_USERS_TO_EXPORT

CODEBOOK, CONFIG = "codebook.yaml", "config.yaml"
# Where more rows cannot be read, the guess is more likely wrong than the rows.
MOST_DROPPED = 0.05
# A LaTeX command's name holds no digit, and two studies often differ in nothing else.
DIGIT_NAMES = "zero one two three four five six seven eight nine"


def _as_yaml(value: Any) -> str:
    """Return the value on one line, with any text quoted where YAML would take it for something else."""

    def dump(style: str | None) -> str:
        line = yaml.safe_dump(
            [value],
            default_style=style,
            default_flow_style=True,
            allow_unicode=True,
            sort_keys=False,
            width=math.inf,
        )
        return line.strip()[1:-1]

    # Only double quotes spell out a line break.
    return plain if (plain := dump(None)).isprintable() else dump('"')


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("riskfold.cli.init"), undefined=jinja2.StrictUndefined, trim_blocks=True
)
TEMPLATES.filters["yaml"] = _as_yaml


@dataclass(frozen=True)
class Draft:
    """The files of a new study, and what its user is told of them."""

    # By name.
    files: dict[str, str]
    summary: str
    # Why the study cannot run as it stands, if so.
    problem: str | None


def draft_study(roles: SettledRoles, settled: SettledTasks, folder: Path) -> Draft:
    file, tasks = roles.sheet.path, settled.tasks
    name = "-".join(re.findall("[a-z0-9]+", folder.resolve().name.lower()))[:40] or "study"
    spelt_out = str.maketrans(dict(zip(digits, DIGIT_NAMES.split(), strict=True)) | {"-": ""})
    facts: dict[str, Any] = {
        "roles": roles,
        "settled": settled,
        "file": file.absolute(),
        "name": name,
        "prefix": name.translate(spelt_out),
        "labelled_tasks": [task for task, found in tasks.items() if found.kind != "spans"],
        "prompts": PLAIN_PROMPTS,
        "bad_rows": 0,
        "folds": Folds().count,
        "advice": Advice(reads=False, trains=True, sentences=[]),
    }
    codebook, problem, dropped, read = _render(CODEBOOK, facts), None, [], []
    with TemporaryDirectory() as scratch:
        path = Path(scratch, CODEBOOK)
        path.write_text(codebook, encoding="utf-8")
        try:
            book = load_codebook(str(path))
            source = LabelledFile(file=str(file), columns=settled.mapped)
            rows, remarks = read_corpus([source], Data(bad_rows="drop"), book, list(book.tasks))
            if len(rows.dropped) <= max(1, MOST_DROPPED * len(rows.frame)):
                dropped = list(map(str, rows.dropped))
            read = [f"{len(rows.frame)} posts.", *remarks]
            # A fold needs users, and a post of the commonest label.
            choices = [task for task, found in tasks.items() if found.kind == "choice"]
            room = [
                rows.frame["user"].nunique(),
                *(rows.frame[task].value_counts().max() for task in choices[:1]),
            ]
            facts |= {"bad_rows": len(dropped), "folds": max(2, min(Folds().count, *room))}
            trainings = 1 if "validation" in roles.parts else facts["folds"]
            facts["advice"] = advise(rows.frame["post"], book, trainings)
            # With few users, hardly a word would be left.
            if room[0] >= 10 * FEWEST_USERS_TO_EXPORT:
                facts["min_users"] = FEWEST_USERS_TO_EXPORT
            elsewhere = {"codebook": str(path), "results": str(Path(scratch, "results"))}
            prepare(yaml.safe_load(_render(CONFIG, facts)) | elsewhere, may_download=False)
        except Refusal as refusal:
            problem = str(refusal).replace(str(path), CODEBOOK)
    summary = _summary(roles, settled, read, dropped, facts["advice"])
    return Draft({CODEBOOK: codebook, CONFIG: _render(CONFIG, facts)}, summary, problem)


def _render(name: str, facts: dict[str, Any]) -> str:
    return TEMPLATES.get_template(name).render(facts).rstrip() + "\n"


def _summary(
    roles: SettledRoles, settled: SettledTasks, read: list[str], dropped: list[str], advice: Advice
) -> str:
    rows = [[column, role, reason] for role, (column, reason) in roles.columns.items()]
    for name, task in settled.tasks.items():
        rows.append(
            [
                task.column or ", ".join(task.labels),
                f"{'ordered ' if task.ordered else ''}{task.kind} {name}",
                task.reason,
            ]
        )
    if roles.split_column:
        rows.append([roles.split_column, "split", ", ".join(roles.parts.values())])
    blocks = [text_table(rows, heading="The draft")]
    if settled.unused:
        blocks.append(f"Left out: {', '.join(settled.unused)}")
    lists = {"What was read": read, "Rows that the study drops": dropped, "The next step": advice.sentences}
    return "\n\n".join([*blocks, *(headed_list(heading, lines) for heading, lines in lists.items() if lines)])
