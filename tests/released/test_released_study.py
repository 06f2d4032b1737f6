"""A study folder as riskfold 0.1.0 left it (see make_archives.py), opened by today's code.

Except for checksums, only the public interface is used here: snakemake, the commands and the stored files.
"""

import csv
import io
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from damage import change_bytes, damaged
from pandas.testing import assert_frame_equal
from safetensors.numpy import load_file
from studies import StudyFolder, rewritten_files

from riskfold import Predictor, Refusal
from riskfold.api.files import Options, predict_file
from riskfold.run.export import export_bundle
from riskfold.store.folder import ResultsFolder
from riskfold.store.migrations.migrate import migrate, was_upgraded
from riskfold.store.result import Result, Status
from riskfold.store.store import Store
from riskfold.systems.words import models as word_models

pytestmark = pytest.mark.xdist_group("released")

SYSTEMS = {"qwen2_all", "whole", "encoder", "untrained", "tfidf", "majority", "asked", "theirs"}
SCORES = ["metrics.parquet", "test_metrics.parquet", "thresholds.parquet", "predictions/*/*/*.parquet"]
TEXTS = ["submission.csv", "tables/**/*.csv"]
PREDICT_FLAGS = {"frozen": [], "rate_matched": ["--rate-match"]}
# Words of 0.1's tables that were not true of every study, with today's.
MENDED = {
    "precision": "weighted precision",
    "recall": "weighted recall",
    "false alarm rate": "over-triage",
    "false alarms": "over-triage",
    "floor": "trivial baseline",
    "gold": "annotators",
    "evidence,risk,": "phrases from,level from,",
    "one fold, out of fold": "one model, in cross-validation",
}
UNFINISHED = Path("results/unfinished")


def unpack(root):
    return StudyFolder.unpacked(root, Path(__file__).parent)


def riskfold(*arguments):
    """`python -m riskfold` in this process, which imports torch only once."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setattr(sys, "argv", ["riskfold", *map(str, arguments)])
        runpy.run_module("riskfold", run_name="__main__")
    assert not end.value.code


def upgrade(study, new):
    """The step of CHANGELOG.md."""
    riskfold("init", new)
    shutil.copy(new / "Snakefile", study.root)
    for name in ("workflow/rules", "envs"):
        shutil.copytree(new / name, study.root / name, dirs_exist_ok=True)


def files(folder, pattern):
    found = sorted(path.relative_to(folder) for path in folder.glob(pattern) if path.is_file())
    assert found, f"{folder} has no {pattern}"
    return found


def cells(text):
    """Without the last column, which holds the caption and the notes."""
    return [row[:-1] for row in csv.reader(io.StringIO(text))]


def numbers(text):
    return sorted(cell for row in cells(text)[1:] for cell in row[1:] if cell)


def mended(text):
    for old, new in MENDED.items():
        text = text.replace(old, new)
    return re.sub(r"\b(\d+) to \1 words", r"\1 words", text)


def with_wider_macro_f1(ours, expected, prefix):
    """Both tables, once it is checked that these intervals have only widened: a test label has few posts."""
    if "metric" in ours:
        # Without the metrics that have been added since.
        key = list(expected.columns.intersection(["system", "task", "metric"]))
        ours = expected[key].merge(ours, how="left")
        rows, low, high = ours["metric"].str.contains("macro.f1", case=False), f"{prefix}low", f"{prefix}high"
        assert not (rows & ((ours[low] > expected[low] + 1e-9) | (ours[high] < expected[high] - 1e-9))).any()
        ours.loc[rows, [low, high]] = expected.loc[rows, [low, high]]
    return ours, expected


def assert_released_answers(study, rule, out):
    # predictor.json names the folders where the models once were.
    models = [f"--model={folder.name}={folder}" for folder in (study.root / "models").iterdir()]
    riskfold("predict", study.results, study.root / "new.csv", "--out", out, *models, *PREDICT_FLAGS[rule])
    # The one column that has been added since.
    answers = pd.read_csv(out).drop(columns="cut to length")
    assert_frame_equal(answers, pd.read_csv(study.root / f"expected/{rule}.csv"), rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Never run."""
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    study = unpack(tmp_path_factory.mktemp("upgraded"))
    upgrade(study, tmp_path_factory.mktemp("init"))
    return study


@pytest.fixture(scope="module")
def rebuilt(upgraded):
    # Or they might be equal only because nothing wrote them.
    for pattern in SCORES + TEXTS:
        for name in files(upgraded.results, pattern):
            (upgraded.results / name).unlink()
    upgraded.snakemake()
    return upgraded


@pytest.fixture(scope="module")
def resumed(upgraded):
    """The results folder of a second study, after the three jobs that were killed have ended."""
    outputs = ["adapter/fold0/training.json", "sharded/fold0/training.json", "scored/fold0/heldout"]
    targets = [UNFINISHED / "systems" / output for output in outputs]
    upgraded.snakemake(*targets, "--configfile", "unfinished.yaml")
    return upgraded.root / UNFINISHED


@pytest.mark.parametrize("rule", PREDICT_FLAGS)
def test_predict_gives_the_released_answers_before_any_run(released, rule, tmp_path):
    assert_released_answers(released, rule, tmp_path / "out.csv")


def test_a_bundle_gives_the_released_answers_with_the_study_deleted(tmp_path, monkeypatch):
    """Its final system has an adapter, a whole model, an encoder, a bare backbone, TF-IDF and a floor."""
    study, bundle, out = unpack(tmp_path / "study"), tmp_path / "bundle", tmp_path / "out.csv"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # 0.1 had no `min_users`.
    monkeypatch.setattr(word_models, "FEWEST_USERS_TO_EXPORT", 1)
    models = {folder.name: folder for folder in (study.root / "models").iterdir()}
    export_bundle(study.results, bundle, models)
    shutil.rmtree(study.results)
    assert not [path for path in bundle.rglob("*.json") if "models/" in path.read_text()]
    (study.root / "models").rename(tmp_path / "moved")
    with pytest.raises(Refusal, match="--model llama=DIR"):
        predict_file(bundle, study.root / "new.csv", out, Options())
    moved = {name: tmp_path / "moved" / name for name in models}
    with pytest.raises(Refusal, match="is not the llama that the study was run with"):
        predict_file(bundle, study.root / "new.csv", out, Options(moved_models={"llama": moved["qwen2"]}))
    predict_file(bundle, study.root / "new.csv", out, Options(moved_models=moved))
    answers, expected = pd.read_csv(out), pd.read_csv(study.root / "expected/frozen.csv")
    assert_frame_equal(answers.drop(columns="cut to length"), expected, rtol=0, atol=1e-5)

    marked = Predictor.load(bundle, moved).predict(["so rain", "so rain and then " * 30])
    assert list(marked["cut to length"]) == [False, True]


def test_the_released_rules_stop_before_they_touch_a_result(tmp_path):
    study = unpack(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path).rglob("results/**/*")}
    assert "riskfold.baselines" in study.snakemake(status=1)
    assert before and {path: path.stat().st_mtime_ns for path in tmp_path.rglob("results/**/*")} == before


def test_no_job_of_a_system_reruns(released, rebuilt):
    assert {folder.name for folder in (rebuilt.results / "systems").iterdir()} == SYSTEMS
    assert rewritten_files(released.results / "systems", rebuilt.results / "systems") == []


@pytest.mark.parametrize(
    "pattern", ["*/fold0/*.safetensors", "*/fold1/model/*.safetensors", "*/**/heldout/risk.parquet"]
)
def test_the_released_results_have_got_checksums(rebuilt, pattern):
    for name in files(rebuilt.results / "systems", pattern):
        path = rebuilt.results / "systems" / name
        home = path.parent.parent if path.parent.name == "model" else path.parent
        result = Result.found_in(home, rebuilt.results / "store")
        assert result.inspect().state == "done"
        with damaged(path, lambda path: change_bytes(path, 0.01 if path.suffix == ".parquet" else 0.9)):
            assert result.inspect() == Status("damaged", path)


def test_the_migration_runs_once_and_is_remembered_without_the_released_plans(tmp_path):
    folder = ResultsFolder(unpack(tmp_path).results)
    shown = Store(folder).shown
    assert was_upgraded(folder) and not any(result.checksum_file.exists() for result in shown)
    migrate(folder, shown)
    assert shown and all(result.checksum_file.exists() and result.is_done() for result in shown)
    shown[0].checksum_file.unlink()
    shutil.rmtree(folder.plans)
    migrate(folder, shown)
    assert was_upgraded(folder) and not shown[0].checksum_file.exists()


def test_status_says_done(rebuilt):
    folds = rebuilt.status()
    assert {(system, fold["state"]) for (system, _), fold in folds.items()} == {
        (system, "done") for system in SYSTEMS
    }


@pytest.mark.parametrize("pattern", SCORES)
def test_scores_and_pooled_predictions_are_the_released_ones(released, rebuilt, pattern):
    for name in files(released.results, pattern):
        ours, expected = (pd.read_parquet(study.results / name) for study in (rebuilt, released))
        assert_frame_equal(*with_wider_macro_f1(ours, expected, ""), rtol=0, atol=1e-9, obj=str(name))


@pytest.mark.parametrize("pattern", TEXTS)
def test_the_submission_and_the_tables_are_the_released_ones(released, rebuilt, pattern):
    for name in files(released.results, pattern):
        ours, expected = ((study.results / name).read_text() for study in (rebuilt, released))
        if str(name) == "submission.csv":
            assert ours == expected
        elif str(name) == "tables/study/test.csv":
            # It has further columns, and a note on them: the scores with each post decided alone.
            ours, expected = (
                pd.read_csv(io.StringIO(text)).drop(columns="notes") for text in (ours, mended(expected))
            )
            assert_frame_equal(*with_wider_macro_f1(ours[expected.columns], expected, "score "))
        elif name.parent.name == "tables" and name.stem != "final":
            # A task's main table lists its systems, where it had a column for each mix.
            assert numbers(ours) == numbers(expected), name
        else:
            (header, *rows), expected = cells(ours), cells(mended(expected))
            kept = [place for place, column in enumerate(header) if column in expected[0]]
            assert [[row[place] for place in kept] for row in (header, *rows)] == expected, name


def test_posts_cut_is_not_made_up_for_results_that_lack_it(rebuilt):
    table = pd.read_csv(rebuilt.results / "tables/study/posts_cut.csv")
    assert set(table["of 90 labelled"]) == {"not recorded"}


def test_select_records_the_released_choices(released, rebuilt):
    for name in files(released.results, "predictions/best/*/factors.parquet"):
        ours, expected = (
            json.loads(pq.read_schema(study.results / name).metadata[b"riskfold"])["selected"]
            for study in (rebuilt, released)
        )
        assert ours == expected, name


@pytest.mark.parametrize("rule", PREDICT_FLAGS)
def test_predict_gives_the_released_answers_after_the_run(released, rebuilt, rule, tmp_path):
    before, after = ((study.results / "predictor.json").stat().st_mtime for study in (released, rebuilt))
    assert after > before
    assert_released_answers(rebuilt, rule, tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("system", "weights"),
    [
        ("adapter", "adapter_model.safetensors"),
        ("sharded", "model/model.safetensors"),
    ],
)
def test_training_resumes_to_the_released_weights(released, resumed, system, weights):
    assert "Resuming after step 3 of 9" in (resumed / f"logs/train/{system}/fold0.log").read_text()
    folders = resumed / f"systems/{system}/fold0", released.root / f"expected/unbroken/{system}/fold0"
    ours, expected = (load_file(folder / weights) for folder in folders)
    assert ours.keys() == expected.keys()
    for name, weight in expected.items():
        # One step moves a weight by up to 1e-2.
        np.testing.assert_allclose(ours[name], weight, rtol=0, atol=1e-4, err_msg=name)
    assert_frame_equal(*(pd.read_csv(folder / "loss.csv") for folder in folders), rtol=1e-4)
    assert not list(resumed.glob(f"checkpoints/train/{system}/fold0*"))


def test_scoring_resumes_to_the_released_predictions(released, resumed):
    log = (resumed / "logs/score/scored/fold0.heldout.log").read_text()
    assert "Resuming factors after 43 of 45 posts" in log
    unbroken = released.root / "expected/unbroken"
    for name in files(unbroken, "scored/fold0/heldout/*.parquet"):
        ours, expected = (pd.read_parquet(folder / name) for folder in (resumed / "systems", unbroken))
        assert_frame_equal(ours, expected, rtol=0, atol=1e-5, obj=str(name))
