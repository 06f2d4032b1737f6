"""The tokens and the GPU memory of the kind `heads`, which reads each post once for all its tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd

from riskfold.core.recipes import BackboneSettings, Training
from riskfold.llm.sizes import Footprint
from riskfold.systems.heads.recipe import FITTED_POSTS, SCORING_WORK, HeadsEntry, heads_memory, loaded_shape
from riskfold.systems.workload import TRAINING_WORK, BackboneFacts, Work, Workload


@dataclass
class HeadsWorkload(Workload):
    """The estimates for one pass over each post, through the backbone's lower layers."""

    backbone: BackboneFacts
    settings: BackboneSettings
    recipe: Training
    tasks: list[str]
    entry: HeadsEntry
    user_tasks: Sequence[str] = ()

    def __post_init__(self) -> None:
        whole, is_encoder = self.backbone.shape, not self.backbone.is_known_decoder
        self.shape = whole and loaded_shape(whole, self.entry.layer_share, is_encoder)
        self._count = cache(self.backbone.count)

    def _lengths(self, posts: pd.Series) -> pd.Series:
        return posts.map(self._count).clip(upper=self.recipe.max_post_tokens * self.entry.max_windows)

    def training(self, posts: pd.DataFrame) -> Work:
        of_posts = posts.dropna(
            subset=[task for task in self.tasks if task not in self.user_tasks], how="all"
        )
        if self.user_tasks:
            users = posts.dropna(subset=self.user_tasks, how="all")["user"]
            of_posts = pd.concat([of_posts, posts[posts["user"].isin(users)]])
        lengths = self._lengths(of_posts["post"])
        # The first stage reads posts too.
        readings = self.recipe.epochs + min(1, FITTED_POSTS / len(lengths))
        return Work({TRAINING_WORK: round(readings * lengths.sum())}, int(lengths.max()))

    def scoring(self, tasks: Sequence[str], posts: pd.Series, repeats: float = 1) -> Work:
        lengths = self._lengths(posts) if len(posts) else []
        return Work({SCORING_WORK: round(repeats * sum(lengths))}, max(lengths, default=0))

    def memory(self, work: Work, gpu_bytes: float) -> tuple[float, float]:
        assert self.shape
        footprint = Footprint(self.shape, self.settings, self.recipe, self.settings.resources.gpus or 1)
        budget, longest = self.settings.token_budget, work.longest
        if TRAINING_WORK not in work.tokens:
            return heads_memory(footprint, longest), heads_memory(footprint, budget)
        trained = budget if self.user_tasks else min(budget, self.recipe.examples_per_step * longest)
        return heads_memory(footprint, longest, longest), heads_memory(footprint, budget, trained)
