"""The plans of 0.1 name some of their digests otherwise."""

from typing import Any

from riskfold.core.predictions import TEST

# 0.1 had one test set at most.
TEST_KEYS = {"test": "posts", "test_texts": "texts", "test_remarks": "remarks", "test_leaks": "leaks"}


def upgrade_digests(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` of a stored plan with today's keys."""
    data = {"answers" if key == "imported" else key: stored[key] for key in stored if key not in TEST_KEYS}
    if "test" in stored:
        data["tests"] = {TEST: {new: stored[old] for old, new in TEST_KEYS.items() if old in stored}}
    return data
