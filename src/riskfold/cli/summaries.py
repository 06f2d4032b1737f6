"""The terminal output of `riskfold check` and `riskfold status`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from riskfold.cli.terminal import headed_list, plain_cause, text_table
from riskfold.plan.status import FoldStatus
from riskfold.run.cleaning import DIGEST
from riskfold.run.job_words import posts_of
from riskfold.study.lineup import NOT_RUN

STATE_MEANINGS = {
    "pending": "not computed yet; the next run does that",
    "stale": "out of date; the next run computes it again",
    "failed": "the last attempt failed; the next run tries again",
    "damaged": "a stored file was changed or corrupted; the next run restores or recomputes it",
    NOT_RUN: "switched off under not_run in the config",
}


def audit_summary(report: Mapping[str, Any]) -> str:
    """Return the text of `riskfold check`."""
    blocks = [f"{report['posts']} posts from {report['users']} users"]
    for task, counts in report["tasks"].items():
        others = [(key, count) for key, count in counts.items() if key != "labels"]
        rows = [*counts.get("labels", {}).items(), *others]
        blocks.append(text_table(rows, right_aligned=[1], heading=task))
    blocks += [headed_list(key.capitalize(), report[key]) for key in ("dropped", "warnings") if report[key]]
    return "\n\n".join(blocks)


def _step_words(step: str) -> str:
    match step.split(" "):
        case ["train"]:
            return "training"
        case ["quantise"]:
            return "quantising the backbone"
        case ["read", batch] if DIGEST.fullmatch(batch):
            return "encoding the posts"
        case ["score", split]:
            return f"predicting {posts_of(split)}"
    return step


def status_summary(folds: Sequence[FoldStatus], damaged: Sequence[str] = ()) -> str:
    """Return the text of `riskfold status`."""
    rows = []
    for fold in folds:
        detail = ": ".join(filter(None, [_step_words(fold.job or ""), plain_cause(fold.cause or "")]))
        rows.append([fold.system, "" if fold.fold is None else f"fold {fold.fold}", fold.state, detail])
        if fold.log and fold.state in ("running", "failed"):
            rows.append(["", "", "", f"log: {fold.log}"])
    counts = Counter(fold.state for fold in folds)
    total = ", ".join(f"{count} {state}" for state, count in counts.items())
    meanings = [f"  {state}: {STATE_MEANINGS[state]}" for state in counts if state in STATE_MEANINGS]
    blocks = [text_table(rows), "\n".join([total, *meanings])]
    if damaged:
        blocks.append(
            headed_list("These files are damaged. The next run repairs them without a GPU", damaged)
        )
    return "\n\n".join(blocks)
