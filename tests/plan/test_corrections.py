"""Results from before the tokens were corrected: those that were wrong are made again, and no others."""

import shutil
import subprocess
from functools import partial
from unittest.mock import Mock

import pytest
import tokenizer_shapes as shapes
from studies import tiny_config, write_inputs
from transformers import AutoConfig, AutoModelForCausalLM

from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.llm.checkpoints import Checkpoint
from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.prepare import prepare
from riskfold.predict.bundle import Bundle
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs.tables import run_fold
from riskfold.store.folder import PLAN_KEY
from riskfold.store.migrations import faults
from riskfold.store.migrations.v0_1 import tokens
from riskfold.store.store import Store
from riskfold.study.backbone_files import hub_record


@pytest.fixture
def replan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_inputs(tmp_path, 12)
    backbones = {}
    for name, template in {"right": "qwen3", "wrong": "deepseek_r1"}.items():
        shapes.save_language_model(tmp_path / name, "bytes", template)
        backbones[name] = {"model": name, "dtype": "float32", "device": "cpu", "quantisation": "none"}
    systems = {
        "asked": {"kind": "zero_shot", "backbone": "wrong", "mix": "risk"},
        "heads": {"kind": "heads", "backbone": "wrong", "mix": "risk"},
    }
    grid = {"backbones": list(backbones), "mixes": ["risk"]}
    config = tiny_config(
        backbones=backbones, grid=grid, systems=systems, ensembles={}, final={}, unlabelled=None
    )

    def plan(**changes):
        prepared = prepare(config | {"training": {"epochs": 1}} | changes, may_download=False)
        prepared.store()
        storage.write_json(prepared.plan.folder.plan("earlier"), {"riskfold": "0.1.0"})
        for fold in prepared.plan.folds:
            run_fold(prepared.plan, fold)
        return prepared.plan

    return plan


def run_first_fold(plan, names):
    for name in names:
        if plan.train_jobs(name):
            system_jobs.run_train(plan, name, 0)
        system_jobs.run_score(plan, name, plan.folds_of(name)[0], "heldout")


def due(plan):
    store = Store(plan.folder)
    jobs = [job for name in plan.lineup.systems for job in plan.system_jobs(name) if "fold1" not in job.name]
    return {job.name: store.status(job).cause for job in jobs if store.status(job).is_due}


def test_only_the_systems_that_had_wrong_tokens_run_again(replan, monkeypatch, tmp_path):
    plan = replan()
    with monkeypatch.context() as earlier:
        earlier.setattr(system_jobs, "CORRECTIONS", faults.RIGHT_NF4)
        earlier.setattr("riskfold.store.job.earlier_fault", lambda *_: None)
        run_first_fold(plan, plan.lineup.systems)
    wrong = ["train/wrong_risk/fold0", "score/wrong_risk/fold0.heldout", "score/asked/heldout"]
    assert due(replan()) == dict.fromkeys(wrong, faults.WRONG_TOKENS)

    # The verdicts are remembered. Nor does the store bring a wrong result back.
    monkeypatch.setattr(tokens, "_without_torch", None)
    plan = replan()
    with pytest.raises(Refusal, match="stale"):
        plan.score_job("asked", NO_FOLD, "heldout").require_done()
    predictor = StoredFinalSystem(plan, {}, {name: tmp_path / name for name in ("right", "wrong")})
    assert predictor.base_models(plan.lineup.systems["right_risk"])
    with pytest.raises(Refusal, match="wrong_risk must be trained again"):
        predictor.base_models(plan.lineup.systems["wrong_risk"])
    shutil.rmtree(plan.folder.root / "systems")
    assert due(replan()).keys() == set(wrong)

    run_first_fold(plan, ["wrong_risk", "asked"])
    # New results need no verdict, and so no tokenizer.
    shutil.rmtree(tmp_path / "cache")
    assert due(replan(not_run=["right"])) == {}


def test_only_a_checkpoint_from_wrong_tokens_is_passed_over(replan, monkeypatch):
    plan, stamps = replan(), {}

    def stamping(path, made_from, seconds):
        stamps.setdefault(path.parent.name, set()).add(made_from)
        return Checkpoint(path, made_from, seconds)

    monkeypatch.setattr(system_jobs, "Checkpoint", stamping)
    for _ in ("today", "as earlier"):
        system_jobs.run_train(plan, "right_risk", 0)
        system_jobs.run_train(plan, "wrong_risk", 0)
        monkeypatch.setattr(tokens, "had_wrong_tokens", lambda *_: False)
    assert {name: len(made_from) for name, made_from in stamps.items()} == {"right_risk": 1, "wrong_risk": 2}


def test_a_missing_tokenizer_was_wrong_unless_a_purge_took_it(replan, tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    plan = replan(backbones={"wrong": {"model": "lab/wrong"}}, grid=[])
    folder, files = tmp_path / "wrong", ["config.json", "model.safetensors"]
    path = hub_record(plan.folder.models, plan.study.backbones["wrong"])
    for name in ("tokenizer.json", "model.safetensors"):
        (folder / name).unlink()

    def verdicts(names):
        tokens.remembered_verdict.cache_clear()
        return [tokens.remembered_verdict(plan.lineup.systems[name], plan.folder) for name in names]

    storage.write_record(path, path.stem, commit="a", folder=str(folder), files=[*files, "tokenizer.json"])
    assert verdicts(["asked", "heads"]) == [False, False]
    storage.write_record(path, path.stem, commit="a", folder=str(folder), files=files)
    assert verdicts(["heads"]) == [True]


@pytest.fixture
def replan_nf4(replan, tiny_model, tmp_path):
    """Only the backbone `split` is both quantised and of a width that was unpacked wrongly."""
    backbones = {}
    for name, (width, quantisation) in {
        "split": (96, "nf4"),
        "whole": (64, "nf4"),
        "plain": (96, "none"),
    }.items():
        shutil.copytree(tiny_model(), tmp_path / name)
        config = AutoConfig.from_pretrained(tiny_model(), intermediate_size=width)
        AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / name)
        backbones[name] = {"model": name, "dtype": "float32", "device": "cpu", "quantisation": quantisation}
    return partial(
        replan,
        backbones=backbones,
        grid={"backbones": list(backbones), "mixes": ["risk"]},
        systems={"asked": {"kind": "zero_shot", "backbone": "split", "mix": "risk"}},
        final={"risk": "asked"},
        corpus={"files": ["answers.csv"]},
    )


def as_before_the_nf4_correction(monkeypatch, **changes):
    record = system_jobs._SystemRun.record
    monkeypatch.setattr(
        system_jobs._SystemRun,
        "record",
        lambda run: {key: value for key, value in record(run).items() if key != "nf4_version"} | changes,
    )
    monkeypatch.setattr("riskfold.store.job.earlier_fault", lambda *_: None)


def test_only_a_cpus_results_on_nf4_rows_that_split_a_block_are_made_again(replan_nf4, monkeypatch, tmp_path):
    plan = replan_nf4()
    with monkeypatch.context() as earlier:
        as_before_the_nf4_correction(earlier)
        run_first_fold(plan, plan.lineup.systems)
    wrong = ["train/split_risk/fold0", "score/split_risk/fold0.heldout", "score/asked/heldout"]
    plan = replan_nf4()
    assert due(plan).keys() == set(wrong)
    assert set(due(plan).values()) == {faults.WRONG_NF4}

    corpus = CorpusPlan.find(plan)
    [shard] = corpus.shards.values()
    for details, is_scored in (({}, False), (faults.RIGHT_NF4, True)):
        corpus.score_job("asked", shard).write_record(is_large=True, **details)
        assert Store(plan.folder).status(corpus.score_job("asked", shard)).is_due != is_scored

    models = {name: tmp_path / name for name in plan.study.backbones}
    known = {name: {"content": model.content, "commit": None} for name, model in plan.data.models.items()}
    manifest = {"riskfold": "0.2.0", "plan": plan.as_config()[PLAN_KEY], "backbones": known}
    for final in (StoredFinalSystem(plan, {}, models), Bundle(tmp_path, manifest, models)):
        assert final.base_models(plan.lineup.systems["whole_risk"])
        for name in ("split_risk", "asked"):
            with pytest.raises(Refusal, match=f"{name} must be run again"):
                final.base_models(plan.lineup.systems[name])

    run_first_fold(plan, ["split_risk"])
    with monkeypatch.context() as earlier:
        as_before_the_nf4_correction(earlier, device="NVIDIA A100")
        run_first_fold(plan, ["asked"])
    assert due(replan_nf4()) == {}


def test_only_a_checkpoint_on_nf4_rows_that_split_a_block_is_passed_over(replan_nf4, monkeypatch):
    plan = replan_nf4()
    for name, resumes in (("split_risk", False), ("whole_risk", True)):
        job = plan.train_job(name, 0)
        with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
            patch.setattr(system_jobs, "Checkpoint", checkpoint := Mock(side_effect=KeyboardInterrupt))
            system_jobs.run_train(plan, name, 0)
        assert (checkpoint.call_args.args[1] == storage.digest([job.digest, None])) == resumes
