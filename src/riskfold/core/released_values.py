"""The values that released digests leave out, by key. Add to this table; never change an entry.

Each key here was added to a settings class after its first release. It enters a digest only where it differs
from the value here, which does what was done before the key existed. So a default can change, and only the
jobs that the change affects get a new digest.
"""

from typing import Any

RELEASED_VALUES: dict[str, Any] = {
    # Systems.
    "user_share": 1,
    "teacher": None,
    "min_users": 1,
    "max_phrases": 10,
    # Hosts.
    "json_schema": False,
    "logprobs": False,
    # Ensembles.
    "method": "mean",
    "min_answers": None,
    "consensus": "exact",
    "tolerance": 0.01,
    # Backbones.
    "fast_paths": True,
    "scale_rate": True,
    "store_quantised": False,
    "text_prefix": None,
    "pooling": "mean",
    # Resources.
    "constraint": None,
    "qos": None,
}
