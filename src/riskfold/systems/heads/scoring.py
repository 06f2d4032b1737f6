"""All of a model's tasks, from one pass over each post."""

from collections.abc import Callable, Mapping
from functools import partial
from heapq import nlargest

import torch

from riskfold.core.codebook import Codebook
from riskfold.core.predictions import Output
from riskfold.llm.decoding import finite
from riskfold.llm.fast_paths import TRIAL_POST_TOKENS
from riskfold.systems.devices import on_device, timed
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.recipe import SCORING_WORK
from riskfold.systems.workspace import POSTS_CUT, Posts, Scorer, Workspace


@torch.no_grad()
def read_posts(
    model: HeadsModel, posts: Posts, advance: Callable[[int], None] = lambda count: None
) -> tuple[dict[str, dict[str, Output]], int]:
    """The outputs by task and row id, and how many posts were cut."""
    model.eval()
    row_ids, tokenised = list(posts), [model.windows.tokenise(post) for post in posts.values()]
    outputs: dict[str, dict[str, Output]] = {task: {} for task in model.heads}
    for group in model.passes(tokenised):
        for index, states in zip(group, model.states([tokenised[index] for index in group]), strict=True):
            for task, head in model.heads.items():
                outputs[task][row_ids[index]] = head.read(finite(states), tokenised[index])
        advance(len(group))
    return outputs, sum(post.is_cut for post in tokenised)


class HeadsScorer(Scorer):
    """Reads the posts when the first task is asked for, and keeps the other tasks' outputs."""

    def __init__(self, codebook: Codebook, work: Workspace, model: HeadsModel) -> None:
        super().__init__(codebook, work)
        self._model = model
        self._posts: Posts | None = None
        self._outputs: dict[str, dict[str, Output]] = {}

    def is_cut(self, post: str) -> bool:
        return self._model.windows.tokenise(post).is_cut

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        if posts != self._posts:
            model = self._model
            longest = nlargest(len(TRIAL_POST_TOKENS), posts.values(), key=len)
            with on_device(model.settings, self.work):
                windows = [model.windows.tokenise(post).windows[0] for post in longest]
                model.body.check_fast_paths(windows, training=False)
            with timed(SCORING_WORK, model, self.work):
                read = partial(read_posts, model, posts, self.work.advance)
                self._outputs, self.work.record[POSTS_CUT] = model.run(read)
            self._posts = dict(posts)
        return self._outputs[task]
