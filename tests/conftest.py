import gc
import logging
import os
import shutil
import signal
from pathlib import Path

import preloaded
import pytest
from hypothesis import settings

from riskfold.core.codebook import load_codebook

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
# Tests run side by side, on models too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# By default the collector walks the million objects of torch and transformers again and again.
gc.set_threshold(50_000)


# These take longest or mostly wait, so they start first and no core idles at the end.
FIRST_GROUPS = [
    *("cluster", "paper", "finished", "workflow/test_init", "recipes", "published", "kinds", "full", "store"),
    *("workflow/test_fetch", "workflow/test_public_studies", "workflow/test_official_split", "strong"),
]


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the runs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Or xdist would start the groups with the most tests first.
    config.option.loadscopereorder = False
    if config.getoption("numprocesses", None):
        os.environ[preloaded.SERVER_VARIABLE] = str(preloaded.start_server())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep each group on one worker, which builds its fixtures once. By default a file is a group."""
    groups = {name: [] for name in FIRST_GROUPS}
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            file = item.nodeid.partition("::")[0]
            item.add_marker(pytest.mark.xdist_group(file.removeprefix("tests/").removesuffix(".py")))
        groups.setdefault(item.get_closest_marker("xdist_group").args[0], []).append(item)
    if hasattr(config, "workerinput"):
        items[:] = [item for group in groups.values() for item in group]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def cup():
    return load_codebook("cup2026")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("RISKFOLD_TEST_DATA")):
        pytest.skip("RISKFOLD_TEST_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny random model of an architecture."""
    from tiny import save_model

    root = tmp_path_factory.mktemp("models")

    def folder(architecture="qwen2"):
        if not (root / architecture).exists():
            save_model(root / architecture, architecture)
        return root / architecture

    return folder


@pytest.fixture(scope="session")
def program():
    """Gives the path of a program that tests need. In CI none may be missing."""

    def find(name):
        if not (path := shutil.which(name)):
            assert not os.environ.get("RISKFOLD_TEST_PROGRAMS"), f"{name} is not installed"
            pytest.skip(f"{name} is not installed")
        return path

    return find


@pytest.fixture(autouse=True)
def default_log_level():
    """A command that ran in this process may have quietened the log."""
    logging.getLogger("riskfold").setLevel(logging.NOTSET)


@pytest.fixture(scope="module")
def visit(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))

        def open_page(path, **options):
            page, events = browser.new_page(**options), []
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", events.append)
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            return page

        yield open_page
