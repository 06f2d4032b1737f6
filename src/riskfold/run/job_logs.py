"""A job's log file: how a job marks what the user must see, and how the run finds it there."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from riskfold.core.errors import WARNING

log = logging.getLogger(__name__)

NOTE = "Note: "
# How `start_logging` begins a line.
TIME = r"\d\d:\d\d:\d\d "
NOTICE = re.compile(rf"^{TIME}((?:{WARNING}|{NOTE}).*(?:\n  - .*)*)", re.MULTILINE)
# As `Progress` writes it.
PROGRESS = re.compile(rf"^{TIME}(.* \d+/\d+.* left), finish about ", re.MULTILINE)
REFUSAL = re.compile(r"^riskfold: (.*)", re.MULTILINE | re.DOTALL)
# The exception's own message follows these lines.
FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)*")


def _mark_warning(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.WARNING and record.name.startswith("riskfold."):
        record.msg, record.args = WARNING + record.getMessage().removeprefix(WARNING), ()
    return True


def mark_warnings() -> None:
    """Set riskfold's own warnings apart from progress lines and from those of libraries."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_mark_warning)


@contextmanager
def printing_as_notes() -> Iterator[None]:
    """Log what the block prints for the user, so that the run shows it."""
    printed = io.StringIO()
    try:
        with redirect_stderr(printed):
            yield
    finally:
        for note in re.findall(r"^.+(?:\n .*)*", printed.getvalue(), re.MULTILINE):
            log.info("%s%s", NOTE, note)


def notices(text: str) -> list[str]:
    """Return a log's warnings and notes."""
    return NOTICE.findall(text)


def progress(text: str) -> str | None:
    """Return how far a running job has come, if its log says so."""
    found = PROGRESS.findall(text)
    return found[-1] if found else None


def error_message(text: str) -> str | None:
    """Return the refusal or the exception that ended a job. One that it logged and survived is left out."""
    ending = re.split(rf"^{TIME}.*\n", text, flags=re.MULTILINE)[-1]
    if refusal := REFUSAL.search(ending):
        return FRAMES.sub("", refusal[1]).strip()
    *before, exception = FRAMES.split(ending)
    return exception.strip() if before else None
