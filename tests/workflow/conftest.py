import pytest
from studies import StudyFolder, tiny_config, write_inputs


@pytest.fixture(scope="session")
def finished(tmp_path_factory, tiny_model):
    """The planted study, run to its end. Tests that change it take `study`."""
    folder = StudyFolder.of_workflow(tmp_path_factory.mktemp("a study"))
    write_inputs(folder.root, 300)
    config = tiny_config(tiny_model())
    config["training"]["epochs"] = 12
    folder.write("config.yaml", config)
    folder.snakemake()
    return folder


@pytest.fixture
def study(finished, tmp_path):
    return finished.copy(tmp_path)


@pytest.fixture
def workflow(tmp_path):
    """The shipped files, never run."""
    return StudyFolder.of_workflow(tmp_path)
