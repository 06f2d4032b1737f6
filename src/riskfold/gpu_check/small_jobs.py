"""Whole jobs on a small model, which load, compare, train, resume, save, load again and score."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from riskfold.core.codebook import load_codebook
from riskfold.gpu_check.posts import CODEBOOK, as_table, by_row_id, invent_posts
from riskfold.gpu_check.random_models import SMALL_FAMILIES, save_small_model
from riskfold.gpu_check.results import CheckResult, CheckResults, agreement
from riskfold.llm.checkpoints import Checkpoint
from riskfold.llm.fast.choice import describe_error
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup
from riskfold.systems.base import System
from riskfold.systems.workspace import FAST_PATHS, Workspace

log = logging.getLogger(__name__)

TRAINING_WORDS, SCORING_WORDS = [120, 60, 30, 15] * 2, [90, 40, 10]


@dataclass(frozen=True)
class SmallJob:
    """A kind of system on one family of models."""

    kind: str
    family: str = "qwen2"
    dtype: str = "bfloat16"
    quantisation: str = "nf4"
    gpus: int = 1

    def __str__(self) -> str:
        return f"{self.kind} on {self.family}, {self.dtype}, quantisation {self.quantisation}"

    def _system(self, model: Path) -> System:
        codebook = load_codebook(CODEBOOK)
        backbone = {"model": str(model), "dtype": self.dtype, "quantisation": self.quantisation}
        processes = {"processes": self.gpus} if self.kind == "full" else {}
        keys = {
            "study": "check",
            "codebook": CODEBOOK,
            # Never read: the job is handed its posts.
            "labelled": "posts.csv",
            "backbones": {"small": backbone | {"resources": {"gpus": self.gpus}}},
            "mixes": {"all": list(codebook.tasks)},
            "systems": {"job": {"kind": self.kind, "backbone": "small", "mix": "all"} | processes},
            "training": {"examples_per_step": 4},
            "scoring": {"max_new_tokens": 8},
        }
        return Lineup(Study.model_validate(keys), codebook).systems["job"]

    def run(self, scratch: Path) -> CheckResult:
        if not (model := scratch / self.family).exists():
            save_small_model(model, self.family)
        system, folder = self._system(model), Path(mkdtemp(dir=scratch))
        posts = as_table(invent_posts(TRAINING_WORDS, system.codebook))
        work = Workspace(
            fold=0,
            fold_count=1,
            folder=folder,
            loss_log=folder / "loss.csv",
            replies=folder,
            training_posts=posts.copy,
            given_answers=pd.DataFrame,
            base_model=model,
            is_smoke=True,
        )
        system.fit(
            posts, replace(work, checkpoint=Checkpoint(folder / "state.pt", "check", 0, is_trial=True))
        )
        new_posts = by_row_id(invent_posts(SCORING_WORDS, system.codebook, seed=1))
        system.open(work).score(system.tasks, new_posts, "heldout")
        if (used := work.record["devices"]) != self.gpus:
            return CheckResult(str(self), {}, [f"it used {used} of {self.gpus} GPUs"])
        return agreement(str(self), work.record[FAST_PATHS])


def run_jobs(jobs: list[SmallJob], scratch: Path) -> CheckResults:
    for job in jobs:
        try:
            yield job.run(scratch)
        except Exception as error:
            log.warning("%s:", job, exc_info=True)
            yield CheckResult(str(job), {}, [describe_error(error)])


EACH_KIND = [SmallJob("qlora"), SmallJob("heads"), SmallJob("probe"), SmallJob("full", quantisation="none")]
EACH_FAMILY = [
    *(SmallJob(kind, family) for family in SMALL_FAMILIES for kind in ("qlora", "heads", "probe")),
    SmallJob("qlora", quantisation="none"),
    SmallJob("qlora", dtype="float32", quantisation="none"),
    SmallJob("full", quantisation="none"),
]
ON_TWO_GPUS = [replace(job, gpus=2) for job in EACH_KIND]
