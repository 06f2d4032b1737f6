"""The heads of the kind `encoder`: a class-balanced softmax, sigmoids with tuned thresholds, and a CRF."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from riskfold.core.codebook import ChecklistTask, SpansTask, Task
from riskfold.core.evidence import Evidence, gold_spans
from riskfold.core.metrics import METRICS, by_characters, score_task
from riskfold.core.phrases import Span, locate_all
from riskfold.core.tally import presence
from riskfold.core.thresholds import best_threshold
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.network import Head
from riskfold.systems.heads.tagging import tagged_spans, token_tags
from riskfold.systems.heads.windows import Tokenised

TINY = 1e-8


class EncoderHead(Head):
    """A linear layer on a padded batch's states, [posts, tokens, width]. By itself, it answers a choice."""

    # For an encoder that has no classification token.
    pools_by_mean = False

    def __init__(self, task: Task, width: int, settings: EncoderTraining) -> None:
        super().__init__(task)
        self.settings = settings
        # The outputs of the linear layer.
        self._labels = ["O", "B", "I"] if isinstance(task, SpansTask) else list(task.labels)
        self.project = torch.nn.Sequential(
            torch.nn.Dropout(settings.head_dropout), torch.nn.Linear(width, len(self._labels))
        )

    def _post_logits(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return [posts, outputs], from the first token's state or the mean of all."""
        if not self.pools_by_mean:
            return self.project(states[:, 0])
        return self.project((states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True))

    def losses(self, states: Tensor, mask: Tensor, targets: list[Tensor]) -> Tensor:
        """Return each post's loss."""
        return cross_entropy(self._post_logits(states, mask), torch.stack(targets), reduction="none")

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Tokenised]) -> list[Any]:
        """Return each post's probability for each label, or its spans."""
        return self.probabilities(self._post_logits(states, mask))

    def answers(self, outputs: list[Any], posts: Sequence[Tokenised], gold: list[Any]) -> list[Any]:
        """Return the answers to the validation posts, after tuning any thresholds on them."""
        return [self._labels[index] for index in np.argmax(outputs, axis=1)]

    def validate(self, outputs: list[Any], posts: Sequence[Tokenised], gold: list[Any]) -> float:
        answers = pd.Series(self.answers(outputs, posts, gold))
        stated = pd.DataFrame(outputs) if METRICS[self.task.metric].needs_probabilities else None
        return score_task(self.task, pd.Series(gold), answers, stated)[self.task.metric].value


def asymmetric_loss(logits: Tensor, present: Tensor, settings: EncoderTraining) -> Tensor:
    """Return the asymmetric loss of Ben-Baruch et al. (arXiv:2009.14119), for each post and label."""
    probability = logits.sigmoid()
    positive = -((1 - probability).clamp(min=TINY) ** settings.gamma_positive) * logsigmoid(logits)
    shifted = (probability - settings.clip).clamp(min=TINY)
    negative = -(shifted**settings.gamma_negative) * (1 - shifted).clamp(min=TINY).log()
    return torch.where(present, positive, negative)


class ThresholdHead(EncoderHead):
    """A sigmoid for each label, with the asymmetric loss."""

    # Per label: the logit that the validation posts chose as threshold. It is read out as 0.5.
    thresholds: Tensor

    def __init__(self, task: ChecklistTask, width: int, settings: EncoderTraining) -> None:
        super().__init__(task, width, settings)
        self.register_buffer("thresholds", torch.zeros(len(task.labels), dtype=torch.float64))

    def losses(self, states: Tensor, mask: Tensor, targets: list[Tensor]) -> Tensor:
        present = torch.stack(targets).bool()
        return asymmetric_loss(self._post_logits(states, mask), present, self.settings).sum(dim=-1)

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Tokenised]) -> list[list[float]]:
        return self.probabilities(self._post_logits(states, mask).double() - self.thresholds)

    def answers(
        self, outputs: list[Any], posts: Sequence[Tokenised], gold: list[list[str]]
    ) -> list[list[str]]:
        shifted = torch.tensor(outputs, dtype=torch.float64).logit(eps=1e-15)
        logits = (shifted + self.thresholds.cpu()).numpy()
        thresholds = [
            _threshold(*label) for label in zip(logits.T, presence(gold, self._labels).T, strict=True)
        ]
        self.thresholds.copy_(torch.tensor(thresholds, dtype=torch.float64))
        return [[self._labels[index] for index in np.flatnonzero(row > thresholds)] for row in logits]


def _threshold(logits: np.ndarray, present: np.ndarray) -> float:
    if not present.any():
        return 0.0
    # Finite even where it is best to give every post the label.
    return max(best_threshold(logits, present)[0], logits.min() - 1)


class CrfHead(EncoderHead):
    """A CRF that tags each token as outside, beginning or inside a phrase."""

    def __init__(self, task: SpansTask, width: int, settings: EncoderTraining) -> None:
        super().__init__(task, width, settings)
        self.crf = CRF(3, batch_first=True)

    def target(self, post: Tokenised, gold: list[str]) -> list[int] | None:
        """Return each token's tag. Unlike `Head.target`, it keeps a post whose phrases lie beyond the cut."""
        spans = (
            gold_spans(post.post, gold)
            if by_characters(self.task)
            else locate_all(post.post, gold, fuzzy=True)
        )
        return None if gold and not spans else token_tags(post.offsets, spans or [])

    def losses(self, states: Tensor, mask: Tensor, targets: list[Tensor]) -> Tensor:
        tags = pad_sequence(targets, batch_first=True)
        return -self.crf(self.project(states), tags, mask, reduction="none")

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Tokenised]) -> list[list[Span]]:
        paths = self.crf.decode(self.project(states), mask)
        repeats = by_characters(self.task)
        return [tagged_spans(post, tags, repeats=repeats) for post, tags in zip(posts, paths, strict=True)]

    def answers(self, outputs: list[Any], posts: Sequence[Tokenised], gold: list[Any]) -> list[list[str]]:
        return [Evidence.at(post.post, spans) for post, spans in zip(posts, outputs, strict=True)]


def build_head(task: Task, width: int, settings: EncoderTraining) -> EncoderHead:
    match task:
        case ChecklistTask():
            return ThresholdHead(task, width, settings)
        case SpansTask():
            return CrfHead(task, width, settings)
    return EncoderHead(task, width, settings)
