"""A language-model system at work: its loaded backbone, its training examples and its scorer."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core.codebook import SpansTask
from riskfold.core.predictions import Output
from riskfold.core.recipes import Training
from riskfold.llm.backbone import Backbone
from riskfold.llm.chat import Example
from riskfold.llm.loading import quantised_share
from riskfold.llm.quantised import load_quantised
from riskfold.systems.devices import loading, on_device, timed
from riskfold.systems.language.encoding import TaskEncoder, task_encoders
from riskfold.systems.language.scoring import check_fast_paths, extract_spans, score_remaining
from riskfold.systems.language.system import LanguageModel
from riskfold.systems.language.workload import scoring_work
from riskfold.systems.pretrained import SMOKE_STEPS, training_targets
from riskfold.systems.workspace import POSTS_CUT, Posts, Scorer, Workspace

log = logging.getLogger(__name__)


def load_backbone(system: LanguageModel, work: Workspace, folder: Path | None = None) -> Backbone:
    """Return the base model without an adapter, or else the whole model in `folder`."""
    load = Backbone.load
    if not folder and work.quantised_model:
        folder, load = work.quantised_model, load_quantised
        log.info("Loading the quantised copy in %s", folder)
    folder, settings = folder or work.base_model, system.settings_in(work)
    assert folder
    key = folder, settings.model_dump_json()
    backbone = loading(lambda: work.last_model.get(key, lambda: load(folder, settings)), settings, work)
    backbone.remove_adapter()
    share = work.record["quantised_share"] = round(quantised_share(backbone.model), 3)
    if settings.quantisation == "nf4" and share < 0.5:
        log.warning(
            "Only %.0f%% of its weights are quantised: embeddings and experts cannot be.", 100 * share
        )
    return backbone


def _encoders(system: LanguageModel, work: Workspace) -> dict[str, TaskEncoder]:
    assert work.base_model
    return task_encoders(work.base_model, system.codebook, system.tasks, system.max_post_tokens)


def training_plan(
    system: LanguageModel, posts: pd.DataFrame, work: Workspace
) -> tuple[list[Example], Training]:
    """Return the examples to learn, and the recipe. For `smoke`, one step of the longest, taken twice."""
    examples, counts = list[Example](), {}
    for task, encoder in _encoders(system, work).items():
        usable = training_targets(task, list(posts["post"]), posts[task], encoder.example)
        examples += usable.values()
        counts[task] = len(usable)
    cut = sum(encoder.visible(post) != post for post in posts["post"])
    log.info("%d examples from %d posts, %d of them cut to length", len(examples), len(posts), cut)
    if work.is_smoke:
        examples.sort(key=lambda example: len(example.trunk) + len(example.branch))
        longest = examples[-system.training.examples_per_step :]
        return longest, system.training.model_copy(update={"epochs": SMOKE_STEPS})
    work.record.update({"examples": counts, POSTS_CUT: cut})
    return examples, system.training


class LanguageScorer(Scorer):
    """A scorer that prompts a loaded backbone. With a checkpoint, it resumes from its saved answers."""

    def __init__(self, system: LanguageModel, work: Workspace, backbone: Backbone) -> None:
        super().__init__(system.codebook, work)
        self._backbone, self._settings = backbone, system.study.scoring
        self._encoders = _encoders(system, work)
        # Per task and row id. A checkpoint belongs to one job, and so to one set of posts.
        self._saved: dict[str, dict[str, Any]] = (work.checkpoint and work.checkpoint.load()) or {}

    def is_cut(self, post: str) -> bool:
        return any(encoder.visible(post) != post for encoder in self._encoders.values())

    def outputs(self, task: str, posts: Posts) -> Mapping[str, Output]:
        encoder, checkpoint = self._encoders[task], self.work.checkpoint
        answers = self._saved.setdefault(task, {}) if checkpoint else {}
        self.work.record[POSTS_CUT] = sum(encoder.visible(post) != post for post in posts.values())
        if answers:
            log.info("Resuming %s after %d of %d posts", task, len(answers), len(posts))

        def score() -> None:
            for count in score_remaining(self._backbone, encoder, posts, self._settings, answers):
                self.work.advance(count)
                if checkpoint:
                    checkpoint.save_if_due(lambda: self._saved)

        with on_device(self._backbone.settings, self.work):
            check_fast_paths(self._backbone, encoder, posts, self._settings)
        with timed(scoring_work(task), self._backbone, self.work):
            self._backbone.fast_paths.with_fallback(score)
        if isinstance(encoder.task, SpansTask):
            return {row_id: extract_spans(encoder, post, answers[row_id]) for row_id, post in posts.items()}
        return answers
