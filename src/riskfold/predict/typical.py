"""What a study's labelled posts were like, and a warning where new posts are not."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from pydantic import Field

from riskfold.core.schema import Settings

# Fewer posts say too little.
FEWEST_POSTS = 20
# Posts are unlike where the median length, or the odds of a flag, differ by this factor.
UNLIKE_FACTOR = 2
# And, for a flag, where the shares differ by this much, and by this many standard errors.
UNLIKE_SHARE, STANDARD_ERRORS = 0.05, 3.5
ADVICE = "The study's scores may not hold for these posts."


class Flag(Settings):
    """Labels of a task, and the share of the labelled posts that were given any of them out of fold."""

    task: str
    labels: list[str]
    share: float
    # For a task of users: how many of those the share is of.
    users: int | None = Field(None, exclude_if=lambda users: users is None)

    @property
    def name(self) -> str:
        return f"{self.task}: {' or '.join(self.labels)}"


class Typical(Settings):
    """Figures of the labelled posts as a whole."""

    posts: int
    median_characters: float
    flags: list[Flag]

    def length_warnings(self, lengths: Counter[int]) -> Iterator[str]:
        """Warn of unusual lengths. `lengths` counts the new posts by their characters."""
        if lengths.total() < FEWEST_POSTS:
            return
        median, usual = _median(lengths), self.median_characters
        if not usual / UNLIKE_FACTOR <= median <= usual * UNLIKE_FACTOR:
            yield (
                f"Warning: the median post has {median:,} characters, and that of the labelled posts "
                f"{usual:,.0f}. {ADVICE}"
            )

    def flag_warnings(self, flagged: Counter[str], answered: Counter[str]) -> Iterator[str]:
        """Warn of unusual shares of flagged posts. Both arguments count posts by a flag's name."""
        for flag in self.flags:
            if (count := answered[flag.name]) < FEWEST_POSTS:
                continue
            share = flagged[flag.name] / count
            if _are_unlike(share, count, flag.share, flag.users or self.posts):
                counted = "users" if flag.users else "posts"
                yield (
                    f"Warning: on {flag.task}, {share:.0%} of the {counted} get {' or '.join(flag.labels)}, "
                    f"against {flag.share:.0%} of the labelled {counted} out of fold. {ADVICE}"
                )


def count_flagged(answers: Iterable[str | list[str] | None], labels: list[str]) -> tuple[int, int]:
    """Count the answers that hold any of the labels, and all answers."""
    given = [[answer] if isinstance(answer, str) else answer for answer in answers if answer is not None]
    return sum(any(label in answer for label in labels) for answer in given), len(given)


def _median(counts: Counter[int]) -> int:
    remaining = counts.total() / 2
    for value in sorted(counts):
        if (remaining := remaining - counts[value]) <= 0:
            break
    return value


def _are_unlike(first: float, first_count: int, second: float, second_count: int) -> bool:
    low, high = sorted([first, second])
    pooled = (first * first_count + second * second_count) / (first_count + second_count)
    error = math.sqrt(pooled * (1 - pooled) * (1 / first_count + 1 / second_count))
    odds_differ = high * (1 - low) >= UNLIKE_FACTOR * low * (1 - high)
    return odds_differ and high - low > max(UNLIKE_SHARE, STANDARD_ERRORS * error)
