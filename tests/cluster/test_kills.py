import os
import random
import signal
import time

import pandas as pd
import preloaded
import pytest
from studies import finish

pytestmark = pytest.mark.xdist_group("cluster")

DIE_WHILE_SAVING = """
import os, sys

saves = 0

def die(event, arguments):
    global saves
    if event == "os.rename" and str(arguments[1]).endswith(".pt") and (saves := saves + 1) == 3:
        os.truncate(arguments[0], os.path.getsize(arguments[0]) // 2)
        os.kill(os.getpid(), 9)

sys.addaudithook(die)
"""


def test_jobs_killed_at_any_moment_end_as_unbroken_ones(study, unbroken):
    study.snakemake("fetch")
    plan = {"RISKFOLD_PLAN": str(next(study.results.glob("plans/*")))}
    (study.results / "systems/tiny_all/fold0").mkdir(parents=True)
    train = ["riskfold", "job", "train", "tiny_all", 0]
    checkpoint = study.results / "checkpoints/train/tiny_all/fold0.pt"

    finish(study.start(*train, environment=plan | study.preloaded_with(DIE_WHILE_SAVING)), -signal.SIGKILL)
    assert len(list(checkpoint.parent.iterdir())) == 2
    rng = random.Random(0)
    for _ in range(2):
        saved = checkpoint.stat().st_mtime_ns
        job = study.start(*train, environment=plan)
        while checkpoint.stat().st_mtime_ns == saved and job.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.06))
        os.killpg(job.pid, signal.SIGKILL)
        assert "Resuming after step" in finish(job, -signal.SIGKILL)
    assert "stopped from outside" in study.status()["tiny_all", 0]["cause"]

    output = finish(study.start(*train, environment=plan | preloaded.environment()))
    assert "Resuming after step" in output
    assert study.adapters()["fold0"] == unbroken.adapters()["fold0"]
    assert (
        len(
            {(folder.results / "systems/tiny_all/fold0/loss.csv").read_text() for folder in (study, unbroken)}
        )
        == 1
    )
    assert not list(checkpoint.parent.iterdir())

    score = ["riskfold", "job", "score", "tiny_all", 0, "heldout"]
    finish(study.start(*score, environment=plan | study.preloaded_with(DIE_WHILE_SAVING)), -signal.SIGKILL)
    output = finish(study.start(*score, environment=plan | preloaded.environment()))
    assert "Resuming evidence after 24 of 24 posts" in output
    for path in unbroken.results.glob("systems/tiny_all/fold0/heldout/*.parquet"):
        assert pd.read_parquet(path).equals(pd.read_parquet(study.root / path.relative_to(unbroken.root)))
