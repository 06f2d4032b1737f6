"""A language model reads the post once, as the trunk of a prefix tree, with a branch for each statement."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import ChatFormat, Example, shared_start
from riskfold.llm.packing import Tree, split_by_budget
from riskfold.llm.tokenizer import longest_input
from riskfold.systems.probe.readers.base import Reader
from riskfold.systems.states import States

INSTRUCTION = "Read the post, and answer Yes or No: is the statement after it true of the post?"
# A post leaves this much of the model's context to the instruction and a statement, or else half of it.
QUESTION_TOKENS = 512


class Question:
    """The conversation in which a model is asked whether a statement is true of a post."""

    def __init__(self, folder: Path) -> None:
        self.chat = ChatFormat.load(folder)
        context = longest_input(folder, self.chat.tokenizer)
        self._question_room = min(QUESTION_TOKENS, context // 2)
        self.post_room = context - self._question_room
        yes, no = (self.chat.conversation(self.text("a", "a"), word) for word in ("Yes", "No"))
        shared = len(shared_start([yes, no]))
        # The tokens at which the two answers part, and how many tokens of "Yes" there are from there on.
        self.yes, self.no, self._answer_length = yes[shared], no[shared], len(yes) - shared

    @staticmethod
    def text(post: str, statement: str) -> str:
        return f"{INSTRUCTION}\n\nPost:\n{post}\n\nStatement: {statement}\nYes or No?"

    def tokens(self, post: str, statement: str) -> list[int]:
        """Return the tokens up to the answer's first, which is there only to be predicted."""
        tokens = self.chat.conversation(self.text(post, statement), "Yes")
        return tokens[: len(tokens) - self._answer_length + 1]

    def check(self, statement: str) -> None:
        self.chat.check(self.text("a", statement), "Yes")
        if len(self.tokens("a", statement)) > self._question_room:
            raise Refusal(
                f"the statement that begins {statement[:40]!r} is too long. "
                "Give that label a shorter one, under `statements`."
            )


class LanguageReader(Reader):
    """A state is that of the token which predicts the answer. A long post is cut."""

    depths = (1 / 2, 2 / 3, 5 / 6)

    def __init__(self, backbone: Backbone, max_post_tokens: int, question: Question) -> None:
        self._backbone, self._question = backbone, question
        self.model, self.settings, self.devices = backbone.model, backbone.settings, backbone.devices
        self.max_post_tokens = min(max_post_tokens, question.post_room)
        self.fast_paths, self.useful_tokens = backbone.fast_paths, 0

    @classmethod
    def check(cls, folder: Path, statements: Sequence[str]) -> None:
        question = Question(folder)
        for statement in statements:
            question.check(statement)

    @classmethod
    def load(cls, folder: Path, settings: BackboneSettings, max_post_tokens: int) -> Self:
        return cls(Backbone.load(folder, settings), max_post_tokens, Question(folder))

    def read(self, texts: Sequence[str], statements: Sequence[str]) -> list[States]:
        posts = [self._question.chat.cut(text, self.max_post_tokens) for text in texts]
        examples = [example for post in posts for example in self._examples(post, statements)]
        longest = max(examples, key=lambda example: len(example.trunk) + len(example.branch))
        self._check_fast_paths([*longest.trunk, *longest.branch])
        answers, vectors = self.fast_paths.with_fallback(lambda: self.stored(*self._read_examples(examples)))
        is_cut, count = (
            np.array([post != text for post, text in zip(posts, texts, strict=True)]),
            len(statements),
        )
        return [States(answers[first::count], vectors[first::count].copy(), is_cut) for first in range(count)]

    def _examples(self, post: str, statements: Sequence[str]) -> list[Example]:
        rows = [self._question.tokens(post, statement) for statement in statements]
        trunk = tuple(shared_start([row[:-2] for row in rows]))
        return [Example(trunk, row[len(trunk) :], [len(row) - len(trunk) - 1]) for row in rows]

    def _check_fast_paths(self, longest: list[int]) -> None:
        self._backbone.prepare_for_length(len(longest))
        if not self.fast_paths.are_on:
            return
        trunk = tuple(longest[:8])
        rows = self.fast_paths.trial_rows(len(trunk), [longest], len(longest))
        examples = [Example(trunk, row, [len(row) - 1]) for row in rows]

        def trial() -> Iterator[tuple[Tensor, None]]:
            yield self._read_examples(examples, is_trial=True)[1].flatten(1), None

        self.fast_paths.check("reading", len(trunk) + len(rows[0]), trial)
        self.fast_paths.choose(len(longest))

    @torch.no_grad()
    def _read_examples(self, examples: list[Example], is_trial: bool = False) -> tuple[Tensor, Tensor]:
        if self.fast_paths.are_on:
            groups = list(split_by_budget(examples, self.pass_tokens))
        else:
            groups = [[example] for example in examples]
        trees = list(map(Tree, groups))
        self.useful_tokens += 0 if is_trial else sum(len(tree.tokens) for tree in trees)
        places = {id(example): place for place, example in enumerate(ex for group in groups for ex in group)}
        order = [places[id(example)] for example in examples]
        answers, vectors = zip(*map(self._pass, trees), strict=True)
        return torch.cat(answers)[order], torch.cat(vectors)[order]

    def _pass(self, tree: Tree) -> tuple[Tensor, Tensor]:
        backbone, yes, no = self._backbone, self._question.yes, self._question.no
        layers = self.kept_layers(self.model.config.num_hidden_layers)
        with backbone.autocast(), backbone.exact_logits([yes, no]):
            output = self.model(
                input_ids=backbone.tensor(tree.tokens)[None],
                position_ids=backbone.tensor(tree.positions)[None],
                logits_to_keep=backbone.tensor(tree.readouts),
                output_hidden_states=layers,
                use_cache=False,
                **({"layout": tree} if self.fast_paths.are_on else {}),
            )
        # A model that ignores logits_to_keep returns every position.
        logits = output.logits[0]
        logits = logits if len(logits) == len(tree.readouts) else logits[tree.readouts]
        vectors = [output.hidden_states[layer][0, tree.readouts].float().cpu() for layer in layers]
        return (logits[:, yes] - logits[:, no]).float().cpu(), torch.stack(vectors, dim=1)
