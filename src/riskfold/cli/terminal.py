"""Tables and lists as plain text, the same on a terminal as in a pipe."""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from riskfold.core.errors import bullet_list

# Wider than any table, so that rich never cuts or wraps a number, a name or a path.
UNLIMITED = 1_000_000
# Parts of a job's stored settings that are no key of the config.
CHANGED_PARTS = {
    r"data\.(.+)": r"the posts or labels for \1",
    r"prompts\.(.+)": r"the prompt for \1",
    "adapter": "the trained model",
}


def text_table(
    rows: Sequence[Sequence[object]], right_aligned: Collection[int] = (), heading: str | None = None
) -> str:
    """Align the rows in columns, indented under any heading. Each cell stays as it is."""
    # Every job starts through the command, and need not wait for these.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for column in range(max(map(len, rows), default=0)):
        table.add_column(justify="right" if column in right_aligned else "left", no_wrap=True)
    for row in rows:
        # In a Text, rich looks for no markup or emoji code, and highlights nothing.
        table.add_row(*(Text(str(cell)) for cell in row))
    output = io.StringIO()
    Console(file=output, width=UNLIMITED, force_terminal=False, force_jupyter=False).print(table)
    lines = [line.rstrip() for line in output.getvalue().splitlines()]
    if heading is None:
        return "\n".join(lines)
    return "\n".join([heading, *(f"  {line}" for line in lines)])


def headed_list(heading: str, lines: Sequence[str]) -> str:
    return f"{heading}\n{bullet_list(lines)}"


def plain_cause(cause: str) -> str:
    """Reword why a job is due, where the store lists what has changed."""
    if (parts := cause.removeprefix("changed: ")) == cause:
        return cause
    for pattern, words in CHANGED_PARTS.items():
        parts = ", ".join(re.sub(f"^{pattern}$", words, part) for part in parts.split(", "))
    return f"{parts} changed"


def number_text(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.4f}"


def interval_text(bounds: Sequence[float] | None) -> str:
    return f"[{number_text(bounds[0])}, {number_text(bounds[1])}]" if bounds else ""


def closing_notes(report: Mapping[str, Any], column_option: str) -> Iterator[str]:
    """Say what a report's intervals resample, and warn. `column_option` can name the users' column."""
    if report["users"] < report["posts"] or "user_tasks" in report:
        yield f"Brackets: 95% intervals from resampling the {report['users']} users."
    else:
        yield (
            "Brackets: 95% intervals from resampling posts. They are too narrow if a user has several:\n"
            f"name the column of users with {column_option} user=NAME."
        )
    if report["warnings"]:
        yield headed_list("Warnings", report["warnings"])
