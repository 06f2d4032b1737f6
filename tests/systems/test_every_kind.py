"""What every registered kind of system must do. A new kind is checked without an edit here."""

import contextlib
import copy
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import yaml
from chat_server import completion, serving
from damage import DAMAGES, damaged
from in_process import read_states
from planted import CODEBOOK, FACTORS, LEVELS, with_statements
from studies import tiny_config, write_inputs

from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import PROBABILITY_SCHEMA, SCORED_SPAN_SCHEMA, SPAN_SCHEMA
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import read_folds
from riskfold.plan.prepare import prepare
from riskfold.run.jobs.systems import run_score, run_train
from riskfold.run.jobs.tables import run_fold
from riskfold.run.jobs.workspaces import fetched_base_models, workspace
from riskfold.store.store import Store
from riskfold.study.config import Study
from riskfold.systems.pretrained import Pretrained, PretrainedEntry
from riskfold.systems.registry import KINDS

pytestmark = pytest.mark.xdist_group("kinds")

# Only to save time.
QUICK = {"full": {"processes": 1}, "encoder": {"training": {"epochs": 1}}}


def reply(question):
    guess = random.Random(question)
    answers = {"risk": guess.choice(list(LEVELS)), "evidence": ["so"]}
    return completion(answers | {"factors": {label: guess.random() < 0.5 for label in FACTORS}})


@dataclass
class Finished:
    """A study of one kind, with a system for each task that the kind answers, after fold 0 has run."""

    root: Path
    config: dict
    plan: Plan

    def replanned(self, config):
        with contextlib.chdir(self.root):
            return prepare(config, may_download=False).plan

    def jobs(self):
        for name, system in self.plan.lineup.systems.items():
            fold = self.plan.folds_of(name)[0]
            yield system, fold, self.plan.score_job(name, fold, "heldout")


def config_for(kind, root, tiny_model, url):
    traits, keys = KINDS[kind].traits, KINDS[kind].entry_type().model_fields
    tasks = [name for name, task in CODEBOOK["tasks"].items() if task["kind"] in traits.task_kinds]
    needed = {"backbone": "tiny", "host": "lab", "file": "labelled.csv", "columns": {}}
    entry = {key: value for key, value in needed.items() if key in keys} | QUICK.get(kind, {})
    systems = {task: entry | {"kind": kind, "mix": task} for task in tasks}
    for task, system in systems.items():
        system.update({"columns": {task: task}} if "columns" in keys else {})
    if traits.prompted:
        systems = {"all": entry | {"kind": kind, "mix": "all"}}
    return tiny_config(
        tiny_model("qwen2" if traits.prompted else "roberta"),
        results=str(root / "results"),
        unlabelled=None,
        folds={"table": "folds.csv"},
        hosts={"lab": {"model": "scripted", "url": url}},
        mixes={"all": tasks} | {task: [task] for task in tasks},
        training={"epochs": 1},
        **{"grid": [], "systems": systems, "ensembles": {}, "final": {}},
    )


@pytest.fixture(scope="module", params=KINDS)
def finished(request, tmp_path_factory, tiny_model):
    root = tmp_path_factory.mktemp(request.param)
    write_inputs(root, 24)
    (root / "codebook.yaml").write_text(yaml.safe_dump(with_statements(), sort_keys=False))
    posts = pd.read_csv(root / "labelled.csv")
    posts.assign(fold=posts.index // 3 % 3).to_csv(root / "folds.csv")
    with serving(reply) as server:
        config = config_for(request.param, root, tiny_model, server.url)
        with contextlib.chdir(root):
            prepared = prepare(config, may_download=False)
        prepared.store()
        study = Finished(root, config, prepared.plan)
        read_states(study.plan)
        for system, fold, _ in study.jobs():
            if system.traits.stores:
                run_train(study.plan, system.name, fold)
            run_score(study.plan, system.name, fold, "heldout")
        yield study


def test_hard_answers_count_as_decided(finished):
    for system, _, _ in finished.jobs():
        assert system.traits.decided or not system.traits.hard_answers


def test_it_is_lent_no_label_of_the_posts_that_it_scores(finished):
    for system, fold, _ in finished.jobs():
        work = workspace(finished.plan, system, fold, "heldout", [])
        if system.traits.per_fold:
            assert set(work.training_posts()["fold"]) == {1, 2}
        else:
            with pytest.raises(Refusal, match="may not read labels"):
                work.training_posts()


def test_its_tables_answer_each_post_once_as_its_traits_say(finished):
    for system, fold, job in finished.jobs():
        assert job.is_done()
        assert all(training.is_done() for training in finished.plan.train_jobs(system.name)[:1])
        posts = finished.plan.texts("heldout", fold)
        for name in system.tasks:
            table, task = storage.read_table(job.table(name), job.digest), system.codebook.tasks[name]
            assert (set(table["row_id"]), set(table["fold"])) == (set(posts), {fold})
            if task.kind == "spans":
                assert list(table) in (SPAN_SCHEMA.names, SCORED_SPAN_SCHEMA.names)
                for row in table[table["status"] == "phrase"].itertuples():
                    assert posts[row.row_id][int(row.start) : int(row.end)] == row.text
                continue
            assert list(table) == PROBABILITY_SCHEMA.names
            probabilities = table.pivot(index="row_id", columns="label", values="probability")
            assert set(probabilities) == set(task.labels)
            assert table["probability"].between(0, 1).all()
            assert table["probability"].isin([0, 1]).all() == system.traits.hard_answers
            if task.kind == "choice":
                assert list(probabilities.sum(axis=1)) == pytest.approx([1] * len(posts))


def test_a_post_alone_gets_the_answer_of_the_workflow(finished):
    plan = finished.plan
    for system, fold, job in finished.jobs():
        scorer = system.open(workspace(plan, system, fold, "heldout", fetched_base_models(plan, system)))
        for row_id, post in list(plan.texts("heldout", fold).items())[:2]:
            for task, alone in scorer.score(system.tasks, {row_id: post}, "heldout").items():
                stored = storage.read_table(job.table(task), job.digest).query("row_id == @row_id")
                if "probability" in stored:
                    assert list(alone["probability"]) == pytest.approx(list(stored["probability"]), abs=1e-5)
                if "text" in stored:
                    assert list(alone["text"].dropna()) == list(stored["text"].dropna())


def digests(plan):
    return [plan.prediction_jobs(name, "heldout")[0].digest for name in plan.lineup.systems]


def test_its_digest_survives_the_stored_plan_and_new_names(finished):
    before = digests(finished.plan)
    assert digests(finished.replanned(json.loads(finished.plan.path.read_text()))) == before
    config = copy.deepcopy(finished.config)
    config["mixes"] = {f"new-{name}": tasks for name, tasks in config["mixes"].items()}
    config["systems"] = {
        f"new-{name}": entry | {"mix": f"new-{entry['mix']}"} for name, entry in config["systems"].items()
    }
    assert digests(finished.replanned(config)) == before


@pytest.mark.parametrize(("row", "is_heldout"), [(0, True), (3, False)])
def test_its_digest_follows_the_labels_that_it_learns_from_and_no_others(finished, row, is_heldout):
    posts = pd.read_csv(finished.root / "labelled.csv", keep_default_na=False)
    level = next(level for level in LEVELS if level != posts["risk"][row])
    posts.loc[row, ["risk", "evidence", "factors"]] = [level, "so", repr(list(FACTORS))]
    posts.to_csv(finished.root / "corrected.csv", index=False)
    after = digests(finished.replanned(finished.config | {"labelled": "corrected.csv"}))
    for (system, _, job), digest in zip(finished.jobs(), after, strict=True):
        assert (digest != job.digest) == (system.traits.per_fold and not is_heldout)


def test_its_digest_follows_its_backbone(finished):
    config = copy.deepcopy(finished.config)
    config["backbones"]["tiny"]["revision"] = "another"
    for (system, _, job), digest in zip(finished.jobs(), digests(finished.replanned(config)), strict=True):
        assert (digest != job.digest) == (system.backbone is not None)


def test_a_new_kind_on_a_backbone_is_known_by_its_model_and_must_store_what_it_learns():
    class Probe(Pretrained):
        def open(self, work):
            raise NotImplementedError

    entry = PretrainedEntry(kind="probe", mix="risk", backbone="tiny")
    first, second = (Probe("p", entry, Study(**tiny_config(model)), Codebook(**CODEBOOK)) for model in "ab")
    assert first.result_settings() != second.result_settings()
    assert "would run on the submit host" in next(first.problems())


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_of_its_files_is_noticed_and_costs_only_that_result(finished, damage):
    plan = finished.plan
    run_fold(plan, 0)
    jobs = [
        (system, job) for system, _, scoring in finished.jobs() for job in (scoring.training, scoring) if job
    ]

    def due():
        store = Store(plan.folder)
        return {job.name: store.status(job).state for _, job in jobs if store.status(job).is_due}

    assert due() == {}
    for system, job in jobs:
        scoring = {other.name: "pending" for _, other in jobs if other.training == job}
        for path in job.result.files:
            with damaged(path, damage):
                assert due() == {job.name: "damaged"} | scoring
                with pytest.raises(Refusal, match=re.escape(f"{path} is damaged")):
                    if scoring:
                        run_score(plan, system.name, 0, "heldout")
                    else:
                        read_folds(plan, system.name, "heldout", system.tasks[0])
    assert due() == {}
