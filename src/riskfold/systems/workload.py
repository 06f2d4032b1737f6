"""The interface by which a kind of system estimates the tokens and the GPU memory of its jobs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from riskfold.llm.readers import ReaderName
from riskfold.llm.sizes import Shape

# The name under which a job records the speed of its training.
TRAINING_WORK = "train"


class BackboneFacts(Protocol):
    """The facts that planning knows of a backbone without loading it."""

    @property
    def shape(self) -> Shape | None: ...
    @property
    def uses_prefix_tree(self) -> bool: ...
    @property
    def is_known_decoder(self) -> bool: ...
    @property
    def reader(self) -> ReaderName: ...
    @property
    def width(self) -> int | None: ...
    def count(self, text: str) -> int: ...


# Takes a backbone's name. A call may download its config and tokenizer.
FactsOf = Callable[[str], BackboneFacts]


@dataclass(frozen=True)
class Work:
    """The tokens that one job computes."""

    # By the name under which a job records its speed.
    tokens: dict[str, int]
    # The tokens of its longest example.
    longest: int


class Workload(ABC):
    """The estimates for one system's jobs. They need no torch."""

    # The part of the backbone that is loaded. None if its memory cannot be estimated.
    shape: Shape | None

    @abstractmethod
    def training(self, posts: pd.DataFrame) -> Work:
        """Estimate training on these posts. A task's column is null where a post is not annotated."""

    @abstractmethod
    def scoring(self, tasks: Sequence[str], posts: pd.Series, repeats: float = 1) -> Work:
        """Estimate scoring these posts, or `repeats` times as many posts like them."""

    @abstractmethod
    def memory(self, work: Work, gpu_bytes: float) -> tuple[float, float]:
        """Return the peak bytes with the longest example alone, and with the job's budgets.

        This needs `shape`.
        """


class StatesWorkload(Workload):
    """The estimates of a system that reads each post once. Its `scoring` is that of new posts."""

    @abstractmethod
    def reading(self, texts: Sequence[str], statements: Sequence[str]) -> Work: ...

    @abstractmethod
    def stored_bytes(self, texts: int, statements: int) -> int | None:
        """Return the size of a batch's states, if the backbone's width is known."""
