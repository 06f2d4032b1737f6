"""`riskfold clean`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from riskfold.cli.options import ConfigfileOption, ConfigOption, JsonOption, MoreConfig, read_study
from riskfold.cli.terminal import text_table
from riskfold.core.errors import Refusal
from riskfold.store.access import inherit_access


def clean(
    configfile: ConfigfileOption = Path("config.yaml"),
    config: ConfigOption = None,
    more_config: MoreConfig = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove what is listed.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the stored results that the study no longer uses, and on request remove them."""
    from riskfold.run.cleaning import remove, unused

    prepared = read_study(configfile, config, more_config)
    if prepared.awaits_download:
        raise Refusal(
            "riskfold needs the study's data to tell which results are unused. "
            "Run `snakemake fetch`, or give --config labelled=FILE."
        )
    items = unused(prepared.plan)
    if delete:
        if items and prepared.first_labels:
            # The earlier copies of the posts may be all that still shows them.
            inherit_access(prepared.plan.folder.plans)
            prepared.first_labels.store()
        remove(prepared.plan, items)
    total = sum(item.bytes for item in items)
    if as_json:
        listed = [{"path": str(item.path), "what": item.what, "bytes": item.bytes} for item in items]
        print(json.dumps({"unused": listed, "bytes": total, "deleted": delete}))
    elif not items:
        print("There is nothing to remove: the study uses every stored result.")
    else:
        rows = [[decimal(item.bytes), str(item.path), item.what] for item in items]
        print(text_table(rows, [0], heading="The study, as its config is now, does not use:"))
        size = decimal(total)
        print(
            f"\nRemoved {size}." if delete else f"\nNothing was removed. Add --delete to free these {size}."
        )
