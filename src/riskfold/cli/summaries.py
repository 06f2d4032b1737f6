"""The commands' reports, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from riskfold.core.errors import bullet_list
from riskfold.plan.status import FoldStatus


def _block(heading: str, values: Mapping[str, Any]) -> str:
    width = max(map(len, values))
    return "\n".join([heading, *(f"  {name:<{width}}  {value:>6}" for name, value in values.items())])


def _lists(report: Mapping[str, Any], *keys: str) -> list[str]:
    return [f"{key.capitalize()}\n{bullet_list(report[key])}" for key in keys if report[key]]


def audit_summary(report: Mapping[str, Any]) -> str:
    blocks = [f"{report['posts']} posts from {report['users']} users"]
    for task, counts in report["tasks"].items():
        others = {key: count for key, count in counts.items() if key != "labels"}
        blocks.append(_block(task, counts.get("labels", {}) | others))
    return "\n\n".join([*blocks, *_lists(report, "dropped", "warnings")])


def status_summary(folds: Sequence[FoldStatus]) -> str:
    width = max(len(fold.system) for fold in folds)
    lines = []
    for fold in folds:
        detail = ": ".join(filter(None, [fold.job, fold.cause]))
        which = "" if fold.fold is None else f"fold {fold.fold}"
        lines.append(f"{fold.system:<{width}}  {which:<6}  {fold.state:<7}  {detail}".rstrip())
        if fold.log and fold.state in ("running", "failed"):
            lines.append(f"{'':<{width}}  log: {fold.log}")
    counts = Counter(fold.state for fold in folds)
    return "\n".join([*lines, "", ", ".join(f"{count} {state}" for state, count in counts.items())])
