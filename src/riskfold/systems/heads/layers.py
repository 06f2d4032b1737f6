"""The heads of the kind `heads`: linear layers on pooled features of a post's token states."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, pad

from riskfold.core.codebook import ChoiceTask, SpansTask, Task
from riskfold.core.predictions import Output, ScoredEvidence
from riskfold.systems.heads.collapse import LayerFit
from riskfold.systems.heads.network import Head
from riskfold.systems.heads.tagging import possible_phrases
from riskfold.systems.heads.windows import Tokenised

DROPOUT = 0.1
# scikit-learn's C, times the number of features.
TOKEN_INVERSE_PENALTY = 1.0
# Lets the attention move faster than the weights that start from a fit, at the same learning rate.
ATTENTION_GAIN = 15
# How many following tokens a token's tag depends on. A language model's state knows only what came before.
LOOKAHEAD = 3
SENTENCE_END = re.compile(r"[.!?\n。！？]+")


class StandardisedLinear(torch.nn.Module):
    """A linear layer on standardised features. Its logits are groups of classes, each with its softmax.

    A group of one logit is a yes or no.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, logits: int) -> None:
        super().__init__()
        self.dropout = DROPOUT
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.weight = torch.nn.Parameter(torch.zeros(logits, width))
        self.bias = torch.nn.Parameter(torch.zeros(logits))

    def forward(self, features: Tensor) -> Tensor:
        return (
            dropout((features - self.mean) / self.scale, self.dropout, self.training) @ self.weight.T
            + self.bias
        )

    def standardise(self, features: Tensor) -> np.ndarray:
        """Fit the mean and scale to these [rows, width], and return the rows standardised."""
        self.mean.copy_(features.mean(dim=0))
        self.scale.copy_(features.std(dim=0, correction=0).clamp(min=1e-2))
        return ((features - self.mean.cpu()) / self.scale.cpu()).numpy()

    def start(self, features: Tensor, targets: Tensor, inverse_penalty: float | None) -> None:
        """Initialise the layer from the targets' base rates, or with a penalty from a logistic regression.

        `targets` holds each row's class, or else [rows, logits] of yes or no.
        """
        rows, truth = self.standardise(features), targets.numpy()
        strength = inverse_penalty / rows.shape[1] if inverse_penalty else None
        if truth.ndim == 1:
            weight, bias = _regression(rows, truth, len(self.bias), strength)
        else:
            fits = [_regression(rows, column.astype(int), 2, strength) for column in truth.T]
            weight, bias = (
                np.array([no_yes[1] - no_yes[0] for no_yes in part]) for part in zip(*fits, strict=True)
            )
        self.weight.copy_(torch.from_numpy(weight))
        self.bias.copy_(torch.from_numpy(bias))

    def fit_to(self, features: Tensor, targets: Tensor) -> LayerFit:
        return LayerFit.of(features / self.scale.cpu(), self(features.to(self.mean)).cpu(), targets)


def _regression(
    rows: np.ndarray, classes: np.ndarray, count: int, strength: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and biases of a softmax over `count` classes, of which the rows may lack some."""
    sizes = np.bincount(classes, minlength=count)
    # A class that no row has counts as half a row.
    weight, bias = np.zeros((count, rows.shape[1])), np.log(np.maximum(sizes, 0.5) / len(classes))
    seen = np.flatnonzero(sizes)
    if strength is None or len(seen) < 2:
        return weight, bias
    # For two classes, scikit-learn fits only their difference, which doubles the penalty.
    fitted = LogisticRegression(C=strength * (2 if len(seen) == 2 else 1), max_iter=300, tol=1e-3)
    fitted.fit(rows, classes)
    halves = np.array([-0.5, 0.5]) if len(seen) == 2 else np.ones(len(seen))
    weight[seen] = fitted.coef_ * halves[:, None]
    bias[seen] = fitted.intercept_ * halves + bias[seen].mean()
    return weight, bias


def token_features(states: Tensor, post: Tokenised) -> Tensor:
    """Return [tokens, 3 x width]: each token's state, and the means of the next few and of its sentence."""
    following = sum(pad(states, (0, 0, 0, step))[step:] for step in range(1, LOOKAHEAD + 1))
    count = torch.arange(len(states) - 1, -1, -1, device=states.device).clamp(1, LOOKAHEAD)
    ends = [found.end() for found in SENTENCE_END.finditer(post.post)]
    sentence = np.searchsorted(ends, [start for start, _ in post.offsets], side="right")
    lengths = np.unique(sentence, return_counts=True)[1].tolist()
    means = [part.mean(dim=0).expand_as(part) for part in states.split(lengths)]
    return torch.cat([states, following / count[:, None], torch.cat(means)], dim=1)


class PooledHead(Head):
    """A linear layer on a post's pooled states. `states` is always one post's [tokens, width]."""

    def __init__(self, task: Task, width: int, logits: int) -> None:
        super().__init__(task)
        self.of_post = StandardisedLinear(2 * width, logits)
        # At zero, all tokens weigh the same.
        self.query = torch.nn.Parameter(torch.zeros(width))

    def post_features(self, states: Tensor) -> Tensor:
        """Return [2 x width]: the states' attention pooling and their max pooling."""
        attention = (ATTENTION_GAIN * states @ self.query).softmax(dim=0)
        return torch.cat([attention @ states, states.amax(dim=0)])

    def forward(self, states: Tensor) -> Tensor:
        return self.of_post(self.post_features(states))

    def loss(self, states: Tensor, post: Tokenised, target: Tensor) -> Tensor:
        return self.loss_of(self(states), target)

    def loss_of(self, logits: Tensor, target: Tensor) -> Tensor:
        if isinstance(self.task, ChoiceTask):
            return cross_entropy(logits, target)
        # Between the sum, which would drown the other tasks, and the mean, which would starve each label.
        return binary_cross_entropy_with_logits(logits, target, reduction="sum") / len(target) ** 0.5

    def read(self, states: Tensor, post: Tokenised) -> Output:
        return self.probabilities(self(states))

    def sample(self, states: Tensor, post: Tokenised, target: Tensor, token_share: float) -> list[Tensor]:
        """Return the features and targets that `start` needs of one post, with a row for each item."""
        return [self.post_features(states)[None], target[None]]

    def start(self, samples: Sequence[Tensor], inverse_penalty: float | None) -> None:
        features, targets, *_ = samples
        self.of_post.start(features, targets, inverse_penalty)

    def fits(self, samples: Sequence[Tensor]) -> list[LayerFit]:
        features, targets, *_ = samples
        return [self.of_post.fit_to(features, targets)]


class TaggingHead(PooledHead):
    """A BIO tagger, with a further logit for whether the post has any phrase."""

    def __init__(self, task: SpansTask, width: int) -> None:
        super().__init__(task, width, 1)
        self.of_token = StandardisedLinear(3 * width, 3)

    def sample(self, states: Tensor, post: Tokenised, target: Tensor, token_share: float) -> list[Tensor]:
        drawn = (torch.rand(len(target)) < token_share).to(states.device)
        of_post = super().sample(states, post, target.any().float()[None], token_share)
        return [*of_post, token_features(states, post)[drawn], target[drawn]]

    def start(self, samples: Sequence[Tensor], inverse_penalty: float | None) -> None:
        super().start(samples, inverse_penalty)
        *_, features, tags = samples
        self.of_token.start(features, tags, TOKEN_INVERSE_PENALTY if inverse_penalty else None)

    def fits(self, samples: Sequence[Tensor]) -> list[LayerFit]:
        *_, features, tags = samples
        return [*super().fits(samples), self.of_token.fit_to(features, tags)]

    def loss(self, states: Tensor, post: Tokenised, target: Tensor) -> Tensor:
        has_any = self(states)
        of_tokens = cross_entropy(self.of_token(token_features(states, post)), target, reduction="sum")
        # As for a checklist's labels. A post of nine tokens then weighs as much as one answer.
        of_tokens = of_tokens / (9 * len(target)) ** 0.5
        return of_tokens + binary_cross_entropy_with_logits(has_any, target.any().float()[None]) / 2

    def read(self, states: Tensor, post: Tokenised) -> Output:
        tags = self.of_token(token_features(states, post)).double().softmax(dim=1).cpu().numpy()
        (has_any,) = self.probabilities(self(states))
        return ScoredEvidence(has_any, possible_phrases(post, tags))


def build_head(task: Task, width: int) -> PooledHead:
    return (
        TaggingHead(task, width) if isinstance(task, SpansTask) else PooledHead(task, width, len(task.labels))
    )
