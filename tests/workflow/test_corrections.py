"""What a study does about the inputs that version 0.1 misread."""

import sys

import pandas as pd
import pytest

from riskfold.core.codebook import Codebook
from riskfold.plan import prepare
from riskfold.plan.frozen import content_digest
from riskfold.run.snakemake.scheduler import Scheduler


@pytest.mark.parametrize(("phrase", "was_wrong"), [("चिंता", False), ("काम का चिंत", True)])
def test_only_a_phrase_that_was_misplaced_changes_what_is_taught(phrase, was_wrong):
    codebook = Codebook(tasks={"evidence": {"kind": "spans", "prompt": "{post}"}})
    posts = pd.DataFrame({"post": ["आज काम की चिंता है", "Fine."], "evidence": [[phrase], None]})
    taught = prepare._taught(posts, ["evidence"], codebook, upgraded=True)
    assert (taught["evidence"] != content_digest(posts)) == was_wrong
    assert prepare._taught(posts, ["evidence"], codebook, upgraded=False)["evidence"] == content_digest(posts)


def test_the_profile_is_found_to_be_checked(tmp_path, monkeypatch):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm" / "config.yaml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["snakemake", "final", "--profile", "slurm", "-n"])
    assert [str(path) for path in Scheduler(None).profile_files] == ["slurm/config.yaml"]
