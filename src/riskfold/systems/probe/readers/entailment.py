"""An entailment model reads the post as its premise, and a statement as its hypothesis."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.llm.backbone import autocast
from riskfold.llm.families import RUN_AS_ENCODER
from riskfold.llm.loading import load_config, load_model
from riskfold.llm.tokenizer import load_tokenizer, longest_input, plain_tokenizer
from riskfold.systems.heads.batching import pad_batch
from riskfold.systems.probe.readers.base import WINDOW_TOKENS, Reader, weighted_sums
from riskfold.systems.states import States


def entailment_class(config: Any) -> int | None:
    """Return the number of the class that a classifier calls entailment, if it has one."""
    names = config.id2label.items()
    return next((int(number) for number, name in names if name.lower().startswith("entail")), None)


class PairFormat:
    """How a model's tokenizer frames two texts. A post that holds [SEP] or </s> stays text."""

    def __init__(self, folder: Path) -> None:
        tokenizer = load_tokenizer(folder)
        if not tokenizer.is_fast or tokenizer.pad_token_id is None:
            raise Refusal("an entailment model needs a tokenizer.json, and a token for padding.")
        self._plain, self.padding = plain_tokenizer(tokenizer), tokenizer.pad_token_id
        pair = tokenizer("a", "a", return_special_tokens_mask=True)
        places = [place for place, is_added in enumerate(pair["special_tokens_mask"]) if not is_added]
        first, second = places[: len(places) // 2], places[len(places) // 2 :]
        tokens = pair["input_ids"]
        self.before, self.between = tokens[: first[0]], tokens[first[-1] + 1 : second[0]]
        self.after = tokens[second[-1] + 1 :]
        types = pair.get("token_type_ids", [0])
        # BERT marks the second text with a type of its own. This counts the tokens before it that have it.
        self.typed_early: int | None = sum(types[: second[0]]) if any(types) else None
        self._room = min(WINDOW_TOKENS, longest_input(folder, tokenizer)) - len(tokens) + len(places)

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text).ids

    def hypothesis(self, statement: str) -> list[int]:
        if not 0 < len(tokens := self.encode(statement)) <= self._room // 2:
            raise Refusal(
                f"it reads statements of 1 to {self._room // 2} tokens, and the one that begins "
                f"{statement[:40]!r} has {len(tokens)}. Give that label a shorter one, under `statements`."
            )
        return tokens

    def rows(self, post: list[int], hypothesis: list[int]) -> list[list[int]]:
        """Return a row for each of the equal windows in which the post fits beside the hypothesis."""
        count = max(1, -(-len(post) // (self._room - len(hypothesis))))
        ends = [len(post) * number // count for number in range(count + 1)]
        return [
            [*self.before, *post[start:end], *self.between, *hypothesis, *self.after]
            for start, end in pairwise(ends)
        ]


class EntailmentReader(Reader):
    """A state is the mean over the statement's tokens. Of a long post, the most supporting window counts."""

    # The last layers hold little but the model's own answer.
    depths = (2 / 3, 3 / 4, 5 / 6)

    def __init__(
        self, model: Any, settings: BackboneSettings, max_post_tokens: int, pairs: PairFormat
    ) -> None:
        super().__init__(model, settings, max_post_tokens)
        self.fast_paths.forbid()
        self._pairs = pairs

    @classmethod
    def check(cls, folder: Path, statements: Sequence[str]) -> None:
        config = load_config(folder)
        if entailment_class(config) is None or config.num_labels < 2:
            raise Refusal(
                f"it is a classifier of {', '.join(list(config.id2label.values())[:5])}, and has no class "
                "named entailment. If one is that, name it so under `id2label` in its config.json."
            )
        if config.model_type in RUN_AS_ENCODER:
            raise Refusal(f"a probe cannot read with the classifier of a {config.model_type} model.")
        pairs = PairFormat(folder)
        for statement in statements:
            pairs.hypothesis(statement)

    @classmethod
    def load(cls, folder: Path, settings: BackboneSettings, max_post_tokens: int) -> Self:
        model = load_model(folder, load_config(folder), settings, AutoModelForSequenceClassification)
        return cls(model, settings, max_post_tokens, PairFormat(folder))

    def read(self, texts: Sequence[str], statements: Sequence[str]) -> list[States]:
        posts, hypotheses = list(map(self._pairs.encode, texts)), map(self._pairs.hypothesis, statements)
        rows, lengths, ends = list[list[int]](), list[int](), [0]
        for hypothesis in hypotheses:
            for post in posts:
                windows = self._pairs.rows(post[: self.max_post_tokens], hypothesis)
                rows += windows
                lengths += [len(hypothesis)] * len(windows)
                ends.append(len(rows))
        answers, vectors = self.read_rows(rows, lengths)
        best = np.array([start + answers[start:end].argmax() for start, end in pairwise(ends)])
        is_cut = np.array([len(post) > self.max_post_tokens for post in posts])
        return [
            States(answers[chosen], vectors[chosen], is_cut) for chosen in np.split(best, len(statements))
        ]

    def read_rows(
        self, rows: list[list[int]], hypothesis_lengths: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's answer and vectors."""
        order, passes = [], []
        for batch in self.batches(rows):
            order += batch
            passes.append(
                self._pass([rows[row] for row in batch], [hypothesis_lengths[row] for row in batch])
            )
        answers, vectors = (torch.cat(parts)[np.argsort(order)] for parts in zip(*passes, strict=True))
        return self.stored(answers, vectors)

    @torch.inference_mode()
    def _pass(self, rows: list[list[int]], hypothesis_lengths: list[int]) -> tuple[Tensor, Tensor]:
        pairs, device = self._pairs, self.devices[0]
        tokens, mask = pad_batch(rows, pairs.padding, device)
        places, lengths = torch.arange(tokens.shape[1], device=device), tokens.new_tensor(hypothesis_lengths)
        ends = mask.sum(dim=1, keepdim=True) - len(pairs.after)
        starts = ends - lengths[:, None]
        types = {}
        if pairs.typed_early is not None:
            types["token_type_ids"] = mask * (places >= starts - pairs.typed_early)
        with autocast(device, self.settings):
            output = self.model(input_ids=tokens, attention_mask=mask, output_hidden_states=True, **types)
        logits, entailed = output.logits.float(), entailment_class(self.model.config)
        others = logits[:, [number for number in range(logits.shape[1]) if number != entailed]]
        # BART's decoder reads the same tokens, one place later.
        is_shifted = self.model.config.is_encoder_decoder
        layers = output.decoder_hidden_states if is_shifted else output.hidden_states
        of_statement = (places >= starts + is_shifted) & (places < ends + is_shifted)
        kept = [layers[layer] for layer in self.kept_layers(len(layers) - 1)]
        answers = logits[:, entailed] - others.logsumexp(dim=1)
        return answers.cpu(), weighted_sums(kept, of_statement / lengths[:, None])
