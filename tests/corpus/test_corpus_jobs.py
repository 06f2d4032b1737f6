import contextlib
import gzip
import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from dumps import run_corpus, shard_mb, write_dump
from in_process import run, write_study
from planted import planted_posts

from riskfold.api.files import Options, predict_file
from riskfold.core.errors import Refusal
from riskfold.data.files import packed
from riskfold.plan.corpus import CorpusPlan, reading_of
from riskfold.plan.corpus_status import failed_corpus_jobs
from riskfold.plan.forecast import sampling
from riskfold.plan.forecast.corpus import corpus_forecast
from riskfold.plan.prepare import prepare
from riskfold.predict.answering import Scores, decide
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.corpus import posts as posts_module
from riskfold.run.jobs.corpus.answers import run_answer
from riskfold.run.jobs.corpus.counts import label_column, post_counts
from riskfold.run.jobs.corpus.posts import run_read, shard_batches
from riskfold.run.jobs.corpus.scores import run_score
from riskfold.run.jobs.corpus.summary import periods
from riskfold.run.snakemake.corpus import retire_answers_of_another_system
from riskfold.run.stale import retire_stale_results
from riskfold.store.store import Store
from riskfold.systems.workspace import Scorer

MONTHS = ["2021-01"] * 60 + ["2021-02"] * 60 + ["2021-03"] * 45 + ["2021-04"] * 6


def planned(config, **corpus):
    return CorpusPlan.find(prepare(config | {"corpus": config["corpus"] | corpus}, may_download=False).plan)


def due(corpus):
    store = Store(corpus.folder)
    return {
        (name, Path(shard.file.path).name, shard.number)
        for name in corpus.tasks_of
        for shard in corpus.shards.values()
        if store.status(corpus.score_job(name, shard)).is_due
    }


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    config = write_study(
        root, results="results", unlabelled=None, test=None, comparisons=[], folds={"count": 2}
    )
    config["systems"] = {name: config["systems"][name] for name in ("tf_idf", "majority", "first")}
    config["ensembles"] = {"both": {"members": ["majority", "tf_idf"], "tasks": ["factors"]}}
    config["final"] = {"risk": ["majority", "tf_idf"], "evidence": "majority", "factors": "both"}
    config["intervals"] = {"resamples": 200}
    posts = planted_posts(len(MONTHS), 3, "C")
    posts.loc[0, "post"] = "[removed]"
    write_dump(root / "RC.zst", posts, MONTHS)
    pd.DataFrame({"post": ["  so pebble\r\nrain ", "so harbour"]}).to_csv(root / "plain.csv", index=False)
    config["corpus"] = {"files": ["*.zst", "plain.csv"], "shard_mb": shard_mb(root / "RC.zst", 2)}
    with contextlib.chdir(root), pytest.MonkeyPatch.context() as patch:
        patch.setattr(posts_module, "BATCH_POSTS", 50)
        run_corpus(CorpusPlan.find(run(root, config, pages=False)))
    return root, config


@pytest.fixture
def config(original, tmp_path, monkeypatch):
    """The config of a copy whose files all have new times."""
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(posts_module, "BATCH_POSTS", 50)
    return original[1]


def test_the_dataset_is_what_predict_writes(config):
    dataset = pd.read_parquet("results/scored_corpus/dataset")
    for name, months in (("RC.zst", MONTHS), ("plain.csv", [""] * 2)):
        predict_file(Path("results"), Path(name), Path("out.parquet"), Options())
        expected, found = pd.read_parquet("out.parquet"), dataset[dataset["source file"] == name]
        pd.testing.assert_frame_equal(found[list(expected)].reset_index(drop=True), expected)
        assert found["month posted"].fillna("").tolist() == months
    assert not any(b"writerC" in path.read_bytes() for path in Path("results").rglob("*.*") if path.is_file())


def test_the_summary_counts_the_dataset_and_hides_small_months(config):
    table = pd.read_csv("results/tables/prevalence.csv")
    # April's 2 users and the 2 undated posts would be the total less the other months.
    assert table.groupby("month", sort=False)["posts"].first().to_dict() == {
        "all": 172, "2021-02": 60, "2021-03": 45, "other or undated": 67,
    }  # fmt: skip
    march = pd.read_parquet("results/scored_corpus/dataset").query("`month posted` == '2021-03'")
    rows = table[table["month"] == "2021-03"].set_index("label")
    assert rows.loc["High", "raw"] == pytest.approx((march["risk"] == "High").mean(), abs=1e-4)
    assert rows.loc["food", "raw"] == pytest.approx(
        march["factors"].map(lambda has: "food" in has).mean(), abs=1e-4
    )
    # Each labelled post ends in a further word, so they are longer.
    assert rows.loc["High", "corrected"] == "posts differ"
    text = Path("results/tables/prevalence.md").read_text()
    assert "2021-04" not in text
    assert all(words in text for words in ("Posts differ", "1 post(s) that only say", "Invented"))


def test_the_correction_starts_from_each_folds_own_answers(config):
    corpus = planned(config)
    shard = list(corpus.shards)[1]
    scores = pd.read_parquet(corpus.folder.corpus_scored("tf_idf", shard).with_name("risk.parquet"))
    # The second fold now says "High" of every post, too weakly to outvote the first.
    flat = scores["label"].map({"Low": 0.33, "Middle": 0.33, "High": 0.34})
    scores["probability"] = scores["probability"].where(scores["fold"] == 0, flat)
    final, posts = (
        StoredFinalSystem.load(Path("results"), {}),
        pd.concat(shard_batches(corpus, corpus.shards[shard])),
    )
    factors = pd.read_parquet(corpus.folder.corpus_scored("tf_idf", shard).with_name("factors.parquet"))
    both = Scores({"risk": scores, "factors": factors}, {})
    counts = post_counts(final, posts, both, decide(final, both, posts["text"].to_dict()).table, posts[[]])
    high = planted_posts(len(MONTHS), 3, "C")["risk"][85:] == "High"
    assert counts[label_column("risk", "High", "all folds")].tolist() == high.tolist()
    assert counts[label_column("risk", "High", "one fold")].tolist() == ((1 + high) / 2).tolist()


def test_no_period_nor_any_difference_of_periods_has_few_users():
    rng = random.Random(0)
    for _ in range(300):
        months = rng.sample(["", "a", "b", "c", "d"], rng.randint(1, 5))
        users = {month: set(rng.sample(range(12), rng.randint(1, 7))) for month in months}
        shown = periods(users, 5)
        assert all(len(set().union(*map(users.get, some))) >= 5 for some in shown.values())
        parts = sorted(month for name, some in shown.items() if name != "all" for month in some)
        assert parts in ([], sorted(months))


def test_only_what_changes_scores_makes_them_due(config):
    corpus = planned(config)
    # The candidate that lost is not asked for the risk.
    assert corpus.tasks_of == {"tf_idf": ["risk", "factors"], "majority": ["evidence", "factors"]}
    assert due(corpus) == set()
    assert corpus.summary_job().is_done()

    other_rule = planned(config | {"decisions": {"tasks": {"factors": {"rule": "half"}}}})
    assert due(other_rule) == set()
    assert not any(other_rule.answer_job(shard).is_done() for shard in other_rule.shards.values())
    assert due(planned(config, date_column=False)) == set()
    Path("RC.zst").rename("moved.zst")
    assert due(planned(config)) == set()

    systems = config["systems"] | {"tf_idf": config["systems"]["tf_idf"] | {"inverse_penalty": 1}}
    changed = config | {"systems": systems, "final": config["final"] | {"risk": "tf_idf"}}
    assert {name for name, _, _ in due(planned(changed))} == {"tf_idf"}
    Path("plain.csv").write_text("post\nso meadow\n")
    assert due(planned(config)) == {("tf_idf", "plain.csv", 1), ("majority", "plain.csv", 1)}


def test_a_new_version_answers_the_corpus_again_but_scores_nothing(config, monkeypatch):
    for module in ("plan.corpus", "plan.plan", "plan.system_plan"):
        monkeypatch.setattr(f"riskfold.{module}.__version__", "99")
    corpus = planned(config)
    assert not any(corpus.answer_job(shard).is_done() for shard in corpus.shards.values())
    assert due(corpus) == set()


@pytest.mark.parametrize("final", [{}, {"factors": "tf_idf"}])
def test_a_run_without_the_corpus_keeps_its_answers_only_for_the_same_final_system(config, final):
    plan = prepare(config | {"corpus": None, "final": config["final"] | final}, may_download=False).plan
    retire_stale_results(plan)
    retire_answers_of_another_system(plan.folder)
    left = [*plan.folder.corpus_dataset.iterdir(), *plan.folder.tables.glob("prevalence.*")]
    assert len(left) == (0 if final else 7)


def test_damaged_scores_are_refused_and_due(config):
    corpus = planned(config)
    shard = next(iter(corpus.shards))
    path = corpus.folder.corpus_scored("tf_idf", shard).with_name("risk.parquet")
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(Refusal, match=r"risk\.parquet is damaged"):
        run_answer(corpus.plan, shard)
    assert due(corpus) == {("tf_idf", "RC.zst", 1)}


def test_a_stopped_shard_goes_on_from_its_saved_batches(config, monkeypatch):
    corpus, score, calls = planned(config), Scorer.score, []
    shard = next(iter(corpus.shards))
    path = corpus.folder.corpus_scored("majority", shard).with_name("factors.parquet")
    before = pd.read_parquet(path)

    def stop_once(scorer, tasks, posts, split):
        calls.append((scorer.work.fold, len(posts)))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return score(scorer, tasks, posts, split)

    monkeypatch.setattr(Scorer, "score", stop_once)
    with pytest.raises(KeyboardInterrupt):
        run_score(corpus.plan, "majority", shard)
    run_score(corpus.plan, "majority", shard)
    assert calls == [(0, 50), (1, 50), (0, 35), (1, 35), (1, 35)]
    pd.testing.assert_frame_equal(pd.read_parquet(path), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corpus": None}, "corpus: the target `corpus` needs files"),
        ({"corpus": "RS_*.zst"}, r"no file has this name[\s\S]*RS_\*"),
        ({"corpus": ["plain.csv", "./results/../plain.csv"]}, "would count twice"),
        ({"corpus": {"files": "RC.zst", "shard_mb": 1e-9}}, "corpus.shard_mb"),
        ({"corpus": "results/scored_corpus/files.json"}, "corpus: .* is among the results"),
        ({"final": {}}, "final: the target `corpus` needs"),
        ({"final": {"risk": "first"}}, "first has its answers from a file"),
        ({"folds": {"count": 3}}, "final.risk: held-out scores choose"),
    ],
)
def test_a_corpus_that_cannot_be_scored_is_refused_before_any_job(config, changes, message):
    with pytest.raises(Refusal, match=message):
        CorpusPlan.find(prepare(config | changes, may_download=False).plan)


def test_a_file_is_refused_if_it_lacks_a_named_column_or_changes_under_the_run(config):
    for keys, message in [
        ({"date_column": "day"}, "no column 'day'"),
        ({"columns": {"user": "who"}}, "'who'"),
    ]:
        (corpus := planned(config, files="plain.csv", **keys)).store()
        with pytest.raises(Refusal, match=message):
            run_read(corpus.plan, *corpus.files)
    (corpus := planned(config, files="plain.csv")).store()
    Path("plain.csv").write_text("post\nso meadow\n")
    with pytest.raises(Refusal, match="has changed since this run began"):
        run_read(corpus.plan, *corpus.files)


def test_an_empty_post_stops_its_file_or_is_dropped_and_counted(config):
    posts = planted_posts(30, 7, "E")
    posts.loc[4, "post"] = ""
    write_dump(Path("gap.zst"), posts, ["2021-01"] * 30)
    with pytest.raises(Refusal, match="the post is empty"):
        run_corpus(planned(config, files="gap.zst"))
    run_corpus(corpus := planned(config, files="gap.zst", drop_bad_rows=True))
    found = pd.read_parquet(corpus.folder.corpus_part(*corpus.shards))
    assert found["row_id"].tolist() == posts["row_id"].drop(4).tolist()
    assert "1 bad row(s)" in Path("results/tables/prevalence.md").read_text()


def prevalence_text():
    return Path("results/tables/prevalence.md").read_text()


def test_deleted_submissions_count_for_nothing_and_half_an_emoji_stops_no_dump(config):
    texts = [("[deleted by user]", "[removed]")] * 5 + [("so pebble \ud83d", "[deleted]")] * 20
    lines = [
        json.dumps({"id": f"s{n}", "author": f"a{n}", "title": title, "selftext": body})
        for n, (title, body) in enumerate(texts)
    ]
    Path("RS.jsonl").write_text("\n".join(lines))
    run_corpus(corpus := planned(config, files="RS.jsonl", shard_mb=1))
    assert set(pd.read_csv("results/tables/prevalence.csv")["posts"]) == {20}
    assert "5 post(s) that only say" in prevalence_text()
    assert shard_batches(corpus, *corpus.shards.values())[0]["text"].iloc[-1] == "so pebble ?"
    notes = predict_file(Path("results"), Path("RS.jsonl"), Path("out.csv"), Options())
    assert any(note.startswith("5 post(s) only say") for note in notes)


@pytest.mark.parametrize(("column", "months"), [("User ID", []), ("who", ["all", "2021-07"])])
def test_one_persons_posts_are_hidden_or_else_said_to_have_no_known_user(config, column, months):
    posts = planted_posts(30, 7, "E")[["post"]].assign(**{column: "one", "date": "2021-07-01"})
    posts.to_csv("one.csv", index=False)
    run_corpus(planned(config, files="one.csv"))
    assert pd.read_csv("results/tables/prevalence.csv")["month"].dropna().unique().tolist() == months
    assert ("30 post(s) have no known user" in prevalence_text()) == bool(months)


@pytest.mark.parametrize("spelling", ["%m/%d/%Y %H:%M", "%d/%m/%Y", "%d/%m/%y"])
def test_the_whole_file_decides_whether_day_or_month_comes_first(config, spelling):
    # The first batch ends before any day is past 12.
    times = pd.date_range("2021-03-01", periods=160, freq="5h")
    planted_posts(160)[["post"]].assign(date=times.strftime(spelling)).to_csv("sorted.csv", index=False)
    (corpus := planned(config, files="sorted.csv", shard_mb=1)).store()
    run_read(corpus.plan, *corpus.files)
    months = pd.concat(shard_batches(corpus, *corpus.shards.values()))["month"]
    assert months.tolist() == times.strftime("%Y-%m").tolist()


def test_the_summary_warns_of_posts_of_another_length(config):
    assert "the median post" not in prevalence_text()
    pd.DataFrame({"post": ["so harbour " * 100] * 25}).to_csv("long.csv", index=False)
    run_corpus(planned(config, files="long.csv", shard_mb=1))
    assert "the median post has 1,100 characters" in prevalence_text()


def test_status_names_a_file_that_failed_until_it_is_read(config):
    pd.DataFrame({"post": ["so harbour"], "date": ["soon"]}).to_csv("odd.csv", index=False)
    with pytest.raises(Refusal):
        run_corpus(corpus := planned(config, files="odd.csv"))
    (failure,) = failed_corpus_jobs(corpus.plan)
    assert failure.job == "read odd.csv" and "no date" in failure.cause
    run_corpus(corpus := planned(config, files="odd.csv", date_column=False))
    assert list(failed_corpus_jobs(corpus.plan)) == []


@pytest.mark.parametrize("name", ["large.zst", "large.csv", "large.jsonl.gz", "large.parquet"])
def test_a_large_files_posts_are_estimated_from_its_start(config, monkeypatch, name):
    monkeypatch.setattr(sampling, "HEAD_BYTES", 2**20)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 2**16)
    monkeypatch.setattr(packed, "STEP", 2**14)
    rng, path = random.Random(0), Path(name)
    posts = planted_posts(3000).assign(post=[f'"a"\n{rng.randbytes(400).hex()}' for _ in range(3000)])
    if name == "large.zst":
        write_dump(path, posts, ["2021-01"] * len(posts))
    elif name == "large.csv":
        posts.to_csv(path, index=False)
    elif name == "large.parquet":
        posts.to_parquet(path)
    else:
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, posts.to_dict("records"))).encode(), 1))
    found = sampling.sample(path, *reading_of(planned(config).plan))
    assert found.posts == pytest.approx(3000, rel=0.15)
    assert found.texts.tolist() == posts["post"][: len(found.texts)].tolist()


def test_the_forecast_counts_only_what_is_left(config):
    write_dump(Path("added.zst"), planted_posts(20, 4, "D"), ["2022-01"] * 20)
    found = corpus_forecast(prepare(config, may_download=False))
    assert (found.files, found.shards, found.posts, found.warnings) == (3, 4, 193, [])
    assert [(due.system, due.jobs, due.posts) for due in found.systems] == [
        ("tf_idf", 1, 20),
        ("majority", 1, 20),
    ]
