"""The results that a part of the check reports."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class CheckResult:
    """One piece of work, with its figures and whatever was wrong with it."""

    name: str
    figures: dict[str, Any]
    problems: list[str] = field(default_factory=list)


CheckResults = Iterator[CheckResult]


def agreement(name: str, fast_paths: dict[str, Any]) -> CheckResult:
    """Judge a model's record of its fast paths."""
    if problem := fast_paths["problem"]:
        return CheckResult(name, fast_paths, [f"the fast paths {problem}"])
    return CheckResult(name, fast_paths, [] if fast_paths["checks"] else ["the fast paths were not tried"])
