"""The size limits of a study and its codebook: far above any real use, so that a slip is refused at once."""

from typing import Any

MAX_YAML_BYTES = 2 * 1024**2
# In any one list or mapping, such as the comparisons.
MAX_ENTRIES = 5_000
MAX_TASKS = 100
MAX_LABELS = 1_000
MAX_FOLDS = 100
MAX_SYSTEMS = 1_000
MAX_ENSEMBLES = 1_000
MAX_SYSTEMS_TIMES_FOLDS = 10_000


def over_limit(count: int, what: str, limit: int) -> str:
    return f"{count:,} {what} are more than the limit of {limit:,}"


def check_count(count: int, what: str, limit: int, key: str = "") -> None:
    """Raise a validator's error for a count over its limit. That of a whole model names the `key`."""
    if count > limit:
        raise ValueError((f"{key}: " if key else "") + over_limit(count, what, limit))


def check_entries(settings: Any) -> None:
    """Check the length of every list and mapping, before anything is done for each of their entries."""
    waiting: list[tuple[str, Any]] = [("", settings)]
    # YAML's aliases can repeat a list any number of times, even within itself.
    seen = set()
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            check_count(len(value), "entries", MAX_ENTRIES, key)
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(f"{key}.{name}" if key else str(name), entry) for name, entry in entries]
