"""Studies and a bundle as riskfold 0.2.0 left them (see make_archives_of_0_2.py), opened by today's code."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from pandas.testing import assert_frame_equal
from studies import StudyFolder, rewritten_files
from typer.testing import CliRunner

from riskfold import Predictor, load_results
from riskfold.api.files import Options, predict_file
from riskfold.cli.main import app
from riskfold.plan.prepare import prepare

pytestmark = [pytest.mark.xdist_group("released_0_2"), pytest.mark.filterwarnings("ignore:on ")]


def unpack(root):
    return StudyFolder.unpacked(root, Path(__file__).parent / "0.2")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Never run."""
    return unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    study = unpack(tmp_path_factory.mktemp("upgraded"))
    study.snakemake("all", "corpus")
    return study


def models(study):
    return {"qwen2": study.root / "models/qwen2"}


def folds(study, name="tiny"):
    return pd.read_parquet(study.root / "results" / name / "folds.parquet").set_index("row_id")["fold"]


@pytest.mark.parametrize("source", ["bundle", "results/tiny"])
def test_it_predicts_before_any_run(released, source, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    out, options = tmp_path / "out.parquet", Options(moved_models=models(released))
    predict_file(released.root / source, released.root / "new.csv", out, options)
    ours, expected = pd.read_parquet(out), pd.read_parquet(released.root / "expected/new.parquet")
    assert list(ours.columns) == list(expected.columns)
    assert ours.notna().all(axis=None)
    # What else was fitted now reads one fold, where that release read the mean.
    kept = expected.filter(regex=r"^row_id$|^times$| rule$|^\w+ p\(").columns
    assert len(kept) > 12
    assert_frame_equal(ours[kept], expected[kept], rtol=0, atol=1e-5)


def test_the_bundle_answers_as_its_study(released):
    posts = pd.read_csv(released.root / "new.csv")["post"]
    of_bundle, of_study = (
        Predictor.load(folder, models(released)).predict(posts)
        for folder in (released.root / "bundle", released.results)
    )
    assert_frame_equal(of_bundle, of_study)
    assert of_bundle["risk"].nunique() > 1


def test_its_answers_load_before_any_run(released):
    results, expected = (
        load_results(released.results),
        pd.read_parquet(released.root / "expected/posts.parquet"),
    )
    assert list(results.posts.columns) == list(expected.columns)
    for column in ("post", "fold", "risk", "tfidf risk", "stack risk"):
        assert results.posts[column].tolist() == expected[column].tolist(), column
    assert any("riskfold 0.2.0 made these results" in note for note in results.notes)


@pytest.mark.parametrize("folder", ["systems", "scored_corpus/scores"])
def test_no_model_job_reruns(released, upgraded, folder):
    assert rewritten_files(released.results / folder, upgraded.results / folder) == []
    assert folds(upgraded).equals(folds(released))


def test_its_heads_keep_their_rate_after_a_clean_up_and_a_new_study_scales_it(
    upgraded, tmp_path, monkeypatch
):
    monkeypatch.chdir(upgraded.copy(tmp_path / "copy").root)
    assert CliRunner().invoke(app, ["clean", "--delete"]).exit_code == 0
    config = yaml.safe_load(Path("config.yaml").read_text())
    old, new = (prepare(config | {"study": name}, may_download=False).plan for name in ("tiny", "another"))
    assert [plan.lineup.systems["qwen2_all"].scales_rate for plan in (old, new)] == [False, True]
    assert all(job.is_done() for job in old.train_jobs("qwen2_all"))


def test_only_the_limit_on_misses_changes_a_score_and_becomes_a_bound(released, upgraded):
    before, after = (
        pd.read_parquet(study.results / "metrics.parquet")
        .set_index(["task", "system", "metric"])
        .sort_index()
        for study in (released, upgraded)
    )
    after = after.loc[before.index]
    others = ["evidence", "factors", "times"]
    assert_frame_equal(after.loc[others], before.loc[others], rtol=0, atol=1e-9)
    missed = ("risk", "tfidf", "missed_share")
    assert after.loc[missed, "value"] < before.loc[missed, "value"]
    assert "95% confidence" in (upgraded.results / "tables/risk.md").read_text()
    assert not [note for note in load_results(upgraded.results).notes if "made these results" in note]


def test_a_run_with_no_job_moves_the_corpus_aside_with_the_predictor(upgraded, tmp_path):
    study = upgraded.copy(tmp_path)
    names = ["predictor.json", "scored_corpus/dataset/_complete.json", "tables/prevalence.md"]
    assert all((study.results / name).exists() for name in names)
    study.edit("config.yaml", lambda config: config["decisions"]["tasks"]["risk"].update(share=0.33))
    assert "Nothing to be done" in study.snakemake("results/tiny/systems/tfidf/fold0/heldout")
    assert not any((study.results / name).exists() for name in names)


def test_collapsed_folds_are_drawn_anew(released, tmp_path):
    study = unpack(tmp_path)
    study.snakemake("results/collapsed/metrics.parquet", "--configfile", "collapsed.yaml")
    assert folds(released, "collapsed").value_counts().max() > 70
    assert folds(study, "collapsed").value_counts().tolist() == [30, 30, 30]


def test_a_spelling_joins_its_user_and_no_other_post_moves(released, tmp_path):
    study = unpack(tmp_path)
    study.snakemake("results/spelled/metrics.parquet", "--configfile", "spelled.yaml")
    before, after = folds(released, "spelled"), folds(study, "spelled")
    # The first of each user's three posts has the other spelling.
    with_user = before.to_dict() | {f"P{row:05}": before[f"P{row + 1:05}"] for row in range(0, 15, 3)}
    assert after.to_dict() == with_user != before.to_dict()
