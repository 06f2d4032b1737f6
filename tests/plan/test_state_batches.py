"""A frozen backbone reads each post beside each statement once, whatever becomes of the study."""

import contextlib
import copy
import random
import shutil
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
import yaml
from damage import DAMAGES, damaged
from in_process import read_states, run
from planted import FACTORS, LEVELS, planted_posts, with_statements
from studies import tiny_config
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from riskfold import Predictor
from riskfold.api.files import Options, predict_file
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.forecast.jobs import forecast
from riskfold.plan.prepare import prepare
from riskfold.plan.status import study_status
from riskfold.run.cleaning import unused
from riskfold.run.export import export_bundle
from riskfold.run.jobs.systems import run_score, run_system_smoke, run_train
from riskfold.run.jobs.tables import run_fold
from riskfold.systems.probe.readers.entailment import EntailmentReader
from riskfold.systems.states import STATES_FILE

PROBE = {"kind": "probe", "backbone": "nli", "mix": "labels"}


class Study:
    def __init__(self, root, tiny_model):
        self.root, self.codebook, self.posts = root, with_statements(), planted_posts(45)
        models = {"nli": "bert-nli", "language": "qwen2", "encoder": "roberta"}
        usual = {"dtype": "float32", "device": "cpu", "quantisation": "none"}
        self.config = tiny_config(
            results=str(root / "results"),
            backbones={name: {"model": str(tiny_model(family))} | usual for name, family in models.items()},
            mixes={"labels": ["risk", "factors"], "all": ["risk", "evidence", "factors"]},
            systems={"probe": PROBE | {"posts_per_job": 20}},
            final={"risk": "probe", "factors": "probe"},
            **{"preset": "strong", "unlabelled": None, "grid": [], "ensembles": {}},
        )

    def prepared(self):
        (self.root / "codebook.yaml").write_text(yaml.safe_dump(self.codebook, sort_keys=False))
        self.posts.to_csv(self.root / "labelled.csv", index=False)
        with contextlib.chdir(self.root):
            return prepare(copy.deepcopy(self.config), may_download=False)

    def read(self):
        (prepared := self.prepared()).store()
        read_states(prepared.plan)
        return prepared.plan

    def run(self, pages=False):
        self.prepared()
        return run(self.root, self.config, pages=pages)

    def pairs(self, posts=None):
        tasks = self.codebook["tasks"]
        statements = [*tasks["risk"]["statements"].values(), *tasks["factors"]["statements"].values()]
        return set(product(self.posts["post"] if posts is None else posts, statements))


@pytest.fixture
def study(tmp_path, tiny_model):
    return Study(tmp_path, tiny_model)


@pytest.fixture
def pairs_read(monkeypatch):
    counts, read = Counter(), EntailmentReader.read

    def counted(reader, texts, statements):
        counts.update(product(texts, statements))
        return read(reader, texts, statements)

    monkeypatch.setattr(EntailmentReader, "read", counted)
    return counts


def table(plan, fold, task, system="probe"):
    job = plan.score_job(system, fold, "heldout")
    return storage.read_table(job.table(task), job.digest)


@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_edits_reads_each_pair_once(study, pairs_read, seed):
    rng, pool, needed = random.Random(seed), planted_posts(70), set()
    for step in range(6):
        study.posts = pool.sample(rng.randint(30, 60), random_state=rng.randrange(99)).assign(
            row_id=lambda posts, step=step: [f"{step}-{number}" for number in range(len(posts))]
        )
        label = rng.choice(list(FACTORS))
        study.codebook["tasks"]["factors"]["statements"][label] = f"It has {rng.randrange(2)} {label}."
        plan = study.read()
        needed |= study.pairs()
        assert pairs_read == Counter(needed)
        assert study.prepared().plan.path == plan.path
    run_train(plan, "probe", 0)
    run_score(plan, "probe", 0, "heldout")
    assert pairs_read == Counter(needed)
    patched_together = table(plan, 0, "factors")
    shutil.rmtree(plan.folder.states)
    run_train(plan := study.read(), "probe", 0)
    run_score(plan, "probe", 0, "heldout")
    np.testing.assert_allclose(
        patched_together["probability"], table(plan, 0, "factors")["probability"], atol=0.01
    )


def test_a_folds_labels_change_nothing_that_answers_it(study):
    study.config["systems"]["probe"] = PROBE | {"mix": "all", "backbone": ["nli", "encoder"]}
    study.config["folds"] = {"table": "folds.csv"}
    in_fold = study.posts.index // 3 % 3 == 0
    study.posts.assign(fold=study.posts.index // 3 % 3).to_csv(study.root / "folds.csv")
    tasks, answers = ["risk", "evidence", "factors"], []
    for results in ("first", "second"):
        study.config["results"] = str(study.root / results)
        plan = study.read()
        for fold in (0, 1):
            run_train(plan, "probe", fold)
            run_score(plan, "probe", fold, "heldout")
        answers.append([[table(plan, fold, task) for task in tasks] for fold in (0, 1)])
        study.posts.loc[in_fold, tasks] = [next(iter(LEVELS)), "none", "[]"]
    (of_0, of_1), (again_of_0, again_of_1) = answers
    assert list(map(pd.DataFrame.equals, of_0, again_of_0)) == [True] * 3
    assert list(map(pd.DataFrame.equals, of_1, again_of_1)) == [False] * 3


def test_new_posts_take_one_pass_and_the_studys_own_none(study, pairs_read):
    study.config["systems"]["probe"] = PROBE | {"backbone": ["nli", "language", "encoder"]}
    plan, new = study.run(pages=True), list(planted_posts(4, seed=5)["post"])
    pairs_read.clear()
    texts = [*new, study.posts["post"][0]]
    answers = Predictor.load(plan.folder.root).predict(texts)
    assert pairs_read == Counter(study.pairs(new))

    export_bundle(plan.folder.root, study.root / "bundle", {})
    assert not list((study.root / "bundle").rglob(STATES_FILE))
    pairs_read.clear()
    exported = Predictor.load(study.root / "bundle").predict(texts)
    assert pairs_read == Counter(study.pairs(texts))
    pd.testing.assert_frame_equal(exported, answers, atol=2e-3)
    assert "- It has a harbour." in plan.folder.model_card.read_text()
    assert "frozen model = nli and language and encoder" in plan.folder.for_paper("methods.md").read_text()
    assert "reading by language" in plan.folder.table("study/compute", "csv").read_text()


def test_a_labels_quote_is_the_sentence_that_its_reader_finds_most_supporting(study, tiny_model):
    plan, sentences = study.run(), ["=rain(1) today.", "so some bread!", "the train?", "très 😀 then"]
    posts = [" ".join(sentences[:3]) + "\r\n" + sentences[3], sentences[0], "😀"]
    pd.DataFrame({"post": posts}).to_csv(study.root / "new.csv", index=False)
    predict_file(plan.folder.root, study.root / "new.csv", study.root / "out.csv", Options(quotes=True))
    written = pd.read_csv(study.root / "out.csv", keep_default_na=False)
    answers = Predictor.load(plan.folder.root).predict(posts, quotes=True)
    assert written[f"risk quote({written['risk'][1]})"][1] == f"'{sentences[0]}"
    assert answers.filter(like="quote").iloc[2].isna().all()
    tokenizer = AutoTokenizer.from_pretrained(tiny_model("bert-nli"))
    model = AutoModelForSequenceClassification.from_pretrained(tiny_model("bert-nli"))
    for task in ("risk", "factors"):
        for label, statement in study.codebook["tasks"][task]["statements"].items():
            pairs = tokenizer(sentences, [statement] * 4, padding=True, return_tensors="pt")
            best = sentences[model(**pairs).logits.softmax(dim=1)[:, 2].argmax()]
            quote = answers[f"{task} quote({label})"][0]
            assert quote == best if label in answers[task][0] else pd.isna(quote)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_states_are_refused_and_only_they_are_read_again(study, pairs_read, damage):
    plan = study.read()
    batch, job = next(iter(plan.batches_by_digest.values()))
    pairs_read.clear()
    with damaged(job.output.with_name(STATES_FILE), damage):
        with pytest.raises(Refusal, match="is damaged"):
            run_train(plan, "probe", 0)
        assert {row.state for row in study_status(study.prepared().plan)} == {"damaged"}
        study.read()
        assert pairs_read == Counter(study.pairs(plan.stored(batch.table)["post"]))


def test_a_fold_never_reads_for_itself_but_smoke_does(study, pairs_read):
    (prepared := study.prepared()).store()
    with pytest.raises(Refusal, match="is missing"):
        run_train(prepared.plan, "probe", 0)
    assert not pairs_read
    plan = study.read()
    pairs_read.clear()
    run_system_smoke(plan, "probe")
    assert pairs_read


def test_plan_foresees_the_size_of_the_states_and_clean_finds_the_unused(study):
    study.config["systems"] |= {name: PROBE | {"backbone": name} for name in ("language", "encoder")}
    study.config["systems"]["half"] = PROBE | {"user_share": 0.5}
    jobs = forecast(study.prepared()).jobs
    plan = study.read()
    assert len(jobs) == len(plan.state_batches) == 5
    for job in jobs:
        home = plan.folder.states / job.job.removeprefix("read/")
        assert job.stored_gb * 2**30 == pytest.approx((home / STATES_FILE).stat().st_size, rel=0.06)
        tokens = storage.read_record(home / "record.json")["speed"]["work"]["read"]["tokens"]
        assert job.tokens == pytest.approx(tokens, rel=0.5)

    def unused_states():
        return [item for item in unused(study.prepared().plan) if item.path.parent == plan.folder.states]

    assert unused_states() == []
    study.config["not_run"] = ["language"]
    assert unused_states() == []
    del study.config["not_run"], study.config["systems"]["language"]
    assert len(unused_states()) == 1


def test_a_second_probe_on_the_same_reader_leaves_the_first_as_it_is(study):
    study.posts["post"] += ". And then some"
    plan = study.run()
    for fold in plan.folds:
        run_fold(plan, fold)
    study.codebook["tasks"]["evidence"] |= {"statement": "", "explains": "risk"}
    study.config["systems"]["quoting"] = PROBE | {"mix": "all"}
    states = {row.system: row.state for row in study_status(study.read())}
    assert states == {"probe": "done", "quoting": "pending"}


def test_a_folder_with_labelled_results_is_not_run_or_cleaned_without_its_labels(study):
    study.read()
    del study.config["labelled"]
    with pytest.raises(Refusal, match="holds a study with labelled posts"):
        study.prepared()


def test_statements_change_the_digests_of_no_other_kind(study):
    study.config["systems"] = {
        kind: PROBE | {"kind": kind, "backbone": "language"} for kind in ("qlora", "heads")
    }
    study.config["final"] = {"risk": "heads"}
    before = study.prepared().plan.report_job().digest
    for task in study.codebook["tasks"].values():
        del task["statement" if task["kind"] == "spans" else "statements"]
    assert study.prepared().plan.report_job().digest == before


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        (
            "risk",
            {"statements": {"Low": "It is low."}},
            "tasks.risk has no definition or statement for Middle, High",
        ),
        ("risk", {"statements": {"Low": "a", "Middle": "b"}}, "no definition or statement for High"),
        ("factors", {"statements": {"food": "a", "travel": "b", "weather": ""}}, "statement for weather"),
        ("factors", {"statements": {"fod": "a"}}, "statements: 'fod' is no label; did you mean 'food'"),
        ("risk", {"statements": dict.fromkeys(LEVELS, "Same.")}, "two labels with the statement 'Same.'"),
        ("evidence", {"statement": ""}, "tasks.evidence needs `explains`, or a `statement`"),
    ],
)
def test_a_label_with_nothing_to_read_gets_a_clear_message(study, task, change, message):
    study.config["systems"]["probe"]["mix"] = "all"
    study.codebook["tasks"][task] |= change
    with pytest.raises(Refusal, match=message):
        study.prepared()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"systems": {"probe": PROBE, "words": {"kind": "tfidf", "mix": "labels"}}}, "words"),
        ({"corpus": "posts.csv", "predict": {"calibrate": True}}, "corpus, predict.calibrate"),
    ],
)
def test_a_study_without_labels_names_what_needs_them(study, change, named):
    study.config |= {"labelled": []} | change
    with pytest.raises(Refusal, match=rf"labelled: give the file of labelled posts .*, for {named}$"):
        study.prepared()
