import os
import subprocess
import sys
import sysconfig
import venv

import yaml
from studies import REPOSITORY


def test_an_installed_wheel_makes_a_working_study_folder(tmp_path):
    def run(*command, cwd=tmp_path, status=0):
        done = subprocess.run(list(map(os.fspath, command)), cwd=cwd, capture_output=True, text=True)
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
