import shutil

import pytest
from exported import export_study


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A folder with a finished study in `results`, its `bundle`, and its files. Do not change it."""
    return export_study(tmp_path_factory.mktemp("exported"))


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported / "bundle", tmp_path / "a bundle")
