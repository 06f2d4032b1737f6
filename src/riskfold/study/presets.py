"""Named defaults for a study. Any key that the study sets wins over them."""

from dataclasses import dataclass, field
from typing import Any

from riskfold.systems.registry import DEFAULT_KIND, STRONG_KIND


@dataclass(frozen=True)
class Preset:
    """A preset's defaults, where they differ from those of the keys themselves."""

    # Of the grid, and of a system that names none.
    kind: str = DEFAULT_KIND
    # For each of the ensembles.
    ensemble: dict[str, Any] = field(default_factory=dict)
    decisions: dict[str, Any] = field(default_factory=dict)


PRESETS = {
    "paper": Preset(),
    "strong": Preset(
        kind=STRONG_KIND,
        ensemble={"consensus": "overlap"},
        decisions={"rule": "shrunk", "choice_rule": "rebalanced", "spans_rule": "scored"},
    ),
}
