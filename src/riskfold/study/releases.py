"""A stored study holds only the keys that were given, so it is read with the defaults of its own release."""

from copy import deepcopy
from typing import Any

EARLIER_RELEASES = ("0.1.0", "0.2.0")
WRONG_NF4 = "an earlier riskfold ran it on a CPU, where its NF4 weights could be unpacked wrongly"


def with_released_defaults(study: dict[str, Any], release: str) -> dict[str, Any]:
    """Return a stored study's keys, with each default spelt out that has changed since that release."""
    study = deepcopy(study)
    if release in EARLIER_RELEASES:
        for options in study.get("decisions", {}).get("tasks", {}).values():
            if options["rule"] == "max_missed":
                options.setdefault("confidence", None)
        for backbone in study.get("backbones", {}).values():
            backbone.setdefault("scale_rate", False)
    return study
