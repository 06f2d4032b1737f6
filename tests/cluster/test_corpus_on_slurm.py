import json
import shutil
from pathlib import Path

import pandas as pd
import preloaded
import pytest
from dumps import shard_mb, write_dump
from planted import planted_posts
from studies import finish, wait_until

from riskfold.api.files import Options, predict_file

pytestmark = pytest.mark.xdist_group("cluster")

# The first shard's job hangs once, before it saves its second fold, and writes down its id.
HOLD = """
import asyncio, os, sys, time

def hold(event, arguments):
    if event == "os.rename" and "fold1.batch0" in str(arguments[1]) and os.path.exists("hold"):
        os.rename("hold", "holding")
        open("held", "w").write(os.environ["SLURM_JOB_ID"])
        time.sleep(900)

if sys.argv[-1].endswith("1-of-00002"):
    sys.addaudithook(hold)
asyncio.sleep = lambda seconds, sleep=asyncio.sleep: sleep(min(seconds, 1))
"""


def test_a_corpus_runs_in_shards_outlasts_scancel_and_equals_predict(slurm, unbroken, tmp_path):
    study, dump = unbroken.copy(tmp_path), tmp_path / "RC_2021.zst"
    write_dump(dump, planted_posts(40, 5, "C"), ["2021-01"] * 40)

    def add_corpus(config):
        config["corpus"] = {"files": "RC_*.zst", "shard_mb": shard_mb(dump, 2), "cpu_partition": "usual"}
        config["backbones"]["tiny"]["resources"] = {"gpus": 1, "threads": 1}

    def edit_profile(profile):
        profile["default-resources"] |= {"slurm_partition": "accelerated"}
        profile |= {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}

    def riskfold_plan():
        process = study.start("riskfold", "plan", "--json", environment=preloaded.environment())
        return json.loads(finish(process))["corpus"]["systems"][0]

    study.edit("config.yaml", add_corpus)
    study.edit("profiles/slurm/config.yaml", edit_profile)
    estimate = riskfold_plan()
    assert (estimate["jobs"], estimate["posts"], estimate["source"]) == (2, 40, "jobs")
    assert estimate["tokens"] > 0

    (tmp_path / "hold").touch()
    environment = slurm.environment | study.on_start_up(preloaded.client_code(hook=HOLD))
    controller, held = (
        study.start("snakemake", "--profile", "slurm", "corpus", environment=environment),
        tmp_path / "held",
    )
    wait_until(lambda: (held.exists() and held.read_text()) or controller.poll() is not None, 900)
    assert controller.poll() is None, finish(controller)
    slurm("scancel", held.read_text())
    finish(controller)

    jobs = sorted(
        (job["Comment"].split("_")[2], job["JobState"], job["Partition"]) for job in slurm.jobs(study)
    )
    assert jobs == [
        ("read", "COMPLETED", "usual"),
        ("score", "CANCELLED", "accelerated"),
        *[("score", "COMPLETED", "accelerated")] * 2,
    ]
    first, _ = sorted(study.results.glob("logs/corpus/score/tiny_all/*.log"))
    assert "Resuming fold 0 after 1 of 1 batches" in first.read_text()
    home = study.results / "scored_corpus"
    predict_file(study.results, dump, tmp_path / "predicted.parquet", Options())
    expected = pd.read_parquet(tmp_path / "predicted.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(home / "dataset")[list(expected)], expected, atol=1e-5)
    assert set(pd.read_csv(study.results / "tables/prevalence.csv")["month"]) == {"all", "2021-01"}
    assert riskfold_plan()["jobs"] == 0
    records = [json.loads(path.read_text()) for path in home.glob("scores/tiny_all/*/record.json")]
    assert [list(record["fast_paths"]["checks"]) for record in records] == [["scoring"]] * 2

    # A lost shard and an added file are all that runs.
    lost, kept = sorted(home.glob("scores/tiny_all/*"))
    shutil.move(lost, tmp_path / "lost")
    write_dump(tmp_path / "RC_2022.zst", planted_posts(3, 6, "D"), ["2022-01"] * 3)
    planned = study.planned("corpus")
    assert sorted(job[0].removeprefix("corpus_") for job in planned) == [
        "answer", "answer", "corpus", "read", "score", "score", "summary",
    ]  # fmt: skip
    assert not any(kept.name in job for job in planned)

    # Another rule and other dates need no model, and a plain run leaves no answer of the former rule.
    shutil.move(tmp_path / "lost", lost)
    Path(tmp_path / "RC_2022.zst").unlink()
    study.edit(
        "config.yaml", lambda config: config.update(decisions={"tasks": {"factors": {"rule": "half"}}})
    )
    study.edit("config.yaml", lambda config: config["corpus"].update(date_column=False))
    study.snakemake("results/tiny/predictor.json")
    assert [*home.glob("dataset/*"), *study.results.glob("tables/prevalence.*")] == []
    assert study.planned_rules("corpus") == {
        "corpus_read": 1,
        "corpus_answer": 2,
        "corpus_summary": 1,
        "corpus": 1,
    }
