"""All of a model's tasks, from one pass over each post."""

from collections.abc import Mapping
from functools import partial

import torch

from riskfold.core.codebook import Codebook
from riskfold.core.predictions import Output
from riskfold.llm.decoding import finite
from riskfold.llm.memory import within_memory
from riskfold.systems.devices import on_device
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.workspace import POSTS_CUT, Posts, Scorer, Workspace


class HeadsScorer(Scorer):
    """Reads the posts when the first task is asked for, and keeps the other tasks' outputs."""

    def __init__(self, codebook: Codebook, work: Workspace, model: HeadsModel) -> None:
        super().__init__(codebook, work)
        self._model = model
        self._posts: Posts | None = None
        self._outputs: dict[str, dict[str, Output]] = {}

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        if posts != self._posts:
            with on_device(self._model.settings, self.work):
                self._outputs = within_memory(self._model, partial(self._read, posts))
            self._posts = dict(posts)
        return self._outputs[task]

    @torch.no_grad()
    def _read(self, posts: Posts) -> dict[str, dict[str, Output]]:
        model, row_ids = self._model.eval(), list(posts)
        tokenised = [model.windows.tokenise(post) for post in posts.values()]
        outputs: dict[str, dict[str, Output]] = {task: {} for task in model.heads}
        for group in model.passes(tokenised):
            for index, states in zip(group, model.states([tokenised[index] for index in group]), strict=True):
                for task, head in model.heads.items():
                    outputs[task][row_ids[index]] = head.read(finite(states), tokenised[index])
            self.work.advance(len(group))
        self.work.record[POSTS_CUT] = sum(post.is_cut for post in tokenised)
        self.work.record["token_budget"] = model.settings.token_budget
        return outputs
