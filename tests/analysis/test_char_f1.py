"""Character F1, from files and through a whole study, against a plain reference."""

import json
import random
from collections import Counter
from pathlib import Path

import in_process
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from marked import CHARACTERS, indices, marked_posts, reference_f1, some_words, write_study

from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.api.files import Options, predict_file
from riskfold.combine.quoting import quote
from riskfold.core.errors import Refusal
from riskfold.core.evidence import Evidence, gold_spans
from riskfold.core.metrics import score_task
from riskfold.core.predictions import span_table
from riskfold.data.cells.evidence import EvidenceReader
from riskfold.data.corpus.read import read_answers, read_posts
from riskfold.plan.prepare import prepare
from riskfold.systems.majority import _MajorityScorer

TASK = CHARACTERS.tasks["spans"]


@st.composite
def answered_post(draw):
    post = draw(st.text("ab ;=\n😀", min_size=1, max_size=15).map(str.strip).filter(len))
    ends = st.lists(st.integers(0, len(post)), min_size=2, max_size=2, unique=True).map(sorted)
    return post, sorted(draw(st.sets(st.integers(0, len(post) - 1)))), draw(st.lists(ends, max_size=4))


@given(st.lists(answered_post(), min_size=1, max_size=4))
def test_any_marks_and_any_predicted_spans_score_as_the_reference(rows):
    posts, marked, spans = ({str(key): row[part] for key, row in enumerate(rows)} for part in range(3))
    cells = {key: (str(marked[key]), posts[key]) for key in posts}
    # One long run shows that the column lists characters, whatever the drawn cells look like.
    reader = EvidenceReader(TASK, [(str([*range(200)]), "a" * 200), *cells.values()])
    gold = {key: reader.read(*row) for key, row in cells.items()}
    scores = score_task(TASK, pd.Series(gold), quote(span_table(spans, posts, 0, "heldout"), TASK, 1))
    assert scores["char_f1"].value == pytest.approx(
        reference_f1(marked.values(), map(indices, spans.values()))
    )
    assert scores["char_f1_floor"].value == pytest.approx(reference_f1(marked.values(), [[]] * len(rows)))


def test_phrases_that_have_lost_their_places_are_never_scored():
    with pytest.raises(TypeError, match="places"):
        score_task(TASK, pd.Series([Evidence.at("kite", [(0, 4)])]), pd.Series([["kite"]]))


def evaluate(gold, predicted, **options):
    return evaluate_files(gold, predicted, CHARACTERS, {}, {}, **options)


@pytest.mark.parametrize("name", ["tsd_trial.csv", "tsd_train.csv"])
def test_toxic_spans_reads_as_its_own_index_lists(real_data, name):
    path = real_data / "toxic-spans" / name
    posts = read_posts(path, CHARACTERS, ["spans"]).frame
    read = [indices(gold_spans(post, gold)) for post, gold in zip(posts["post"], posts["spans"], strict=True)]
    assert read == list(pd.read_csv(path)["spans"].map(json.loads))


def test_toxic_spans_scores_as_the_reference(real_data, tmp_path):
    path, rng = real_data / "toxic-spans/tsd_trial.csv", random.Random(0)
    frame = pd.read_csv(path, keep_default_na=False)
    gold = list(frame["spans"].map(json.loads))
    said = [
        sorted({*marked[rng.randrange(4) :], *indices(some_words(text, 0)[: rng.randrange(3)])})
        for marked, text in zip(gold, frame["text"], strict=True)
    ]
    pd.DataFrame({"spans": said}).to_csv(tmp_path / "said.csv", index=False)
    report = evaluate(path, tmp_path / "said.csv", against=(path, {}))
    scores, [test] = report["tasks"]["spans"], report["comparison"]
    assert scores["char_f1"] == pytest.approx(reference_f1(gold, said))
    assert scores["char_f1_floor"] == pytest.approx(gold.count([]) / 690)
    assert (test["metric"], test["against"], test["posts"]) == ("char_f1", 1, 690)


def test_evaluate_says_what_it_could_not_place(tmp_path):
    gold, said = tmp_path / "gold.csv", tmp_path / "said.csv"
    gold.write_text("row_id,text,spans\na,kite kite,5-9\nb,kite,lamp\nc,kite,none\nd,red kite,kite")
    said.write_text("row_id,text,spans\na,kite  kite,6-10\nb,kite,none\nc,kite,lamp\nd,kite,0-4")
    report = evaluate(gold, said)
    assert (report["tasks"]["spans"]["char_f1"], report["scored"]) == (1, {"spans": 3})
    for words in ("1 gold phrase(s) are not in", "1 post(s) have another text", "spans: 1 phrase(s) of"):
        assert any(words in warning for warning in report["warnings"]), words
    gold.write_text("row_id,spans\na,kite")
    with pytest.raises(Refusal, match="the post is missing"):
        evaluate(gold, gold)


def outputs(scorer, task, posts):
    """Each fold of the system `first` marks words of its own choice."""
    marks = "first" in scorer.work.folder.parts
    return {key: some_words(post, scorer.work.fold) if marks else [] for key, post in posts.items()}


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    root = tmp_path_factory.mktemp("marked")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_MajorityScorer, "outputs", outputs)
        return in_process.run(root, write_study(root))


def test_out_of_fold_scores_their_floor_and_their_comparison(plan):
    posts, gold = plan.posts("heldout"), list(marked_posts(40, "labelled")["spans"])
    said = [indices(some_words(post, fold)) for post, fold in zip(posts["post"], posts["fold"], strict=True)]
    expected, floor = reference_f1(gold, said), gold.count([]) / 40
    metrics = pd.read_parquet(plan.folder.metrics).set_index(["system", "metric"]).sort_index()
    score = metrics.loc["first", "char_f1"]
    assert score["low"] < score["value"] == pytest.approx(expected)
    assert metrics["value"]["nothing", "char_f1"] == pytest.approx(floor)
    assert "phrase_f1" not in metrics.loc["first"].index
    notes = in_process.notes(plan, "spans")
    assert f"extracts nothing scores {floor:.{plan.study.tables.digits}f}." in notes
    assert "favours short" not in notes
    assert "Character F1" in plan.folder.table("study/comparisons", "csv").read_text()


def agreed(post):
    votes = Counter(span for fold in range(3) for span in some_words(post, fold))
    return sorted(span for span, count in votes.items() if count >= 2)


def test_folds_vote_on_each_place_of_a_test_post(plan):
    test = marked_posts(40, "test")
    scores = pd.read_parquet(plan.folder.test_metrics).set_index("metric")["value"]
    said = [indices(agreed(post)) for post in test["text"]]
    assert scores["char_f1"] == pytest.approx(reference_f1(test["spans"], said))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_offsets_of_predict_score_as_the_test_file_did(plan, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(_MajorityScorer, "outputs", outputs)
    test, out = Path(plan.study.test.file), tmp_path / f"said.{suffix}"
    predict_file(plan.folder.root, test, out, Options())
    report = evaluate_files(test, out, CHARACTERS, {}, {"spans": "spans offsets"})
    scores = pd.read_parquet(plan.folder.test_metrics).set_index("metric")["value"]
    assert report["tasks"]["spans"]["char_f1"] == pytest.approx(scores["char_f1"])


def test_the_submission_holds_whole_phrases(plan):
    read = read_answers(plan.folder.submission, CHARACTERS, allow_missing=False).frame["spans"]
    phrases = [[post[slice(*span)] for span in agreed(post)] for post in plan.posts("unlabelled")["post"]]
    assert list(read) == [[phrase for phrase in of_post if phrase != "none"] for of_post in phrases]


def test_training_gets_the_exact_places(plan):
    posts = plan.training_posts(0)
    assert list(posts) == ["post", "spans", "user", "fold"]
    for post, gold in zip(posts["post"], posts["spans"], strict=True):
        assert gold_spans(post, gold) == some_words(post, "gold")


def test_a_moved_mark_reruns_only_what_reads_places(tmp_path):
    def planned(metric, cell):
        config = write_study(tmp_path, metric, ensembles={"both": {"members": ["first", "nothing"]}})
        frame = marked_posts(40, "labelled")
        frame.loc[0], frame.loc[1, "spans"] = [cell, "kite kite"], "not annotated"
        frame.to_csv(config["labelled"], index=False)
        prepared = prepare(config, may_download=False)
        prepared.store()
        assert prepared.plan.posts("heldout")["spans"]["2"] is None
        return prepared.plan

    plans = [planned(metric, cell) for metric in ("phrase_f1", "char_f1") for cell in ("0-4", "5-9")]

    def versions(digest_of):
        return list(pd.factorize(pd.Series([str(digest_of(plan)) for plan in plans]))[0])

    assert versions(lambda plan: [job.digest for job in plan.prediction_jobs("first", "heldout")]) == [0] * 4
    assert versions(lambda plan: plan.pool_job("both", "heldout", "spans").digest) == [0, 0, 1, 1]
    assert versions(lambda plan: plan.metrics_job().digest) == [0, 0, 1, 2]
    assert versions(lambda plan: [fold.gold_spans(["spans"]) for fold in plan.data.folds]) == [0, 0, 1, 2]
    assert plans[0].data.folds[0].gold_spans(["spans"]) == {}
