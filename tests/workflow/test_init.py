import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import yaml
from exported import SHARED
from in_process import run as run_in_process
from in_process import write_study
from studies import REPOSITORY

from riskfold.api.files import Options, predict_file
from riskfold.run.export import export_bundle

FROM_PYTHON = """
import pandas, riskfold
riskfold.Predictor.load("bundle").predict(pandas.read_csv("test.csv")["post"]).to_csv("python.csv")
"""


def assert_tiny_part_is_whole(report):
    figures = report["parts"]["tiny"]["figures"]
    assert report["machine"]["versions"]["torch"] == version("torch")
    for kind in ("qlora", "heads", "full"):
        (job,) = (job for name, job in figures.items() if name.startswith(f"tests: {kind}"))
        assert list(job["checks"]) == ["training", "scoring"]
    for kind in ("qlora", "heads"):
        reading = figures[f"{kind}: train, longest posts"]
        assert min(reading["tokens"], reading["estimated_bytes"]) > 2000
    assert figures["ratios: score factors, against stock"]["gain"] > 0


def test_an_installed_wheel_makes_a_working_study_folder_and_reads_a_bundle(tmp_path):
    def run(*command, cwd=tmp_path, status=0):
        arguments, outside = list(map(os.fspath, command)), os.environ | {"PYTHONPATH": ""}
        done = subprocess.run(arguments, cwd=cwd, env=outside, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    python, riskfold = tmp_path / "env/bin/python", tmp_path / "env/bin/riskfold"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # The other packages are borrowed. The link to this checkout is not, as it stands in a .pth file there.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in run(python, "-c", "import riskfold; print(riskfold.__file__)")

    assert "tiny" in run(riskfold, "gpu-check", "--parts", "tiny", "--out", "check.json")
    assert_tiny_part_is_whole(json.loads((tmp_path / "check.json").read_text()))

    study = tmp_path / "my study"
    run(riskfold, "init", study)
    assert "rule train" in run(python, "-m", "snakemake", "--profile", "slurm", "--dry-run", cwd=study)
    assert "6 pending" in run(riskfold, "status", cwd=study)
    assert {path.stem for path in study.glob("workflow/studies/*")} >= {"paper", "cssrs"}
    environment = yaml.safe_load((study / "envs/riskfold.yaml").read_text())
    assert environment["dependencies"][-1]["pip"][-1] == f"riskfold @ {wheel.as_uri()}"

    (study / "config.yaml").write_text("mine")
    assert "already holds" in run(riskfold, "init", study, status=2)
    assert (study / "config.yaml").read_text() == "mine"

    (source := tmp_path / "source").mkdir()
    config = write_study(source, test=None, ensembles={}, comparisons=[], intervals={"resamples": 100})
    config |= {
        "systems": {"words": {"kind": "tfidf", **SHARED}},
        "final": {"risk": "words", "factors": "words"},
    }
    run_in_process(source, config, pages=False)
    posts = shutil.copy(source / "test.csv", tmp_path)
    predict_file(source / "results", Path(posts), tmp_path / "study.csv", Options())
    export_bundle(source / "results", tmp_path / "bundle", {})
    shutil.rmtree(source)
    run(riskfold, "predict", "bundle", posts, "--out", "command.csv")
    run(python, "-c", FROM_PYTHON)
    assert (tmp_path / "command.csv").read_bytes() == (tmp_path / "study.csv").read_bytes()
    expected, found = (
        pd.read_csv(tmp_path / name).filter(like="risk") for name in ("study.csv", "python.csv")
    )
    pd.testing.assert_frame_equal(found, expected)
