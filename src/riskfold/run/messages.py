"""What a run prints. A long line is wrapped, and never cut."""

import sys
import textwrap

LONGEST_LINE = 300


def wrapped(text: str) -> list[str]:
    lines = []
    for line in text.splitlines():
        if len(line) <= LONGEST_LINE:
            lines.append(line)
        else:
            lines += textwrap.wrap(line, LONGEST_LINE, subsequent_indent="    ", break_on_hyphens=False)
    return lines


def say(*texts: str) -> None:
    # One write, since several threads report on jobs.
    sys.stderr.write("".join(f"{line}\n" for text in texts for line in wrapped(text) or [""]))
    sys.stderr.flush()


def listed(names: list[str], most: int, separator: str = "; ") -> str:
    """Join the first few names, and count the rest."""
    rest = f"{separator}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest
