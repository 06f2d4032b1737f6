"""New posts through the folds of the systems that share one backbone."""

import gc
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers.utils.logging import disable_progress_bar

from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.llm.backbone import Backbone
from riskfold.llm.encoding import ChatFormat, TaskEncoder
from riskfold.llm.scoring import score_remaining
from riskfold.predict.predictor import Predictor
from riskfold.run.encoder_jobs import encoder_table
from riskfold.run.gpu_jobs import prediction_table
from riskfold.systems.encoder_model import Encoder
from riskfold.systems.kinds import EncoderEntry

# A system, a task, and one fold's prediction table.
Answered = Iterator[tuple[str, str, pd.DataFrame]]


class BackboneRun:
    def __init__(
        self,
        predictor: Predictor,
        folder: Path,
        device: str | None,
        posts: Mapping[str, str],
        advance: Callable[[int], None],
    ) -> None:
        self._predictor, self._plan, self._folder = predictor, predictor.plan, folder
        self._device, self._posts, self._advance = device, posts, advance
        # That of loading weights would break into ours.
        disable_progress_bar()

    def answer(self, backbone: str) -> Answered:
        def of_kind(kind: str) -> list[str]:
            return [
                name
                for name in self._plan.lineup.systems_on(backbone, kind)
                if name in self._predictor.systems
            ]

        try:
            yield from self._with_shared_weights(of_kind("zero_shot"), of_kind("qlora"))
            for name in of_kind("full"):
                for fold in self._plan.folds:
                    yield from self._score(self._load(name, self._plan.folder.model(name, fold)), name, fold)
            for name in of_kind("encoder"):
                yield from self._encode(name)
        except torch.OutOfMemoryError:
            raise Refusal(f"{backbone} does not fit in this GPU's memory. Use a larger one.") from None

    def _settings(self, name: str) -> Any:
        settings = self._predictor.systems[name].backbone_settings(self._plan.study)
        return settings.model_copy(update={"device": self._device or settings.device})

    def _load(self, name: str, folder: Path) -> Backbone:
        # The last model's weights must be gone before the next one's come.
        gc.collect()
        return Backbone.load(folder, self._settings(name))

    def _with_shared_weights(self, untrained: list[str], adapted: list[str]) -> Answered:
        if not (untrained or adapted):
            return
        backbone = self._load([*untrained, *adapted][0], self._folder)
        for name in untrained:
            yield from self._score(backbone, name, NO_FOLD)
        for name in adapted:
            for fold in self._plan.folds:
                backbone.load_adapter(self._plan.folder.adapter(name, fold))
                yield from self._score(backbone, name, fold)

    @cached_property
    def _chat(self) -> ChatFormat:
        return ChatFormat.load(self._folder)

    def _score(self, backbone: Backbone, name: str, fold: int) -> Answered:
        cut = self._predictor.systems[name].training.max_post_tokens
        for task in self._predictor.tasks_of(name):
            encoder = TaskEncoder(self._plan.codebook.tasks[task], self._chat, cut)
            answers: dict[str, Any] = {}
            shown = 0
            for _ in score_remaining(backbone, encoder, self._posts, self._plan.study.scoring, answers):
                self._advance(len(answers) - shown)
                shown = len(answers)
            yield name, task, prediction_table(encoder, self._posts, answers, fold, "unlabelled")

    def _encode(self, name: str) -> Answered:
        entry, (task_name,) = self._predictor.systems[name].entry, self._predictor.tasks_of(name)
        assert isinstance(entry, EncoderEntry)
        task, posts = self._plan.codebook.tasks[task_name], self._posts
        encoder = Encoder(self._folder, self._settings(name), task, entry.training)
        encoded = list(map(encoder.encode, posts.values()))
        for fold in self._plan.folds:
            encoder.load(self._plan.folder.model(name, fold))
            answers = dict(zip(posts, encoder.read(encoded), strict=True))
            self._advance(len(posts))
            yield name, task_name, encoder_table(task, posts, answers, fold, "unlabelled")
