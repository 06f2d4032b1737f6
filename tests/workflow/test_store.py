"""Nothing finished is lost, and nothing damaged is believed."""

import contextlib
import errno
import json
import os
import random
import re
import shutil
from collections import Counter

import pandas as pd
import preloaded
import pytest
import yaml
from damage import DAMAGES, change_bytes, damaged, truncate
from filelock import FileLock
from studies import KILL_AT_TRAINING, StudyFolder, finish

from riskfold.api.files import Options, predict_file
from riskfold.core import storage
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.plan.forecast.jobs import forecast
from riskfold.plan.prepare import prepare
from riskfold.plan.status import damaged_files, study_status
from riskfold.run.attempts import require_claim
from riskfold.run.cleaning import remove, unused
from riskfold.run.jobs import final as final_jobs
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.run.settling import settle
from riskfold.store.store import Store

pytestmark = pytest.mark.xdist_group("store")

ADAPTER = "adapter_model.safetensors"
METRICS = "results/tiny/metrics.parquet"


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_model):
    """One adapter system on a model in the study's folder, run to its end."""
    root = tmp_path_factory.mktemp("store")
    shutil.copytree(tiny_model(), root / "model")
    study = StudyFolder.small(
        root,
        "model",
        unlabelled="unlabelled.csv",
        grid=[],
        mixes={"risk": ["risk"]},
        systems={"first": {"backbone": "tiny", "mix": "risk"}},
        final={"risk": "first"},
    )
    study.snakemake()
    return study


@pytest.fixture
def study(original, tmp_path, monkeypatch):
    """A copy, in which the store and the paths share no file any more."""
    monkeypatch.chdir(tmp_path)
    # Set first, so that it is removed again after a run in this process has named itself.
    monkeypatch.setenv("RISKFOLD_RUN", "")
    monkeypatch.delenv("RISKFOLD_RUN")
    mask = os.umask(0o022)
    yield original.copy(tmp_path)
    os.umask(mask)


def prepared(study):
    with contextlib.chdir(study.root):
        return prepare(yaml.safe_load((study.root / "config.yaml").read_text()), may_download=False)


def due(study):
    """By `riskfold plan`, with its reasons."""
    with contextlib.chdir(study.root):
        return {job.job: job.reason for job in forecast(prepared(study)).jobs if not job.done}


def started(study):
    """The training and scoring jobs of the last run, by their logs."""
    return set(re.findall(r"log: \S*logs/((?:train|score)/\S+?)\.log", study.full_log()))


def states(study):
    with contextlib.chdir(study.root):
        return {fold.state for fold in study_status(prepared(study).plan)}


def rename(config, name="second"):
    config["systems"] = {name: next(iter(config["systems"].values()))}
    config["final"] = {"risk": name}


def run_in_process(study):
    """What Snakemake does, up to the tables and the submission. Returns the systems' jobs that ran."""
    ready = prepared(study)
    plan, store = ready.plan, Store(ready.plan.folder)
    (name,) = plan.lineup.systems
    jobs = [job for job in plan.system_jobs(name) if store.status(job).is_due]
    settle(ready, store, plan.system_jobs(name), jobs)
    for fold in plan.folds:
        if plan.train_job(name, fold) in jobs:
            system_jobs.run_train(plan, name, fold)
        for split in plan.splits(name):
            if plan.score_job(name, fold, split) in jobs:
                system_jobs.run_score(plan, name, fold, split)
    for split in plan.splits(name):
        table_jobs.run_pool(plan, name, split, "risk")
    for job in (table_jobs.run_metrics, final_jobs.run_submission, final_jobs.run_predictor):
        job(plan)
    return [job.name for job in jobs]


def test_random_edits_undoings_renames_interruptions_and_copies_train_no_digest_twice(original, tmp_path):
    """Set RISKFOLD_TEST_SEED for another sequence."""
    rng = random.Random(int(os.environ.get("RISKFOLD_TEST_SEED", 3)))
    study, ranks = original.copy(tmp_path / "start"), iter(rng.sample(range(2, 16), 2))
    edits = {
        "rank": lambda config: config["training"].update(lora_rank=next(ranks)),
        "folds": lambda config: config["folds"].update(seed=7),
        "rename": rename,
        "respell": lambda config: config["backbones"]["tiny"].update(model="./model"),
    }
    history, trainings = [], set()
    steps = [*edits, "undo", "interrupt", "copy"]
    for step in [*rng.sample(steps, len(steps)), "undo all"]:
        trainings |= {path.read_text() for path in study.results.glob("**/training.json")}
        config = study.root / "config.yaml"
        history.append(config.read_text())
        if step in edits:
            study.edit("config.yaml", edits[step])
        elif step == "interrupt":
            study.edit("config.yaml", edits["rank"])
            kill = study.preloaded_with(KILL_AT_TRAINING)
            study.snakemake(environment=kill, status=-9)
            shutil.rmtree(study.root / ".snakemake/locks")
            config.write_text(history[-1])
        elif step == "copy":
            lose = {"copy_function": shutil.copy, "ignore": shutil.ignore_patterns(".snakemake")}
            study = StudyFolder(shutil.copytree(study.root, tmp_path / "copy", symlinks=True, **lose))
        else:
            config.write_text(rng.choice(history) if step == "undo" else history[0])
        expected = set(due(study))
        assert bool(expected) == (step in ("rank", "folds")), step
        assert (states(study) == {"done"}) == (not expected), step
        study.snakemake(*([] if step == "undo all" else ["final", METRICS]))
        assert started(study) == expected, step
        assert states(study) == {"done"}, step
    digests = [json.loads(record)["digest"] for record in trainings]
    assert len(digests) == len(set(digests)) == 6
    for name in ("tables/risk.csv", "tables/details/risk.csv", "submission.csv"):
        assert (study.results / name).read_text() == (original.results / name).read_text()


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_other_stored_file_is_noticed(study, damage):
    patterns = ["data/*", "folds*.parquet", "folds/*", "predictions/**/*", "tables/**/*", "figures/**/*"]
    patterns += ["metrics.parquet", "thresholds.parquet", "predictor.json", "submission.csv", "report.html"]
    # One of each format in each folder.
    paths = {
        (path.parent, path.suffix, pattern): path
        for pattern in patterns
        for path in study.results.glob(pattern)
    }
    ready = prepared(study)
    assert damaged_files(ready) == []
    for path in filter(os.path.isfile, [*paths.values(), *study.results.glob("data/*")]):
        with damaged(path, damage):
            assert [study.root / one for one in damaged_files(ready)] == [path]


def test_predict_believes_no_damaged_file_and_no_other_model(study):
    def refusal():
        with pytest.raises(Refusal) as error:
            predict_file(study.results, study.root / "unlabelled.csv", study.root / "out.csv", Options())
        assert not (study.root / "out.csv").exists()
        return str(error.value)

    for name in ("predictor.json", f"systems/first/fold1/{ADAPTER}"):
        with damaged(study.results / name, change_bytes):
            assert re.search(f"{name}.* damaged|damaged:\n.*{name}", refusal())
    change_bytes(study.root / "model/model.safetensors")
    with pytest.raises(Refusal, match="model is not the model that the study was run with"):
        options = Options(moved_models={"tiny": study.root / "model"})
        predict_file(study.results, study.root / "unlabelled.csv", study.root / "out.csv", options)
    assert set(due(study).values()) == {"changed: backbone.model", "changed: adapter"}


def test_one_run_mends_every_damage_with_the_fewest_jobs(study, original):
    plan = prepared(study).plan
    lost, folds = plan.score_job("first", 0, "heldout"), study.results / "systems/first"
    for home in (lost.result.home, lost.result.kept.home):
        change_bytes(home / "risk.parquet")
    for source, target in [("fold0", "aside"), ("fold1", "fold0"), ("aside", "fold1")]:
        (folds / target).mkdir(exist_ok=True)
        (folds / source / ADAPTER).rename(folds / target / ADAPTER)
    for name in ("folds/1.parquet", plan.folder.posts(plan.data.labelled).relative_to(plan.folder.root)):
        truncate(study.results / name)
    for name in ("folds.parquet", "predictor.json", "tables/risk.csv"):
        change_bytes(study.results / name)
    assert [fold["state"] for fold in study.status().values()] == ["damaged"] * 2
    study.snakemake()
    assert re.findall(r"^(?:local)?rule (train|score|fold):", study.full_log(), re.MULTILINE) == ["score"]
    assert damaged_files(prepared(study)) == []
    assert study.adapters() == original.adapters()
    assert (study.results / "tables/risk.csv").read_text() == (
        original.results / "tables/risk.csv"
    ).read_text()
    # With no job to run, too.
    truncate(study.results / "folds/0.parquet")
    assert "Nothing to be done" in study.snakemake()
    assert damaged_files(prepared(study)) == []


def test_folds_that_cannot_be_drawn_again_are_not_replaced_in_silence(study):
    folds = prepared(study).labelled.frame["fold"]
    for path in [study.results / "folds.parquet", *study.results.glob("data/folds.*")]:
        truncate(path)
    assert due(study) == {}
    study.edit("labelled.csv", lambda posts: posts.update(pd.DataFrame({"risk": ["Low"] * 20})))
    # The history of the posts' folds is a third copy.
    assert prepared(study).labelled.frame["fold"].equals(folds)
    truncate(next(study.results.glob("store/folds/*")))
    with pytest.raises(
        Refusal, match=r"folds\.\w+\.parquet is damaged, and these folds cannot be drawn again"
    ):
        prepared(study)


def test_plan_says_why_each_job_will_run_and_what_one_more_post_costs(study):
    study.edit("config.yaml", lambda config: config["training"].update(lora_rank=3))
    assert due(study)["train/first/fold0"] == "changed: training.lora_rank"
    study.drop_first_row("labelled.csv")
    text = " ".join(finish(study.start("riskfold", "plan", environment=preloaded.environment())).split())
    assert (
        "first, 1 job(s) to train a model: the posts or labels for risk, training.lora_rank changed" in text
    )
    assert "labelled post(s) keep their folds. So 2 of 2 models" in text


def test_a_forced_rerun_replaces_the_kept_result_and_its_scores_go_with_it(study):
    plan = prepared(study).plan
    job = plan.train_job("first", 0)
    with pytest.MonkeyPatch.context() as patch:
        # As on a GPU, where training again gives other weights.
        patch.setattr("riskfold.llm.training.plan_steps", lambda examples, *_: [examples[:4]])
        system_jobs.run_train(plan, "first", 0)
    assert (job.result.kept.home / ADAPTER).samefile(job.result.home / ADAPTER)
    assert due(study) == dict.fromkeys(
        ["score/first/fold0.heldout", "score/first/fold0.unlabelled"], "made with other weights"
    )


def test_results_that_were_computed_from_an_earlier_scoring_are_stale_though_their_digests_fit(study):
    plan = prepared(study).plan
    computed = [*plan.heldout_tables(), plan.metrics_job(), plan.tables_job(), plan.report_job()]
    assert {Store(plan.folder).status(job).state for job in computed} == {"done"}
    # As by a cluster job that outlived its run, so that nothing was moved aside.
    system_jobs.run_score(plan, "first", 0, "heldout")
    assert all(job.is_done() for job in computed)
    assert {Store(plan.folder).status(job).state for job in computed} == {"stale"}
    assert Store(plan.folder).status(plan.pool_job("first", "unlabelled", "risk")).state == "done"
    study.snakemake()
    assert started(study) == set()
    assert {Store(plan.folder).status(job).state for job in computed} == {"done"}


def test_equal_systems_in_one_run_are_trained_once(study):
    def twins(config):
        config["training"]["lora_rank"] = 3
        config["systems"]["twin"] = dict(config["systems"]["first"])

    study.edit("config.yaml", twins)
    study.snakemake("results/tiny/systems/twin/fold0/heldout")
    for name in (ADAPTER, "heldout/risk.parquet"):
        assert (study.results / "systems/twin/fold0" / name).samefile(
            study.results / "systems/first/fold0" / name
        )


@pytest.mark.parametrize("scratch", [None, "scratch"])
def test_an_unfinished_job_finds_its_checkpoint_after_an_edit_a_rename_and_a_move(study, scratch, caplog):
    def interrupt(rank):
        study.edit("config.yaml", lambda config: config["training"].update(lora_rank=rank))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("riskfold.llm.progress.Progress.update", stop)
            run_in_process(study)

    def stop(*_):
        raise KeyboardInterrupt

    study.edit("config.yaml", lambda config: config.update(scratch=scratch))
    interrupt(3)
    interrupt(4)
    study.results.rename(study.root / "moved")
    study.edit("config.yaml", lambda config: config.update(results="moved"))
    study.edit("config.yaml", rename)
    with caplog.at_level("INFO"):
        interrupt(3)
    assert "Resuming after step 1 of" in caplog.text


def test_a_full_disk_at_any_write_says_so_and_loses_nothing_finished(study, original, monkeypatch):
    study.edit("config.yaml", lambda config: config.update(checkpoint_seconds=3600, training={"epochs": 1}))
    flush, failed, trainings = storage.flush, set(), Counter()

    def fails_once_for_each_kind(path):
        kind = re.sub(r"[0-9a-f]{24,}|\d", "", str(path))
        if kind not in failed:
            failed.add(kind)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(path)

    monkeypatch.setattr(storage, "flush", fails_once_for_each_kind)
    while True:
        try:
            with refusing_full_disk():
                run_in_process(study)
            break
        except Refusal as refusal:
            assert "The disk is full" in str(refusal)
        finally:
            trainings.update(
                {path.read_bytes() for path in study.results.glob("**/training.json")} - set(trainings)
            )
    assert len(failed) >= 12
    # Two folds of each recipe.
    assert len(trainings) == 4 and not list(study.results.rglob("*.part"))
    shutil.copy(original.root / "config.yaml", study.root)
    assert run_in_process(study) == []
    assert study.adapters() == original.adapters()


def test_clean_removes_only_what_is_unused_and_nothing_beside_a_running_job(study):
    assert unused(prepared(study).plan) == []
    study.edit("config.yaml", lambda config: config["folds"].update(seed=7))
    run_in_process(study)
    (study.results / "replies").mkdir()
    (study.results / "replies/paid.json").write_text("{}")
    study.edit("config.yaml", rename)
    plan = prepared(study).plan
    items = unused(plan)
    kinds = Counter(item.what.partition(" from")[0] for item in items)
    assert (kinds["a model"], kinds["predictions"], kinds["a system that the study no longer has"]) == (
        2,
        4,
        1,
    )
    with FileLock(plan.folder.lock("train/first/fold0")), pytest.raises(Refusal, match="Nothing was removed"):
        remove(plan, items)

    def clean(*flags):
        return json.loads(
            finish(study.start("riskfold", "clean", "--json", *flags, environment=preloaded.environment()))
        )

    def size():
        return sum(
            {
                path.stat().st_ino: path.stat().st_size for path in study.results.rglob("*") if path.is_file()
            }.values()
        )

    before, listed = size(), clean()
    assert size() == before
    clean("--delete")
    assert before - size() == listed["bytes"] > 0
    assert (
        len(list(study.results.glob("data/folds.*"))) == 2 and (study.results / "replies/paid.json").exists()
    )
    assert run_in_process(study) == []


def start_run(study, forced=()):
    """As far as Snakemake goes before its first job."""
    ready = prepared(study)
    store = Store(ready.plan.folder)
    jobs = [job for name in ready.plan.lineup.systems for job in ready.plan.system_jobs(name)]
    settle(ready, store, jobs, [job for job in jobs if job.name in forced or store.status(job).is_due])
    return ready.plan


def test_what_was_computed_from_a_fold_goes_when_it_is_forced(study):
    plan = start_run(study, forced=["train/first/fold0"])
    assert "its rerun did not finish" in due(study)["train/first/fold0"]
    derived = [
        *plan.heldout_tables(),
        plan.metrics_job(),
        plan.tables_job(),
        plan.predictor_job(),
        plan.submission_job(),
    ]
    assert not any(job.is_done() for job in derived)


def test_a_former_name_comes_back_with_no_job_after_an_interruption_or_a_clean(study):
    for step in ("clean", "interrupt"):
        if step == "interrupt":
            study.edit("config.yaml", lambda config: config["training"].update(lora_rank=3))
            start_run(study)
        study.edit("config.yaml", rename)
        run_in_process(study)
        plan = prepared(study).plan
        remove(plan, unused(plan))
        study.edit("config.yaml", lambda config: rename(config, "first"))
        assert run_in_process(study) == []


def test_a_queued_job_of_an_undone_edit_is_taken_over(study, original, monkeypatch):
    study.edit("config.yaml", lambda config: config["training"].update(lora_rank=3))
    plan, run = start_run(study), os.environ["RISKFOLD_RUN"]
    shutil.copy(original.root / "config.yaml", study.root)
    start_run(study)
    monkeypatch.setenv("RISKFOLD_RUN", run)
    with pytest.raises(Refusal, match="A later run has taken over"):
        require_claim(plan.folder, plan.train_job("first", 0))


def test_touching_every_output_makes_nothing_due(study):
    study.snakemake("--touch", "--forceall", METRICS)
    assert due(study) == {}


def test_clean_leaves_a_system_that_is_switched_off(study):
    def switch_off(config):
        config["mixes"]["factors"] = ["factors"]
        config["systems"]["floor"] = {"kind": "majority", "mix": "factors"}
        config.update(not_run=["first"], final={}, unlabelled=None)

    study.edit("config.yaml", switch_off)
    assert not [item for item in unused(prepared(study).plan) if {"store", "systems"} & set(item.path.parts)]


def test_a_new_results_folder_is_private(original):
    paths = [original.results, *original.results.rglob("*")]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
