"""The config keys of what a study publishes."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from riskfold.combine.settings import Decisions
from riskfold.core.schema import Settings, short_for


class Variant(Settings):
    """A row of the ablation table: a system or an ensemble, and any keys of `decisions` that it changes."""

    system: str
    decisions: Decisions = Decisions()


def _fits_a_latex_command(prefix: str) -> str:
    if prefix and not (prefix.isascii() and prefix.isalpha()):
        raise ValueError("the name of a LaTeX command can hold only the letters a to z and A to Z")
    return prefix


Prevalences = Annotated[
    list[Annotated[float, Field(gt=0, lt=1)]],
    BeforeValidator(lambda shares: shares if isinstance(shares, list) else [shares]),
]


class Tables(Settings):
    """How tables are shown."""

    digits: int = Field(4, ge=1, le=10)
    # In points. A wider LaTeX table is split into panels.
    latex_width: float = Field(345, gt=0)
    # Sets the study's LaTeX commands and labels apart from another's in one paper.
    latex_prefix: Annotated[str, AfterValidator(_fits_a_latex_command)] = ""
    # Per ordered task: the lowest level that counts as high risk.
    high_risk: dict[str, str] = {}
    # Per choice: the shares of high-risk cases at which PPV and NPV are also given.
    prevalence: dict[str, Prevalences] = Field({}, exclude_if=lambda prevalence: not prevalence)
    # Systems whose settings were chosen by their scores on these folds.
    tuned: list[str] = []
    # By the row's name. The others are compared with the first.
    ablation: dict[str, Variant] = {}
    # Columns of the data, each of whose values is scored apart.
    by: list[str] = []
    # A value that fewer users have is not shown.
    min_group_users: int = Field(10, ge=2)


class Intervals(Settings):
    """The resampling behind every interval."""

    resamples: int = Field(2000, ge=100, le=20_000)
    seed: int = Field(42, ge=0, lt=2**32)


class Comparison(Settings):
    """Two systems whose difference gets a paired test."""

    systems: list[str] = Field(min_length=2, max_length=2)
    # By default, the main metric of each task that both answer.
    task: str | None = None
    metric: str | None = None


Comparisons = list[Annotated[Comparison, short_for("systems", list)]]


class Published(Settings):
    """A paper's scores on one task, and the counts by which its data is recognised."""

    source: str
    # For all its systems, or for each.
    posts: int | dict[str, int]
    users: int | None = None
    labels: dict[str, int] = {}
    # Per system and metric.
    scores: dict[str, dict[str, float]]

    def posts_of(self, system: str) -> int:
        return self.posts if isinstance(self.posts, int) else self.posts[system]


class Predict(Settings):
    """What the study stores for `riskfold predict`."""

    # With fewer unlabelled posts, no cutoff is frozen from them.
    min_posts: int = Field(100, ge=1)
    # Whether it also writes calibrated probabilities.
    calibrate: bool = False
    # It marks posts for a person, as unsure as this share of the labelled ones were.
    defer: float | None = Field(None, gt=0, lt=1)
