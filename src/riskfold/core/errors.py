"""The exceptions that users see as a message rather than a traceback."""

import difflib
import errno
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

SHOWN_PROBLEMS = 25
# How a note or a line of a log begins if the user must not overlook it.
WARNING = "Warning: "
FULL_DISK_CODES = (errno.ENOSPC, errno.EDQUOT)


class Refusal(Exception):
    """Something that the user can put right: a file, a setting, a stale result."""


class NodeFault(Refusal):
    """A refusal that may not recur on another machine."""


class NotFinite(Refusal):
    """A model gave a number that is not finite, which a fault in a fast path can cause too."""


@contextmanager
def refusing_full_disk() -> Iterator[None]:
    """Turn a full disk into a refusal, also where a library wraps the error or keeps only its text."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            if any(os.strerror(code) in str(cause) for code in FULL_DISK_CODES):
                path = getattr(cause, "filename", None) or "a file"
                raise NodeFault(
                    f"The disk is full, or your quota is used up: {path} could not be written. Nothing "
                    "finished is lost. Free some space (`riskfold clean` lists what can go), and run again."
                ) from None
            cause = cause.__cause__ or cause.__context__
        raise


def bullet_list(lines: Sequence[str]) -> str:
    shown = [f"  - {line}" for line in lines[:SHOWN_PROBLEMS]]
    if len(lines) > SHOWN_PROBLEMS:
        shown.append(f"  ... and {len(lines) - SHOWN_PROBLEMS} more")
    return "\n".join(shown)


def refuse_if_any(heading: str, problems: Sequence[str]) -> None:
    if problems:
        raise Refusal(f"{heading}:\n{bullet_list(problems)}")


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the likely fix for an unknown name."""
    options = list(known)
    if close := difflib.get_close_matches(name, options, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(options)}" if options else "none is defined"


def unknown(key: str, names: Collection[str], known: Collection[str], what: str) -> Iterator[str]:
    """Yield a problem for each of the names that is not known."""
    for name in names:
        if name not in known:
            yield f"{key}: there is no {what} {name!r}; {suggest(name, known)}"
