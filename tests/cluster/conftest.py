import os

import pytest
from studies import StudyFolder

from slurm import PROGRAMS, cluster


@pytest.fixture(scope="session")
def slurm():
    if missing := [name for name, path in PROGRAMS.items() if not path]:
        stop = pytest.fail if os.environ.get("RISKFOLD_TEST_SLURM") == "required" else pytest.skip
        stop(f"SLURM is not installed: no {', '.join(missing)}")
    with cluster() as running:
        yield running


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, tiny_model):
    """The small study, run locally with nothing in its way."""
    study = StudyFolder.small(tmp_path_factory.mktemp("unbroken"), tiny_model())
    study.snakemake()
    return study


@pytest.fixture
def study(tmp_path, tiny_model):
    return StudyFolder.small(tmp_path, tiny_model())
