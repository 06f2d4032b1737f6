import pytest
from in_process import run, write_study
from paper_sized import reported_demo, reported_paper

from riskfold.report.figures import plots


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The plan of a study that has run to its end."""
    root = tmp_path_factory.mktemp("published")
    return run(root, write_study(root))


@pytest.fixture(scope="session")
def paper_study(tmp_path_factory):
    """The plan of a study with all the paper's systems. Its tests belong in the group `published`."""
    return reported_paper(tmp_path_factory.mktemp("paper"))


@pytest.fixture(scope="session")
def demo_study(tmp_path_factory):
    return reported_demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture
def blank_figures(monkeypatch):
    """Skip the drawing, which is half of a report's time, in a test that looks at no figure."""
    monkeypatch.setattr(plots, "render", lambda *_, task: dict.fromkeys(plots.FIGURE_FORMATS, b""))
