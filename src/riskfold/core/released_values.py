"""The values that released digests leave out, by key. Add to this table; never change an entry.

A key that came after its class's `first_keys` enters a digest only where it differs from the value here. So a
digest says which values made a result, whatever the defaults are or become.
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
    # Resources.
    "constraint": None,
    "qos": None,
}
