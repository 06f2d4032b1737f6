import pytest
from in_process import run, write_study


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The plan of a study that has run to its end."""
    root = tmp_path_factory.mktemp("published")
    return run(root, write_study(root))
