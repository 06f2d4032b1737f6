"""The command `riskfold init` and its options."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from riskfold.cli.init.questions import Statements, refuse_open_questions
from riskfold.cli.options import read_pairs
from riskfold.cli.reading import ReadingOption, parse_reading
from riskfold.core.errors import Refusal


def init(
    folder: Annotated[Path, typer.Argument(help="A new or existing folder; nothing is overwritten.")],
    labelled: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Draft a codebook and a study for these labelled posts."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=NAME", help="The column of post, user or row_id, or none. Repeatable."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column of labels or evidence. Repeatable.")
    ] = None,
    kind: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=KIND", help="choice or checklist. Repeatable.")
    ] = None,
    order: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=A,B,C", help="A scale, lowest first. Repeatable.")
    ] = None,
    reading: ReadingOption = None,
) -> None:
    """Make a working study folder: the workflow, the demo or a draft, the shipped studies and profiles."""
    from riskfold.cli.init.scaffold import init_study

    command = f"cd {shlex.quote(str(folder))} && snakemake --cores 2"
    options = {"--column": column, "--task": task, "--kind": kind, "--order": order, "--reading": reading}
    given = [word for option, values in options.items() for value in values or [] for word in (option, value)]
    if labelled is None:
        if given:
            raise Refusal(f"{given[0]} describes a file of labelled posts. Name it with --from FILE.")
        init_study(folder)
        print(f"Run the demo with: {command}")
        return
    from riskfold.cli.init.drafting import draft_study
    from riskfold.cli.init.roles import SettledRoles
    from riskfold.cli.init.tasks import SettledTasks

    kinds, orders = read_pairs(kind, "COLUMN=KIND"), read_pairs(order, "COLUMN=A,B,C")
    said = Statements(read_pairs(column), task or [], kinds, orders, parse_reading(reading))
    roles = SettledRoles(labelled, said)
    settled = SettledTasks(roles, said)
    refuse_open_questions(
        settled.questions, ["riskfold", "init", str(folder), "--from", str(labelled), *given]
    )
    draft = draft_study(roles, settled, folder)
    init_study(folder, draft.files)
    print(draft.summary, end="\n\n")
    if draft.problem:
        raise Refusal(f"The draft is in {folder}, but needs an edit before it runs. {draft.problem}")
    print(f"Check the labels in codebook.yaml. Then run: {command}")
