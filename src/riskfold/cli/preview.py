"""The command `riskfold preview`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from riskfold.cli.options import ConfigfileOption, ConfigOption, JsonOption, MoreConfig, read_study
from riskfold.core.errors import Refusal, suggest

# A post could otherwise send commands to the terminal.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def preview(
    system: Annotated[str, typer.Argument(help="One of the study's systems that has a backbone.")],
    task: Annotated[str, typer.Argument(help="One of its tasks.")],
    row: Annotated[
        str | None, typer.Option(metavar="ROW_ID", help="The post. By default, the first with a label.")
    ] = None,
    configfile: ConfigfileOption = Path("config.yaml"),
    config: ConfigOption = None,
    more_config: MoreConfig = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a model reads, and learns to predict, for one labelled post. No weights are loaded."""

    prepared = read_study(configfile, config, more_config)
    lineup = prepared.plan.lineup
    if not (chosen := lineup.pretrained.get(system)):
        raise Refusal(
            f"The study runs no system {system!r} on a backbone; {suggest(system, lineup.pretrained)}"
        )
    if task not in chosen.tasks:
        raise Refusal(f"{system} has no task {task!r}; {suggest(task, chosen.tasks)}")
    if not prepared.plan.study.has_labels:
        raise Refusal("The study has no labelled posts, and so no training example to show.")
    if prepared.labelled is None:
        raise Refusal("The study's posts are not here yet. Run `snakemake fetch`, or give labelled=FILE.")
    posts = prepared.labelled.frame.dropna(subset=task)
    if row is not None and row not in posts.index:
        raise Refusal(f"--row: no labelled post with the id {row!r} is annotated for {task}.")
    # A post with phrases or labels shows more than one without.
    rows = [row] if row is not None else sorted(posts.index, key=lambda row_id: not posts[task][row_id])

    folder = prepared.plan.backbone_files.small_files(chosen)
    shown = chosen.preview(folder, task, ((posts["post"][row_id], posts[task][row_id]) for row_id in rows))
    if shown is None:
        raise Refusal(
            f"Training leaves such a post out: none of its {task} phrases is in the text that is read."
        )
    if as_json:
        print(json.dumps(asdict(shown)))
        return
    taught = shown.taught if chosen.traits.stores else "(nothing: this system is not trained)"
    report = f"--- {system} reads ---\n{shown.text}\n\n--- and is taught ---\n{taught}"
    print(CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], report))
