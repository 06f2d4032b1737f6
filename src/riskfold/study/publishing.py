"""The config keys of what a study publishes."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from riskfold.combine.settings import Decisions
from riskfold.core.schema import Settings


class Variant(Settings):
    """A row of the ablation table: a system or an ensemble, and any keys of `decisions` that it changes."""

    system: str
    decisions: Decisions = Decisions()


class Tables(Settings):
    """How tables are shown."""

    digits: int = Field(4, ge=1, le=10)
    # In points. A wider LaTeX table continues in another float.
    latex_width: float = Field(345, gt=0)
    # Per ordered task: the lowest level that counts as high risk.
    high_risk: dict[str, str] = {}
    # Systems whose settings were chosen by their scores on these folds.
    tuned: list[str] = []
    # By the row's name. The others are compared with the first.
    ablation: dict[str, Variant] = {}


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


def _comparison_from_pair(raw: Any) -> Any:
    return {"systems": raw} if isinstance(raw, list) else raw


Comparisons = list[Annotated[Comparison, BeforeValidator(_comparison_from_pair)]]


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
