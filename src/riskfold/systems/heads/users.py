"""The kind `heads` on a task of users: each post gets logits of its own, and those are pooled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor

from riskfold.core.codebook import ChecklistTask, ChoiceTask
from riskfold.core.predictions import History, Output
from riskfold.core.timelines import Timelines
from riskfold.systems.heads.collapse import LayerFit
from riskfold.systems.heads.layers import PooledHead
from riskfold.systems.heads.network import LabelledPost, NetworkScorer
from riskfold.systems.heads.windows import Tokenised
from riskfold.systems.pooling import SHARPNESSES, Users, fit_best, fit_pooled, histories, whitening
from riskfold.systems.workspace import Posts

# The heads' learning rate suits a weight on one of many features. The sharpness must move further.
SHARPNESS_GAIN = 100
# The first stage chooses among these factors on its C. It reads so many principal components.
LOOSENINGS, COMPONENTS = (0.1, 1, 10), 256


@dataclass
class LabelledUser(LabelledPost):
    """A training user. `post` is the longest of their `posts`."""

    posts: list[Tokenised] = field(default_factory=list)


class UserHead(PooledHead):
    """A post's head, whose logits are pooled over a user's posts as in `systems/pooling.py`."""

    def __init__(self, task: ChoiceTask | ChecklistTask, width: int) -> None:
        super().__init__(task, width, len(task.labels))
        # The pooling would pick out the posts that dropout happens to raise.
        self.of_post.dropout = 0
        self.scaled_sharpness = torch.nn.Parameter(
            torch.full([len(task.labels)], SHARPNESSES[0] / SHARPNESS_GAIN)
        )

    @property
    def sharpness(self) -> Tensor:
        return SHARPNESS_GAIN * self.scaled_sharpness

    def pooled(self, logits: Tensor) -> Tensor:
        """Pool one user's [posts, labels]."""
        return ((self.sharpness * logits).softmax(dim=0) * logits).sum(dim=0)

    def read(self, states: Tensor, post: Tokenised) -> Output:
        """Return the post's logits."""
        return self(states).tolist()

    def start(self, samples: Sequence[Tensor], inverse_penalty: float | None) -> None:
        features, targets, sizes = samples
        # From the base rates, and with the scale of the posts' features.
        self.of_post.start(features, targets.repeat_interleave(sizes, dim=0), None)
        if inverse_penalty:
            is_choice = isinstance(self.task, ChoiceTask)
            present = np.eye(len(self.sharpness))[targets.numpy()] if is_choice else targets.numpy()
            rows = self.of_post.standardise(features) / features.shape[1] ** 0.5
            pca = PCA(min(COMPONENTS, *rows.shape), random_state=0).fit(rows)
            axes = pca.components_.T * whitening(pca.explained_variance_)
            users = Users(rows @ axes, sizes.numpy(), present, is_choice)
            model = fit_best(users, fit_pooled, [factor * inverse_penalty for factor in LOOSENINGS])
            self.of_post.weight.copy_(torch.from_numpy((axes @ model.weights).T / features.shape[1] ** 0.5))
            self.of_post.bias.copy_(torch.from_numpy(model.biases))
            self.scaled_sharpness.fill_(model.sharpness / SHARPNESS_GAIN)

    def fits(self, samples: Sequence[Tensor]) -> list[LayerFit]:
        features, targets, sizes = samples
        of_users = self.of_post(features.to(self.of_post.mean)).split(sizes.tolist())
        logits = torch.stack(list(map(self.pooled, of_users))).cpu()
        return [LayerFit.of(features / self.of_post.scale.cpu(), logits, targets)]


def add_user_gradients(
    user: LabelledUser,
    heads: Mapping[str, UserHead],
    batches: Sequence[list[Tokenised]],
    states: Callable[[Sequence[Tokenised]], list[Tensor]],
    share: float,
    gpus: Sequence[torch.device],
) -> float:
    """Add this share of the gradient of a user's loss, and return that share of the loss.

    Only one batch of their posts is in memory at a time. A first pass finds each post's part in the loss, and
    a second one, with the same dropout, sends it back through the backbone (Gao et al., arXiv:2101.06983).
    """

    def logits_of(batch: list[Tokenised]) -> list[Tensor]:
        of_posts = states(batch)
        return [torch.stack(list(map(heads[task], of_posts))) for task in user.targets]

    if is_split := len(batches) > 1:
        with torch.random.fork_rng(gpus), torch.no_grad():
            by_batch = list(map(logits_of, batches))
        logits = [torch.cat(of_task).requires_grad_() for of_task in zip(*by_batch, strict=True)]
    else:
        logits = logits_of(batches[0])
    losses = [
        heads[task].loss_of(heads[task].pooled(of_task), target)
        for (task, target), of_task in zip(user.targets.items(), logits, strict=True)
    ]
    loss = share * torch.stack(losses).sum()
    if is_split:
        gradients = [
            of_task.split(list(map(len, batches)))
            for of_task in torch.autograd.grad(loss, logits, retain_graph=True)
        ]
        for batch, *of_batch in zip(batches, *gradients, strict=True):
            torch.autograd.backward(logits_of(batch), of_batch)
    loss.backward()
    return loss.item()


class HeadsScorer(NetworkScorer):
    """A scorer that also pools the posts' logits."""

    def histories(self, task: str, posts: Posts, timelines: Timelines) -> Iterable[History]:
        logits, head = np.array(list(self.outputs(task, posts).values())), self._model.heads[task]
        assert isinstance(head, UserHead)
        sharpness = head.sharpness.detach().cpu().numpy()
        return histories(logits, list(posts), timelines, sharpness, isinstance(head.task, ChoiceTask))
