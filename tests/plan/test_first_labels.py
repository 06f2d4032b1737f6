"""The trace of labels that were changed after a study first had results."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml
from in_process import notes, run, write_study
from typer.testing import CliRunner

from riskfold.cli.main import app
from riskfold.plan.prepare import prepare
from riskfold.run.export import export_bundle
from riskfold.run.jobs.systems import run_score
from riskfold.run.jobs.tables import run_pool

TRACE = "Labels were changed after this study first had results: "
NEXT_LEVEL = {"Low": "Middle", "Middle": "High", "High": "Low"}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"systems": {"floor": {"kind": "majority", "mix": "all"}}, "ensembles": {}, "comparisons": []}
    config = write_study(
        tmp_path, **keys, final={"risk": "floor"}, unlabelled=None, intervals={"resamples": 100}
    )
    Path("config.yaml").write_text(yaml.safe_dump(config))
    return config


def start(config):
    """As a run that ends before any job."""
    prepared = prepare(config, may_download=False)
    prepared.store()
    return prepared.plan


def score(config):
    plan = start(config)
    for fold in plan.folds:
        run_score(plan, "floor", fold, "heldout")
    run_pool(plan, "floor", "heldout", "risk")
    return plan


def edit(change, name="labelled.csv"):
    change(pd.read_csv(name, keep_default_na=False)).to_csv(name, index=False)


def relabel(rows, name="labelled.csv"):
    """Three times over, it changes nothing."""
    edit(lambda posts: posts.assign(risk=posts["risk"].mask(posts.index.isin(rows), next_level)), name)


def next_level(levels):
    return levels.map(NEXT_LEVEL)


def trace(config):
    said = [note.removeprefix(TRACE) for note in start(config).notes if note.startswith(TRACE)]
    return said[0].split(". ")[0] if said else None


def clean():
    done = CliRunner().invoke(app, ["clean", "--delete", "--json"], catch_exceptions=False)
    return [item["what"] for item in json.loads(done.stdout)["unused"]]


def test_changed_labels_are_counted_wherever_scores_are_shown(config, tmp_path):
    score(config)
    relabel(range(20))
    relabel([0], "test.csv")
    edit(lambda posts: posts.assign(factors=posts["factors"].mask(posts.index < 2, "not annotated")))
    edit(lambda posts: posts.assign(evidence=posts["evidence"].mask(posts.index == 5, "so")))
    plan = run(tmp_path, config)
    export_bundle(plan.folder.root, tmp_path / "bundle", {})
    pages = [plan.folder.for_paper("methods.md"), plan.folder.model_card, tmp_path / "bundle/model_card.md"]
    for text in [notes(plan, "risk"), notes(plan, "study/test"), *map(Path.read_text, pages)]:
        assert f"{TRACE}risk in 21 post(s), evidence in 1 post(s), factors in 2 post(s)." in text


def test_the_trace_outlives_cleaning_and_goes_with_the_edit(config):
    first = score(config)
    relabel(range(4))
    score(config)
    relabel(range(2, 6))
    score(config)
    assert "an earlier copy of the posts" in clean()
    assert trace(config) == "risk in 6 post(s)"
    relabel([0, 1, 4, 5])
    relabel(range(6))
    assert start(config) == first


def test_the_trace_reruns_no_model_job(config, tmp_path):
    before = score(config)
    relabel([0], "test.csv")
    assert trace(config) == "risk in 1 post(s)"
    after = start(config)
    assert [job.digest for job in after.system_jobs("floor")] == [
        job.digest for job in before.system_jobs("floor")
    ]
    assert after.metrics_job().digest != before.metrics_job().digest


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_folder_without_the_record_has_the_trace_of_its_stored_posts(config, cleaned):
    start(config)
    relabel(range(10, 30))
    score(config)
    relabel(range(3))
    plan = score(config)
    (plan.folder.store / "first_labels.parquet").unlink(missing_ok=True)
    if cleaned:
        assert "an earlier copy of the posts" in clean()
    assert trace(config) == "risk in 3 post(s)"


def test_only_changes_to_labels_that_had_results_count(config):
    start(config)
    relabel(range(10))
    edit(lambda posts: posts.assign(risk=posts["risk"].mask(posts.index == 50, "not annotated")))
    score(config)
    # Other ids and order, fewer posts, a first label, a further copy of a text, and a renamed label.
    edit(lambda posts: posts.replace("not annotated", "Low")[:5:-1].drop(columns="row_id"))
    edit(lambda posts: pd.concat([posts, posts[:1].assign(risk=next_level(posts["risk"]))]))
    for name in ("codebook.yaml", "labelled.csv", "test.csv"):
        Path(name).write_text(Path(name).read_text().replace("Middle", "Medium"))
    assert trace(config) is None
    edit(lambda posts: posts.assign(risk=posts["risk"].mask(posts["post"].str.endswith("00050"), "High")))
    assert trace(config) == "risk in 1 post(s)"
