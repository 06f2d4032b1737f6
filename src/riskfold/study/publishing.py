"""The config keys of what a study publishes."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from riskfold.combine.settings import Decisions
from riskfold.core.schema import Settings, short_for


class Variant(Settings):
    """One row of the ablation table. Each row is compared with the first."""

    system: str
    """A system or ensemble."""
    decisions: Decisions = Decisions()
    """Changes to `decisions`, for this row only."""


def _fits_a_latex_command(prefix: str) -> str:
    if prefix and not (prefix.isascii() and prefix.isalpha()):
        raise ValueError("the name of a LaTeX command can hold only the letters a to z and A to Z")
    return prefix


Prevalences = Annotated[
    list[Annotated[float, Field(gt=0, lt=1)]],
    BeforeValidator(lambda shares: shares if isinstance(shares, list) else [shares]),
]


class Tables(Settings):
    """The content and format of the [tables](publishing.md)."""

    digits: int = Field(4, ge=1, le=10)
    """Decimal places."""
    latex_width: float = Field(345, gt=0)
    """Page width in points. Wider tables are split into panels."""
    latex_prefix: Annotated[str, AfterValidator(_fits_a_latex_command)] = ""
    """Letters added to LaTeX commands and labels, so one paper can use several studies."""
    high_risk: dict[str, str] = {}
    """For each ordered task, the lowest high-risk level. Overrides the codebook's `positive`."""
    prevalence: dict[str, Prevalences] = Field({}, exclude_if=lambda prevalence: not prevalence)
    """For each choice task, prevalences at which to report PPV and NPV."""
    tuned: list[str] = []
    """Systems that you tuned on these folds. Tables mark their scores as optimistic."""
    ablation: dict[str, Variant] = {}
    by: list[str] = []
    """Data columns that define subgroups to score separately."""
    min_group_users: int = Field(10, ge=2)
    """Hide subgroups with fewer users."""


class Intervals(Settings):
    """The bootstrap behind all confidence intervals."""

    resamples: int = Field(2000, ge=100, le=20_000)
    """Number of resamples."""
    seed: int = Field(42, ge=0, lt=2**32)
    """Random seed."""


class Comparison(Settings):
    """A list of paired significance tests. `[a, b]` is short for `{systems: [a, b]}`."""

    systems: list[str] = Field(min_length=2, max_length=2)
    """Two systems or ensembles."""
    task: str | None = None
    """By default, every task that both predict."""
    metric: str | None = None
    """By default, the task's main metric."""


Comparisons = list[Annotated[Comparison, short_for("systems", list)]]


class Published(Settings):
    """A paper's scores on the task NAME. Tables mark them "not comparable" unless your data matches these
    counts.
    """

    source: str
    """The citation."""
    posts: int | dict[str, int]
    """Number of posts, overall or for each system."""
    users: int | None = None
    """Number of users."""
    labels: dict[str, int] = {}
    """Number of posts with each label."""
    scores: dict[str, dict[str, float]]
    """The scores, as `system: {metric: value}`."""

    def posts_of(self, system: str) -> int:
        return self.posts if isinstance(self.posts, int) else self.posts[system]


class Predict(Settings):
    """How [new posts](new-posts.md) are predicted."""

    min_posts: int = Field(100, ge=1)
    """The fewest `unlabelled` posts needed to adjust thresholds to the folds' mean prediction."""
    calibrate: bool = False
    """Also write calibrated probabilities."""
    defer: float | None = Field(None, gt=0, lt=1)
    """Mark the least certain predictions for human review. The threshold is set to mark this fraction
    of the labelled posts.
    """
