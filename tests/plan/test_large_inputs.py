"""A large model or corpus file is known by every byte, also where an earlier release sampled it."""

import json
import shutil
from pathlib import Path

import pytest
from damage import change_bytes
from studies import tiny_config, write_inputs

from riskfold import __version__
from riskfold.core import checksums, storage
from riskfold.core.errors import Refusal
from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.prepare import prepare
from riskfold.predict.bundle import Bundle
from riskfold.run.jobs.workspaces import fetched_base_model
from riskfold.store.folder import PLAN_KEY

WEIGHTS = Path("model/model.safetensors")


@pytest.fixture
def replan(tmp_path, monkeypatch, tiny_model):
    """A sample is a file's first and last eight bytes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, value in {"SAMPLED_BLOCKS": 2, "BLOCK_BYTES": 8}.items():
        monkeypatch.setattr(checksums, name, value)
    shutil.copytree(tiny_model(), "model")
    write_inputs(tmp_path, 12)

    def plan():
        prepared = prepare(tiny_config(corpus={"files": ["answers.csv"]}), may_download=False)
        prepared.store()
        return prepared.plan

    return plan


def as_sampled(replan, monkeypatch):
    """The plan and the corpus of an earlier release, with its records."""
    with monkeypatch.context() as earlier:
        earlier.setattr(checksums.hashlib, "file_digest", lambda file, _: Sample(file))
        plan = replan()
        corpus = CorpusPlan.find(plan)
    [path] = plan.folder.root.glob("models/local/*.json")
    storage.write_record(path, path.stem, names=json.loads(path.read_text())["names"])
    for shard in corpus.shards:
        plan.folder.corpus_scored("tiny_all", shard).parent.mkdir(parents=True)
    return plan, corpus


class Sample:
    def __init__(self, file):
        self.hexdigest = lambda: checksums._sampled(Path(file.name))


def training(plan):
    job = plan.train_job("tiny_all", 0)
    return job.digest, job.model_content


def shards(plan):
    corpus = CorpusPlan.find(plan)
    corpus.store()
    return list(corpus.shards)


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_edit_that_keeps_a_models_size_reruns_its_jobs(replan, monkeypatch, upgraded):
    first = as_sampled(replan, monkeypatch)[0] if upgraded else replan()
    plan, content = replan(), WEIGHTS.read_bytes()
    assert training(plan) == training(first)
    change_bytes(WEIGHTS)
    assert training(replan())[0] != training(first)[0]
    with pytest.raises(Refusal, match="is not the model that the study was run with"):
        fetched_base_model(plan, "tiny")
    WEIGHTS.write_bytes(content)
    assert training(replan()) == training(first)


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_edit_that_keeps_a_corpus_files_size_scores_it_again(replan, monkeypatch, upgraded):
    first = list(as_sampled(replan, monkeypatch)[1].shards) if upgraded else shards(replan())
    assert shards(replan()) == first
    path = Path("answers.csv")
    content = path.read_bytes()
    path.write_bytes(content.replace(b"so ", b"no ", 1))
    assert shards(replan()) != first
    path.write_bytes(content)
    assert shards(replan()) == first


def test_an_earlier_bundle_takes_its_model_and_a_new_one_refuses_an_edited_one(replan, monkeypatch):
    sampled, plan = as_sampled(replan, monkeypatch)[0].data.models["tiny"].content, replan()

    def model_of_bundle(content):
        known = {"tiny": {"content": content, "commit": None}}
        manifest = {"riskfold": __version__, "plan": plan.as_config()[PLAN_KEY], "backbones": known}
        manifest["plan"]["study"] |= {"final": {}, "unlabelled": None}
        bundle = Bundle(Path("bundle"), manifest, {"tiny": WEIGHTS.parent})
        return bundle.base_models(plan.lineup.systems["tiny_all"])[0]

    whole = checksums.model_content(WEIGHTS.parent)
    assert model_of_bundle(sampled) == model_of_bundle(whole)
    change_bytes(WEIGHTS)
    with pytest.raises(Refusal, match="its weights, config or tokenizer differ"):
        model_of_bundle(whole)
