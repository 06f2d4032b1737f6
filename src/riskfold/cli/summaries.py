"""The terminal output of `riskfold check` and `riskfold status`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from riskfold.cli.terminal import headed_list, text_table
from riskfold.plan.status import FoldStatus


def audit_summary(report: Mapping[str, Any]) -> str:
    """Return the text of `riskfold check`."""
    blocks = [f"{report['posts']} posts from {report['users']} users"]
    for task, counts in report["tasks"].items():
        others = [(key, count) for key, count in counts.items() if key != "labels"]
        rows = [*counts.get("labels", {}).items(), *others]
        blocks.append(text_table(rows, right_aligned=[1], heading=task))
    blocks += [headed_list(key.capitalize(), report[key]) for key in ("dropped", "warnings") if report[key]]
    return "\n\n".join(blocks)


def status_summary(folds: Sequence[FoldStatus], damaged: Sequence[str] = ()) -> str:
    """Return the text of `riskfold status`."""
    rows = []
    for fold in folds:
        detail = ": ".join(filter(None, [fold.job, fold.cause]))
        rows.append([fold.system, "" if fold.fold is None else f"fold {fold.fold}", fold.state, detail])
        if fold.log and fold.state in ("running", "failed"):
            rows.append(["", "", "", f"log: {fold.log}"])
    counts = Counter(fold.state for fold in folds)
    blocks = [text_table(rows), ", ".join(f"{count} {state}" for state, count in counts.items())]
    if damaged:
        blocks.append(
            headed_list("These files are damaged, and the next run mends them without a GPU", damaged)
        )
    return "\n\n".join(blocks)
