"""The posts of a study's jobs, and the facts of its backbones, from which tokens are estimated."""

from functools import cache

import pandas as pd

from riskfold.core.digests import TRAINING, StateBatch
from riskfold.core.predictions import TRANSFER, Split
from riskfold.plan.forecast.model_facts import ModelFacts
from riskfold.plan.prepare import Prepared
from riskfold.plan.system_plan import training_rows
from riskfold.systems.pretrained import Pretrained
from riskfold.systems.workload import Workload


class StudyTokens:
    """What several systems share, worked out once."""

    def __init__(self, prepared: Prepared) -> None:
        self.plan = prepared.plan
        self._frames = {made_from: frame for _, frame, made_from in prepared.tables}
        self.facts = cache(self._facts)

    def posts(self, split: Split) -> pd.DataFrame:
        """Return a split's posts. `TRAINING` gives all those that some fold learns from."""
        return self._frames[str(self.plan.data.stored(split))]

    def texts_of(self, batch: StateBatch) -> pd.Series:
        return self._frames[batch.table]["post"]

    def _facts(self, backbone: str) -> ModelFacts:
        return ModelFacts.of(self.plan, backbone)

    def workload(self, system: Pretrained) -> Workload | None:
        return system.workload(self.facts, self.posts(TRAINING))

    def training_posts(self, system: Pretrained, fold: int) -> pd.DataFrame:
        """Return the posts that a fold learns from. True stands for each answer that a teacher will give."""
        posts = training_rows(self.posts(TRAINING), fold, system.entry.user_share)
        if not system.entry.teacher:
            return posts
        answers = dict.fromkeys(self.plan.lineup.taught_tasks(system.name), True)
        return pd.concat([posts, self.posts(TRANSFER)[["post"]].assign(**answers)], ignore_index=True)

    def scored_posts(self, system: Pretrained, split: Split, fold: int) -> pd.Series:
        """Return the texts that one scoring job reads."""
        posts, is_one_fold = self.posts(split), split == "heldout" and system.traits.per_fold
        return (self.plan.held_out_by(fold, posts) if is_one_fold else posts)["post"]
