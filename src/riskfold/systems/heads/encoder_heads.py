"""What sits on an encoder for each kind of task: its targets, its loss and its read-out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask, Task
from riskfold.core.evidence import Evidence, gold_spans
from riskfold.core.metrics import by_characters, score_task
from riskfold.core.phrases import PhraseFinder, Span, locate_all, phrase_key
from riskfold.core.tally import presence
from riskfold.core.thresholds import best_threshold
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.tagging import INSIDE, OUTSIDE, token_tags

TINY = 1e-8


@dataclass(frozen=True)
class Encoded:
    """A post with its tokens."""

    post: str
    tokens: list[int]
    # Where each token stands in the post; empty for the encoder's own tokens.
    offsets: list[Span]


class Head(torch.nn.Module, ABC):
    """The layer on top of an encoder, for one kind of task."""

    # For an encoder that has no classification token.
    pools_by_mean = False

    def __init__(self, task: Task, width: int, outputs: int, settings: EncoderTraining) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.project = torch.nn.Sequential(
            torch.nn.Dropout(settings.head_dropout), torch.nn.Linear(width, outputs)
        )

    def _post_logits(self, states: Tensor, mask: Tensor) -> Tensor:
        """[posts, outputs], from the first token's state or the mean of all."""
        if not self.pools_by_mean:
            return self.project(states[:, 0])
        return self.project((states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True))

    @abstractmethod
    def target(self, encoded: Encoded, gold: Any) -> Any:
        """None if the post cannot be learnt from."""

    def weights(self, targets: Sequence[Any]) -> list[float]:
        """Of each training post in a step's mean loss."""
        return [1.0] * len(targets)

    @abstractmethod
    def losses(self, states: Tensor, mask: Tensor, targets: Sequence[Any]) -> Tensor:
        """One for each post. `states` is [posts, tokens, width]."""

    @abstractmethod
    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Encoded]) -> list[Any]:
        """Per post: a probability for each label, or its spans."""

    @abstractmethod
    def answers(self, outputs: list[Any], posts: Sequence[Encoded], gold: list[Any]) -> list[Any]:
        """The validation posts' answers, after fitting whatever is fitted on them."""

    def validate(self, outputs: list[Any], posts: Sequence[Encoded], gold: list[Any]) -> float:
        answers = pd.Series(self.answers(outputs, posts, gold))
        return score_task(self.task, pd.Series(gold), answers)[self.task.metric].value


class ChoiceHead(Head):
    """A softmax over the labels, with a class-balanced loss."""

    def __init__(self, task: ChoiceTask, width: int, settings: EncoderTraining) -> None:
        super().__init__(task, width, len(task.labels), settings)
        self._labels = list(task.labels)

    def target(self, encoded: Encoded, gold: str) -> int:
        return self._labels.index(gold)

    def weights(self, targets: Sequence[int]) -> list[float]:
        return (1 / np.bincount(targets)[list(targets)]).tolist()

    def losses(self, states: Tensor, mask: Tensor, targets: Sequence[int]) -> Tensor:
        classes = torch.tensor(targets, device=states.device)
        return cross_entropy(self._post_logits(states, mask), classes, reduction="none")

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Encoded]) -> list[list[float]]:
        return self._post_logits(states, mask).double().softmax(dim=-1).tolist()

    def answers(self, outputs: list[Any], posts: Sequence[Encoded], gold: list[str]) -> list[str]:
        return [self._labels[index] for index in np.argmax(outputs, axis=1)]


def asymmetric_loss(logits: Tensor, present: Tensor, settings: EncoderTraining) -> Tensor:
    """Of Ben-Baruch et al. (arXiv:2009.14119), for each post and label."""
    probability = logits.sigmoid()
    positive = -((1 - probability).clamp(min=TINY) ** settings.gamma_positive) * logsigmoid(logits)
    shifted = (probability - settings.clip).clamp(min=TINY)
    negative = -(shifted**settings.gamma_negative) * (1 - shifted).clamp(min=TINY).log()
    return torch.where(present, positive, negative)


class ChecklistHead(Head):
    """A sigmoid for each label, with the asymmetric loss."""

    # Per label: the logit that the validation posts chose as threshold. It is read out as 0.5.
    thresholds: Tensor

    def __init__(self, task: ChecklistTask, width: int, settings: EncoderTraining) -> None:
        super().__init__(task, width, len(task.labels), settings)
        self._labels = list(task.labels)
        self.register_buffer("thresholds", torch.zeros(len(task.labels), dtype=torch.float64))

    def target(self, encoded: Encoded, gold: list[str]) -> list[bool]:
        return [label in gold for label in self._labels]

    def losses(self, states: Tensor, mask: Tensor, targets: Sequence[list[bool]]) -> Tensor:
        present = torch.tensor(targets, device=states.device)
        return asymmetric_loss(self._post_logits(states, mask), present, self.settings).sum(dim=-1)

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Encoded]) -> list[list[float]]:
        return (self._post_logits(states, mask).double() - self.thresholds).sigmoid().tolist()

    def answers(self, outputs: list[Any], posts: Sequence[Encoded], gold: list[list[str]]) -> list[list[str]]:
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


class SpansHead(Head):
    """A CRF that tags each token as outside, beginning or inside a phrase."""

    def __init__(self, task: SpansTask, width: int, settings: EncoderTraining) -> None:
        super().__init__(task, width, 3, settings)
        self.crf = CRF(3, batch_first=True)

    def target(self, encoded: Encoded, gold: list[str]) -> list[int] | None:
        if by_characters(self.task):
            spans = gold_spans(encoded.post, gold) or []
        else:
            spans = locate_all(encoded.post, gold, fuzzy=True)
        if gold and not spans:
            return None
        return token_tags(encoded.offsets, spans)

    def losses(self, states: Tensor, mask: Tensor, targets: Sequence[list[int]]) -> Tensor:
        tags = pad_sequence([torch.tensor(target) for target in targets], batch_first=True).to(states.device)
        return -self.crf(self.project(states), tags, mask, reduction="none")

    def read(self, states: Tensor, mask: Tensor, posts: Sequence[Encoded]) -> list[list[Span]]:
        paths = self.crf.decode(self.project(states), mask)
        return [
            tagged_spans(encoded, tags, repeats=by_characters(self.task))
            for encoded, tags in zip(posts, paths, strict=True)
        ]

    def answers(self, outputs: list[Any], posts: Sequence[Encoded], gold: list[Any]) -> list[list[str]]:
        return [Evidence.at(one.post, spans) for one, spans in zip(posts, outputs, strict=True)]


def tagged_spans(encoded: Encoded, tags: Sequence[int], *, repeats: bool = False) -> list[Span]:
    """The phrases, widened to whole words: a piece of a word would match too easily.

    Only with `repeats` does a phrase come out at more than its first place.
    """
    post, finder = encoded.post, PhraseFinder(encoded.post)
    spans: list[Span] = []
    previous = OUTSIDE
    for tag, (first, last) in zip(tags, encoded.offsets, strict=True):
        if not (text := post[first:last]).strip():
            continue
        if tag != OUTSIDE:
            start, end = finder.whole_words(last - len(text.lstrip()), first + len(text.rstrip()))
            if spans and (start < spans[-1][1] or (tag == INSIDE and previous != OUTSIDE)):
                start = spans.pop()[0]
            spans.append((start, end))
        previous = tag
    if repeats:
        return spans
    return sorted({phrase_key(post[start:end]): (start, end) for start, end in reversed(spans)}.values())


def build_head(task: Task, width: int, settings: EncoderTraining) -> Head:
    match task:
        case ChoiceTask():
            return ChoiceHead(task, width, settings)
        case ChecklistTask():
            return ChecklistHead(task, width, settings)
        case SpansTask():
            return SpansHead(task, width, settings)
