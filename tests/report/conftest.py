import pandas as pd
import planted_users
import pytest
import yaml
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


@pytest.fixture(scope="session")
def troubled_study(tmp_path_factory):
    """It has no final system, a tie, long names, unanswered posts, and a test set that shares a user."""
    root = tmp_path_factory.mktemp("troubled")
    config = write_study(root, unlabelled=None, final={}, ensembles={}, comparisons=[])
    gold = pd.read_csv(root / "labelled.csv")
    gold.assign(risk=gold["risk"].mask(gold.index % 10 == 0, "Low"))[:110].to_csv(root / "good.csv")
    test = pd.read_csv(root / "test.csv")
    test.replace({"writerT3": "writerP3"}).to_csv(root / "test.csv", index=False)
    codebook = yaml.safe_load((root / "codebook.yaml").read_text())
    labels = {"Low": "It has <i>a pebble</i>.", "Middle": "", "High": "It has a harbour."}
    codebook["tasks"] = {"risk": codebook["tasks"]["risk"] | {"labels": labels}}
    (root / "codebook.yaml").write_text(yaml.safe_dump(codebook, sort_keys=False))
    imported = {"kind": "imported", "mix": "all", "columns": {"risk": "risk"}}
    good = imported | {"file": "good.csv", "test_file": "first_test.csv"}
    systems = {
        "hosted-model-2025_with_definitions_and_five_examples": good,
        "twin": good,
        "majority": {"kind": "majority", "mix": "all"},
        "words": {"kind": "tfidf", "mix": "all"},
        "half": {"kind": "tfidf", "mix": "all", "user_share": 0.5},
    }
    changes = {"mixes": {"all": ["risk"]}, "systems": systems, "intervals": {"resamples": 100}}
    changes["test"] = {"file": "test.csv", "systems": ["twin", "words"]}
    changes["decisions"] = {"tasks": {"risk": {"rule": "max_missed", "share": 0.001}}}
    return run(root, config | changes)


@pytest.fixture(scope="session")
def users_study(tmp_path_factory):
    root = tmp_path_factory.mktemp("users")
    posts = planted_users.timelines(18, 4)
    return run(root, planted_users.write_study(root, posts, ["risk", "topics"]))


@pytest.fixture
def show_report(visit):
    """Opens a study's report, and fails the test if the page then throws or breaks its policy."""
    pages, faults = [], []

    def opened(plan, width=1280, unfolded=False, **options):
        pages.append(page := visit(plan.folder.report, viewport={"width": width, "height": 800}, **options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        if unfolded:
            page.evaluate("document.querySelectorAll('main details').forEach(details => details.open = true)")
        return page

    yield opened
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def blank_figures(monkeypatch):
    """Skip the drawing, which is half of a report's time, in a test that looks at no figure."""
    monkeypatch.setattr(plots, "render", lambda *_, task: dict.fromkeys(plots.FIGURE_FORMATS, b""))
