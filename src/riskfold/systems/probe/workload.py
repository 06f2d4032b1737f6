"""The tokens, the GPU memory and the stored bytes of a probe's reading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from riskfold.core.recipes import BackboneSettings, Training
from riskfold.llm.sizes import Footprint
from riskfold.systems.probe.reading import READING_WORK
from riskfold.systems.reads_once import Questions
from riskfold.systems.workload import BackboneFacts, StatesWorkload, Work

# An answer in float32, and each number of the three layers that are kept in float16.
ANSWER_BYTES, BYTES_PER_WIDTH = 4, 3 * 2
# About what stands around a pair of texts; around a language model's post; and around its statement.
PAIR_TOKENS, TRUNK_TOKENS, BRANCH_TOKENS = 3, 50, 10


def _tokens(facts: BackboneFacts, posts: list[int], statements: list[int]) -> int:
    """Count the tokens of reading texts of these lengths beside statements of those."""
    of_branches = len(posts) * (sum(statements) + BRANCH_TOKENS * len(statements))
    of_trunks = sum(posts) + TRUNK_TOKENS * len(posts)
    match facts.reader:
        case "entailment":
            return len(statements) * sum(posts) + len(posts) * (
                sum(statements) + PAIR_TOKENS * len(statements)
            )
        case "language":
            return of_branches + of_trunks * (1 if facts.uses_prefix_tree else len(statements))
    return sum(posts) + 2 * len(posts)


@dataclass
class ReadingWorkload(StatesWorkload):
    """The estimates for reading. Its speed and memory are those of the first backbone."""

    backbones: Sequence[tuple[BackboneFacts, BackboneSettings]]
    max_post_tokens: int
    # Takes tasks and posts.
    questions: Callable[[list[str], list[str]], list[Questions]]

    def __post_init__(self) -> None:
        self.shape = self.backbones[0][0].shape

    def reading(self, texts: Sequence[str], statements: Sequence[str]) -> Work:
        tokens, longest = 0, 0
        for facts, _ in self.backbones:
            lengths = [min(facts.count(text), self.max_post_tokens) for text in texts]
            tokens += _tokens(facts, lengths, list(map(facts.count, statements)))
            longest = max([longest, *lengths])
        return Work({READING_WORK: tokens}, longest)

    def stored_bytes(self, texts: int, statements: int) -> int | None:
        facts = self.backbones[0][0]
        if not facts.width:
            return None
        vectors = 1 if facts.reader == "embedding" else statements
        return texts * (statements * ANSWER_BYTES + vectors * BYTES_PER_WIDTH * facts.width)

    def training(self, posts: pd.DataFrame) -> Work:
        return Work({}, 0)

    def scoring(self, tasks: Sequence[str], posts: pd.Series, repeats: float = 1) -> Work:
        works = [self.reading(*asked) for asked in self.questions(list(tasks), list(posts))]
        tokens = sum(work.tokens[READING_WORK] for work in works)
        return Work({READING_WORK: round(repeats * tokens)}, max(work.longest for work in works))

    def memory(self, work: Work, gpu_bytes: float) -> tuple[float, float]:
        assert self.shape
        facts, settings = self.backbones[0]
        footprint = Footprint(self.shape, settings, Training(), settings.resources.gpus or 1)
        is_language = facts.reader == "language"
        budget = (footprint.fitted(gpu_bytes) if is_language else settings).token_budget
        # An encoder returns the states of all its layers, in float32 at most.
        per_token = 4 * self.shape.hidden * (3 if is_language else self.shape.layers)
        least, usual = (
            footprint.scoring(tokens, 0) + tokens * per_token for tokens in (work.longest, budget)
        )
        return least, usual
