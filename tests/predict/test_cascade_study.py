"""A cascade as the final system: its costly member scores only the posts that are passed on."""

import contextlib
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest
from dumps import run_corpus, shard_mb, write_dump
from in_process import methods_text, run, write_study
from planted import LEVELS, planted_posts
from studies import StudyFolder

from riskfold import Predictor
from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.plan import corpus as corpus_module
from riskfold.plan import plan as plan_module
from riskfold.plan.corpus import CorpusPlan
from riskfold.plan.forecast.corpus import corpus_forecast
from riskfold.plan.pooling import read_pooled
from riskfold.plan.prepare import prepare
from riskfold.report.tables.cost import cost
from riskfold.run.export import export_bundle
from riskfold.run.jobs import report as report_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.run.jobs.corpus import posts as posts_module
from riskfold.run.jobs.final import decide
from riskfold.store.store import Store
from riskfold.systems.workspace import Scorer

CASCADE = {"members": ["cheap", "costly"], "method": "cascade"}
BY = "risk answered by"


def with_rare_words(count, seed, prefix):
    """Some posts show their level only by a word that too few users have for the cheap system to keep it."""
    posts, rng = planted_posts(count, seed, prefix), random.Random(seed)
    for number in rng.sample(range(count), count * 2 // 5):
        word = LEVELS[posts["risk"][number]]
        rare = 3 * "bcfjkz"[list(LEVELS.values()).index(word) * 2 + rng.randrange(2)]
        posts.loc[number, "post"] = posts["post"][number].replace(word, f"{rare} so so so so")
    return posts


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("cascade")
    config = write_study(root, results="results", test=None, comparisons=[], intervals={"resamples": 100})
    with_rare_words(240, 0, "P").to_csv(root / "labelled.csv", index=False)
    new = with_rare_words(90, 1, "Q")
    new.to_csv(root / "unlabelled.csv", index=False)
    write_dump(root / "RC.zst", new, ["2021-01"] * 90)
    (root / "sure.csv").write_text("post\nso pebble today\nso harbour again\n")
    words = {"kind": "tfidf", "mix": "risk", "min_users": 5}
    config |= {
        "mixes": config["mixes"] | {"risk": ["risk"]},
        "systems": {"costly": words, "cheap": words | {"min_users": 20}},
        "ensembles": {"thrifty": CASCADE},
        "final": {"risk": "thrifty"},
        "decisions": {"choice_rule": "rebalanced"},
        "corpus": {"files": ["RC.zst", "sure.csv"], "shard_mb": shard_mb(root / "RC.zst", 2)},
    }
    with contextlib.chdir(root):
        plan = run(root, config, pages=False)
        for fold in plan.folds:
            table_jobs.run_fold(plan, fold)
    return root, config


@pytest.fixture
def config(original, tmp_path, monkeypatch):
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(posts_module, "BATCH_POSTS", 10)
    return original[1]


@pytest.fixture
def scored(monkeypatch):
    """By system: the texts that its scorers were given."""
    texts, score = defaultdict(set), Scorer.score

    def noting(scorer, tasks, posts, *others):
        system = next(name for name in ("cheap", "costly") if name in scorer.work.folder.parts)
        texts[system].update(posts.values())
        return score(scorer, tasks, posts, *others)

    monkeypatch.setattr(Scorer, "score", noting)
    return texts


def planned(config):
    return prepare(config, may_download=False).plan


def new_texts():
    return pd.read_csv("unlabelled.csv", index_col="row_id")["post"]


@pytest.mark.parametrize("folder", ["results", "bundle"])
def test_the_predictor_saves_the_work_and_answers_as_the_study_does(config, scored, folder):
    export_bundle(Path("results"), Path("bundle"), {})
    predictor, texts, plan = Predictor.load(folder), new_texts(), planned(config)
    scored.clear()
    answers = predictor.predict(texts)
    assert scored == {"cheap": set(texts), "costly": set(texts[answers[BY] == "costly"])}
    assert 0.2 < (answers[BY] == "costly").mean() < 0.6
    # In the study, both members scored all of these posts.
    decided = decide(plan, "thrifty", "unlabelled", "risk")
    assert answers["risk"].tolist() == decided.alone.tolist()
    of_high = decided.table[decided.table["label"] == "High"].groupby("row_id")["probability"].mean()
    assert answers["risk p(High)"].tolist() == pytest.approx(of_high.tolist(), abs=1e-5)
    assert (answers["risk"].to_numpy() == pd.read_csv("unlabelled.csv")["risk"]).mean() > 0.9
    scored.clear()
    assert predictor.predict(["so pebble today"])[BY].tolist() == ["cheap"]
    assert list(scored) == ["cheap"]


@pytest.mark.parametrize("rate_match", [False, True])
def test_predict_says_which_member_answered(config, scored, rate_match):
    notes = predict_file(Path("results"), Path("RC.zst"), Path("out.csv"), Options(rate_match=rate_match))
    is_passed = pd.read_csv("out.csv", index_col="row_id")[BY] == "costly"
    assert scored["costly"] == set(new_texts()[is_passed])
    assert f"risk: {is_passed.sum()} post(s) were passed on to costly." in notes


def test_a_corpus_saves_the_work_and_equals_predict(config, scored, monkeypatch):
    share = read_pooled(planned(config), "thrifty", "heldout", "risk")["passed_on"].mean()
    forecast = corpus_forecast(prepare(config, may_download=False))
    assert [due.posts for due in forecast.systems] == pytest.approx([92, 92 * share], abs=1)

    run_corpus(CorpusPlan.find(planned(config)))
    dataset = pd.read_parquet("results/scored_corpus/dataset").set_index("source file")
    assert scored["costly"] == set(new_texts()[(dataset.loc["RC.zst", BY] == "costly").to_numpy()])
    for name in ("RC.zst", "sure.csv"):
        predict_file(Path("results"), Path(name), Path("out.parquet"), Options())
        expected = pd.read_parquet("out.parquet")
        pd.testing.assert_frame_equal(dataset.loc[name, list(expected)].reset_index(drop=True), expected)
    assert set(dataset.loc["sure.csv", BY]) == {"cheap"}

    def due(**changes):
        corpus = CorpusPlan.find(planned(config | changes))
        jobs = [corpus.score_job(name, shard) for name in corpus.tasks_of for shard in corpus.shards.values()]
        return {job.system.name for job in jobs if Store(corpus.folder).status(job).is_due}

    assert due() == due(decisions={}) == set()
    assert due(ensembles={"thrifty": CASCADE | {"tolerance": 0.1}}) == {"costly"}
    assert due(final={"risk": "costly"}) == {"costly"}
    assert due(tables={"high_risk": {"risk": "High"}}) == {"costly"}
    looser = config["systems"]["cheap"] | {"min_users": 19}
    assert due(systems=config["systems"] | {"cheap": looser}) == {"cheap", "costly"}
    for module in (corpus_module, plan_module):
        monkeypatch.setattr(module, "__version__", "9.9.9")
    assert due() == set()


def test_snakemake_scores_a_shard_with_the_cheap_member_first(config):
    study = StudyFolder.of_workflow(Path.cwd())
    study.write("config.yaml", config)
    inputs = re.findall(r"input: (.*)\n +output: \S*/scores/costly/([^/]+)/", study.snakemake("-n", "corpus"))
    assert len(inputs) == 3
    assert all(f"scores/cheap/{shard}/" in paths and "predictor.json" in paths for paths, shard in inputs)


def test_the_table_of_cost_and_the_methods_show_what_is_passed_on(config):
    plan = planned(config)
    scoreboard = table_jobs.read_scoreboard(plan, report_jobs._read_further(plan))
    table = cost(scoreboard, "risk")
    rows = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    passed = read_pooled(plan, "thrifty", "heldout", "risk").query("passed_on")["row_id"].unique()
    lengths = plan.posts("heldout")["post"].str.len()
    share, of_text = len(passed) / 240, lengths[passed].sum() / lengths.sum()
    assert of_text > share == pytest.approx(rows["thrifty"]["share passed on"])
    hours = {name: row["hours per million posts"] for name, row in rows.items()}
    assert hours["thrifty"] == pytest.approx(hours["cheap"] + of_text * hours["costly"])
    assert f"cascade passed {share:.0%} of the posts on to costly." in methods_text(scoreboard)


def test_refitted_members_answer_through_the_cascade(config, scored):
    run(Path.cwd(), config | {"refit": True, "unlabelled": None}, pages=False)
    scored.clear()
    answers = Predictor.load("results").predict(texts := new_texts())
    assert scored["costly"] == set(texts[answers[BY] == "costly"]) != set(texts)
    assert (answers["risk"].to_numpy() == pd.read_csv("unlabelled.csv")["risk"]).mean() > 0.9


@pytest.mark.parametrize(
    ("ensemble", "final", "message"),
    [
        ({"tasks": None}, {}, "only choices of single posts, and 'evidence' is none"),
        ({"tasks": ["factors"]}, {}, "only choices of single posts, and 'factors' is none"),
        ({"min_answers": 1}, {}, "takes only members, tasks and tolerance"),
        ({"method": "stack", "tolerance": 0.1}, {}, "tolerance is for method cascade"),
        ({}, {"risk": ["thrifty", "cheap"]}, "cannot compete by its score alone"),
        ({}, {"risk": "thrifty", "evidence": "costly"}, "final.evidence: it uses 'costly'"),
    ],
)
def test_what_a_cascade_cannot_do_is_refused_before_any_job(config, ensemble, final, message):
    systems = {name: {"kind": "majority", "mix": "all"} for name in ("cheap", "costly")}
    ensembles = {"thrifty": CASCADE | {"tasks": ["risk"]} | ensemble}
    changes = {"systems": systems, "ensembles": ensembles, "final": final, "unlabelled": None, "corpus": None}
    with pytest.raises(Refusal, match=message):
        planned(config | changes)
