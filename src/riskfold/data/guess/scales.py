"""Whether a choice's labels are the steps of a scale."""

import re
from collections.abc import Sequence

from riskfold.data.files.grid import header_key

# The steps of some scales, lowest first. Each is a pattern for the words that a label begins with.
SCALES = [
    [
        *("none|no|not|normal", "very low", "minimal|minimum", "low|mild", "medium|middle|moderate"),
        *("moderately severe", "high|severe", "very high|very severe|extremely severe"),
    ],
    ["negative", "neutral", "positive"],
    ["supportive", "indicator", "ideation", "behaviou?r", "attempt"],
]
# In the name of a column of numbers that are a scale.
SCALE_WORDS = {"level", "severity", "risk", "score", "grade", "rating", "intensity"}


def known_steps(labels: Sequence[str]) -> list[str]:
    """Return those labels that are different steps of one known scale, lowest first."""

    def on(scale: Sequence[str]) -> list[str]:
        steps = ([one for one in labels if re.match(rf"({step})\b", header_key(one))] for step in scale)
        return [matching[0] for matching in steps if matching]

    return max(map(on, SCALES), key=len)
