"""A sentence encoder reads the post alone. Its answer is the post's likeness to the statement."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot
from transformers import AutoModel

from riskfold.core.recipes import BackboneSettings
from riskfold.llm.backbone import autocast
from riskfold.llm.loading import for_token_states, load_config, load_model
from riskfold.llm.tokenizer import framing_tokens, load_tokenizer, longest_input
from riskfold.systems.heads.batching import pad_batch
from riskfold.systems.heads.windows import Windows
from riskfold.systems.model_checks import require_token_states
from riskfold.systems.probe.readers.base import WINDOW_TOKENS, Reader, weighted_sums
from riskfold.systems.states import States

# A cosine becomes log-odds by the scale with which most sentence encoders are trained.
COSINE_SCALE = 20
# Encoders differ widely in their usual cosine, so a statement's is compared with that of this one.
EMPTY_STATEMENT = "The writer says something."


def _windows(folder: Path, max_post_tokens: int) -> Windows:
    tokenizer = load_tokenizer(folder)
    before, after = framing_tokens(tokenizer)
    count = -(-max_post_tokens // (min(WINDOW_TOKENS, longest_input(folder, tokenizer)) - 2))
    windows = Windows(folder, max_post_tokens // count, count)
    # The frame that the encoder was trained with, even if it is built from a language model.
    windows.before, windows.after = before, after
    return windows


class EmbeddingReader(Reader):
    """A state is the post's embedding. That of a long post is the mean of its windows'."""

    depths = (1 / 2, 3 / 4, 1)

    def __init__(
        self, model: Any, settings: BackboneSettings, max_post_tokens: int, windows: Windows
    ) -> None:
        super().__init__(model, settings, max_post_tokens)
        self.fast_paths.forbid()
        self._windows, self._of_statements = windows, dict[str, Tensor]()

    @classmethod
    def check(cls, folder: Path, statements: Sequence[str]) -> None:
        require_token_states(load_config(folder))
        _windows(folder, WINDOW_TOKENS)

    @classmethod
    def load(cls, folder: Path, settings: BackboneSettings, max_post_tokens: int) -> Self:
        model = for_token_states(load_model(folder, load_config(folder), settings, AutoModel))
        return cls(model, settings, max_post_tokens, _windows(folder, max_post_tokens))

    def read(self, texts: Sequence[str], statements: Sequence[str]) -> list[States]:
        asked = [EMPTY_STATEMENT, *statements]
        if new := [statement for statement in asked if statement not in self._of_statements]:
            self._of_statements |= zip(new, self._embed(new)[0][:, -1], strict=True)
        of_statements = torch.stack([self._of_statements[statement] for statement in asked])
        embeddings, is_cut = self._embed(texts)
        cosines = normalize(of_statements, dim=-1) @ normalize(embeddings[:, -1], dim=-1).T
        answers, vectors = self.stored(COSINE_SCALE * (cosines[1:] - cosines[0]), embeddings)
        return [States(of_statement, vectors, is_cut) for of_statement in answers]

    def _embed(self, texts: Sequence[str]) -> tuple[Tensor, np.ndarray]:
        """Return [texts, layers, width], and whether each text was cut."""
        posts = [self._windows.tokenise((self.settings.text_prefix or "") + text) for text in texts]
        rows = [self._windows.framed(window) for post in posts for window in post.windows]
        order, passes = [], []
        for batch in self.batches(rows):
            order += batch
            passes.append(self._pass([rows[row] for row in batch]))
        of_posts = torch.cat(passes)[np.argsort(order)].split([len(post.windows) for post in posts])
        means = torch.stack([of_windows.mean(dim=0) for of_windows in of_posts])
        return means, np.array([post.is_cut for post in posts])

    @torch.no_grad()
    def _pass(self, rows: list[list[int]]) -> Tensor:
        tokens, mask = pad_batch(rows, self._windows.padding, self.devices[0])
        with autocast(self.devices[0], self.settings):
            output = self.model(input_ids=tokens, attention_mask=mask, output_hidden_states=True)
        layers = output.get("decoder_hidden_states") or output.hidden_states
        lengths = mask.sum(dim=1)
        if self.settings.pooling == "mean":
            weights = mask / lengths[:, None]
        else:
            weights = one_hot((lengths - 1) * (self.settings.pooling == "last"), mask.shape[1]).float()
        return weighted_sums([layers[layer] for layer in self.kept_layers(len(layers) - 1)], weights)
