"""Everything that a real job does, on the study's longest examples, in minutes."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from riskfold.llm.backbone import Backbone
from riskfold.llm.encoding import Example
from riskfold.llm.scoring import score_posts
from riskfold.llm.training import train
from riskfold.plan.plan import Plan
from riskfold.plan.throughput import TRAINING, scoring_of
from riskfold.run.encoder_jobs import load_encoder
from riskfold.run.gpu_jobs import prediction_table, train_whole
from riskfold.run.loaded import ModelJob, running
from riskfold.study.lineup import System
from riskfold.systems.encoder_model import EncoderRun
from riskfold.systems.kinds import EncoderEntry

log = logging.getLogger(__name__)

SMOKE_STEPS = 2
SMOKE_POSTS = 4


def run_smoke(plan: Plan, backbone: str) -> None:
    systems = plan.lineup.systems_on(backbone, "qlora", "zero_shot").values()
    largest = max(
        systems, key=lambda one: (one.is_trained, one.training.max_post_tokens, one.training.lora_rank)
    )
    system = _shortened(replace(largest, tasks=list({task for one in systems for task in one.tasks})))
    with running(plan, plan.smoke_job(backbone), system) as work:
        model, checkpoint, details = work.load_backbone(), work.checkpoint(seconds_between=0), {}
        checkpoint.remove()
        if system.is_trained:
            examples = _longest_step(work)
            model.add_adapter(system.training)
            started = time.monotonic()
            with work.timing(TRAINING, model):
                steps = list(train(model, examples, system.training, checkpoint))
            seconds = (time.monotonic() - started) / len(steps)
            log.info("A step of the longest examples takes %.1f s.", seconds)
            details = {"seconds_per_longest_step": round(seconds, 2), "loss": steps[0].loss}
            with TemporaryDirectory(dir=plan.folder.root) as scratch:
                model.save_adapter(Path(scratch), work.commit)
        _score_longest(work, model)
        work.finish(checkpoint, model, **details)


def run_system_smoke(plan: Plan, name: str) -> None:
    """For a system that trains all its weights."""
    system = _shortened(plan.lineup.systems[name])
    with (
        running(plan, plan.system_smoke_job(name), system) as work,
        TemporaryDirectory(dir=plan.folder.root) as scratch,
    ):
        output = Path(scratch)
        if isinstance(system.entry, EncoderEntry):
            encoder, (task,) = load_encoder(work), system.tasks
            encoder.recipe = encoder.recipe.model_copy(update={"epochs": SMOKE_STEPS})
            posts = plan.posts("heldout").dropna(subset=task)
            longest = _longest_posts(posts)
            examples = encoder.examples(list(posts["post"]), list(posts[task]))
            examples.sort(key=lambda example: len(example.encoded.tokens))
            step = examples[-encoder.recipe.examples_per_step :]
            list(EncoderRun(encoder, step, list(longest["post"]), list(longest[task])).train())
            encoder.save(output)
            work.finish(work.checkpoint(), encoder)
        else:
            reports = train_whole(work, _longest_step(work), output, output / "loss.csv", None)
            _score_longest(work, model := work.load_backbone(output))
            work.finish(work.checkpoint(), model, processes=reports)


def _shortened(system: System) -> System:
    return replace(system, training=system.training.model_copy(update={"epochs": SMOKE_STEPS}))


def _longest_step(work: ModelJob) -> list[Example]:
    examples, _ = work.examples(work.plan.posts("heldout"))
    examples.sort(key=lambda example: len(example.trunk) + len(example.branch))
    return examples[-work.system.training.examples_per_step :]


def _longest_posts(posts: pd.DataFrame) -> pd.DataFrame:
    return posts.loc[posts["post"].str.len().nlargest(SMOKE_POSTS).index]


def _score_longest(work: ModelJob, model: Backbone) -> None:
    posts = _longest_posts(work.plan.posts("heldout"))["post"].to_dict()
    for task, encoder in work.encoders.items():
        with work.timing(scoring_of(task), model):
            answers = score_posts(model, encoder, posts, work.plan.study.scoring)
        prediction_table(encoder, posts, answers, 0, "heldout")
    log.info("%s works.", work.settings.model)
