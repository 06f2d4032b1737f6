"""The shared parts of the kinds `heads` and `encoder`: targets, batches, the training step and the scorer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pandas as pd
import torch
from torch import Tensor
from transformers import get_linear_schedule_with_warmup

from riskfold.core.codebook import ChecklistTask, ChoiceTask, Codebook, SpansTask, Task
from riskfold.core.evidence import gold_spans
from riskfold.core.predictions import Output
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.memory import within_memory
from riskfold.llm.training import Run
from riskfold.systems.devices import on_device
from riskfold.systems.heads.batching import batch_by_length
from riskfold.systems.heads.tagging import tagged_text, token_tags
from riskfold.systems.heads.windows import PostReader, Tokenised
from riskfold.systems.pretrained import LabelledPosts, Preview, decode, training_targets
from riskfold.systems.workspace import POSTS_CUT, Posts, Scorer, Workspace

Result = TypeVar("Result")


class Head(torch.nn.Module):
    """The targets and the activation of one task. Each kind of system adds its layers and its loss."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def target(self, post: Tokenised, gold: Any) -> Any:
        """Return the label's index, 0 or 1 for each label, or each token's tag. None leaves the post out."""
        match self.task:
            case ChoiceTask():
                return list(self.task.labels).index(gold)
            case ChecklistTask():
                return [float(label in gold) for label in self.task.labels]
        tags = token_tags(post.offsets, gold_spans(post.post, gold) or [])
        # With its evidence out of sight, "none" would be a false target.
        return None if gold and not any(tags) else tags

    def probabilities(self, logits: Tensor) -> Any:
        """Return the softmax over a choice's labels, and otherwise the sigmoid of each logit, as lists."""
        logits = logits.double()
        return (logits.softmax(dim=-1) if isinstance(self.task, ChoiceTask) else logits.sigmoid()).tolist()


@dataclass
class LabelledPost:
    """A training post, with a target for each task that can be learnt from it."""

    post: Tokenised
    targets: dict[str, Tensor]
    # In the mean loss of a step.
    weight: float = 1.0


class Network(torch.nn.Module, ABC):
    """A backbone with a head for each task."""

    reader: PostReader
    heads: Mapping[str, Head]
    settings: BackboneSettings
    device: torch.device

    @abstractmethod
    def fits_one_pass(self, lengths: list[int]) -> bool: ...

    @abstractmethod
    def batch_loss(self, batch: Sequence[LabelledPost], step_weight: float) -> Tensor:
        """Return this batch's part of the loss of a step, whose posts together weigh `step_weight`."""

    @abstractmethod
    def batch_outputs(self, batch: Sequence[Tokenised]) -> dict[str, list[Output]]:
        """Return each task's output for each post."""

    def run(self, work: Callable[[], Result]) -> Result:
        """Call `work`, and again with smaller batches if memory runs out."""
        return within_memory(self, work)

    @contextmanager
    def scoring(self, posts: Posts, work: Workspace) -> Iterator[None]:
        """Record how these posts are scored."""
        with on_device(self.settings, work):
            yield
        work.record["token_budget"] = self.settings.token_budget

    def batches(self, posts: Sequence[Tokenised]) -> Iterator[list[int]]:
        return batch_by_length([post.length for post in posts], self.fits_one_pass)

    def examples(self, posts: pd.DataFrame) -> list[LabelledPost]:
        """Return the posts that some task can be learnt from."""
        examples = [LabelledPost(self.reader.tokenise(post), {}) for post in posts["post"]]
        tokenised = [example.post for example in examples]
        for task, head in self.heads.items():
            for row, target in training_targets(task, tokenised, posts[task], head.target).items():
                examples[row].targets[task] = torch.tensor(target, device=self.device)
        return [example for example in self.with_users(examples, posts) if example.targets]

    def with_users(self, examples: list[LabelledPost], posts: pd.DataFrame) -> list[LabelledPost]:
        """Return each post's example, and one for each user if it has a task of users."""
        return examples

    def set_gradients(self, step: Sequence[LabelledPost]) -> float:
        """Set the gradients to those of the weighted mean of the posts' losses, and return that mean."""
        self.train()
        self.zero_grad()
        return self.add_gradients(step, sum(example.weight for example in step))

    def add_gradients(self, step: Sequence[LabelledPost], step_weight: float) -> float:
        total = 0.0
        for indices in self.batches([example.post for example in step]):
            loss = self.batch_loss([step[index] for index in indices], step_weight)
            loss.backward()
            total += loss.item()
        return total

    @torch.no_grad()
    def read(
        self, posts: Sequence[Tokenised], advance: Callable[[int], None] = lambda count: None
    ) -> dict[str, list[Output]]:
        """Return each task's output for each post. `advance` is told the size of each finished batch."""
        self.eval()
        outputs: dict[str, list[Any]] = {task: [None] * len(posts) for task in self.heads}
        for indices in self.batches(posts):
            for task, of_batch in self.batch_outputs([posts[index] for index in indices]).items():
                for index, output in zip(indices, of_batch, strict=True):
                    outputs[task][index] = output
            advance(len(indices))
        return outputs


class NetworkRun(Run[LabelledPost]):
    """The training of a network, with fused AdamW and a linear schedule."""

    def __init__(
        self, model: Network, steps: list[list[LabelledPost]], recipe: Any, groups: Sequence[Any] = ()
    ) -> None:
        super().__init__(model, steps, recipe, get_linear_schedule_with_warmup, groups, fused=True)
        self._model = model

    def _gradients(self, step: Sequence[LabelledPost]) -> float:
        return within_memory(self._model, partial(self._model.set_gradients, step))


class NetworkScorer(Scorer):
    """A scorer that reads the posts once for all tasks, when the first is asked for."""

    def __init__(self, codebook: Codebook, work: Workspace, model: Network) -> None:
        super().__init__(codebook, work)
        self._model = model
        self._posts: Posts | None = None
        self._outputs: dict[str, list[Output]] = {}

    def is_cut(self, post: str) -> bool:
        return self._model.reader.tokenise(post).is_cut

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        if posts != self._posts:
            model = self._model
            with model.scoring(posts, self.work):
                tokenised = list(map(model.reader.tokenise, posts.values()))
                self._outputs = model.run(partial(model.read, tokenised, self.work.advance))
            self.work.record[POSTS_CUT] = sum(post.is_cut for post in tokenised)
            self._posts = dict(posts)
        assert self._posts is not None
        return dict(zip(self._posts, self._outputs[task], strict=True))


def first_example(reader: PostReader, head: Head, posts: LabelledPosts) -> Preview | None:
    """Return the first of these posts that the head would learn from."""
    for post, gold in posts:
        read = reader.tokenise(post)
        if (target := head.target(read, gold)) is not None:
            text = "\n".join(decode(reader.tokenizer, reader.framed(window)) for window in read.windows)
            if isinstance(head.task, SpansTask):
                return Preview(text, "\n".join(tagged_text(read, target)))
            return Preview(text, gold if isinstance(gold, str) else "\n".join(gold))
    return None
