import random

import pandas as pd
import pytest
from in_process import notes, run
from planted import LEVELS
from studies import REPOSITORY, write_inputs

from riskfold.core.schema import read_yaml
from riskfold.data.folds import fold_groups
from riskfold.data.near_duplicates import near_duplicate_groups
from riskfold.data.settings import Folds
from riskfold.plan.prepare import prepare

NEAR = {"keep_near_duplicates_together": True}


def reworded_copies(count, copies=4):
    """Nothing in a post tells its level, but its copies share it."""
    rng, rows = random.Random(0), []
    vocabulary = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(3000)]
    for source in range(count):
        words, level = rng.choices(vocabulary, k=30), rng.choice(list(LEVELS))
        for copy in range(copies):
            changed = list(words)
            for place in rng.sample(range(30), 2):
                changed[place] = rng.choice(vocabulary)
            rows.append({"row_id": f"{source}-{copy}", "post": " ".join(changed), "risk": level})
    return pd.DataFrame(rows)


def study(root, posts, **changes):
    write_inputs(root, 1)
    posts.to_csv(root / "labelled.csv", index=False)
    return {
        "study": "copies",
        "codebook": "codebook.yaml",
        "labelled": "labelled.csv",
        "mixes": {"risk": ["risk"]},
        "systems": {"tfidf": {"kind": "tfidf", "mix": "risk"}},
        "final": {"risk": "tfidf"},
        "intervals": {"resamples": 100},
    } | changes


def test_reworded_copies_inflate_the_score_unless_they_share_a_fold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = []
    for keys in ({}, {"keep_duplicates_together": True}, NEAR):
        config = study(tmp_path, reworded_copies(60), folds={"count": 3} | keys)
        plan = run(tmp_path, config, pages=keys is NEAR)
        metrics = pd.read_parquet(plan.folder.metrics).query("system == 'tfidf' and metric == 'accuracy'")
        scores.append(metrics["value"].item())
    print(scores)
    assert scores[0] == scores[1] > 0.9
    assert scores[2] < 0.5
    for text in (notes(plan, "risk"), plan.folder.report.read_text(), plan.folder.model_card.read_text()):
        assert "the scores can be far too high" in text


def test_posts_of_a_file_without_users_are_counted_beside_the_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(10)
    config = study(tmp_path, posts[:30].assign(anon_user_id=posts["row_id"]))
    assert prepare(config, may_download=False).plan.notes == []
    posts[30:].to_csv("more.csv")
    (note,) = prepare(config | {"labelled": ["labelled.csv", "more.csv"]}, may_download=False).plan.notes
    assert note.startswith("10 of 40 labelled posts have no user")


def test_groups_are_the_planted_ones_in_any_order_of_rows():
    posts = reworded_copies(300).set_index("row_id").assign(user=range(1200))
    groups = fold_groups(posts, Folds(**NEAR))
    assert list(groups) == [number // 4 * 4 for number in range(1200)]
    assert fold_groups(posts.sample(frac=1, random_state=0), Folds(**NEAR))[posts.index].equals(groups)


@pytest.mark.parametrize(
    ("first", "second", "linked"),
    [
        ("a b c d e f g h i j", "A, b c d e f g x y z!", True),
        ("a b c d e f g h i j", "a b c d e f w x y z", False),
        ("i want to go home", "i want to go out", False),
        ("今天天气很好我们一起去公园散步吧", "今天天气很好我们一起去河边散步吧", True),
        ("😀", "...", False),
    ],
)
def test_the_threshold(first, second, linked):
    groups = near_duplicate_groups((first, second))
    assert (groups[first] == groups[second]) == linked


def test_the_demo_has_the_key_on_and_keeps_its_folds(tmp_path, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    config = read_yaml(REPOSITORY / "config.yaml") | {"results": str(tmp_path)}
    assert config["folds"] == {"count": 3} | NEAR
    with_key, without = (prepare(config | keys, may_download=False) for keys in ({}, {"folds": {"count": 3}}))
    assert with_key.plan.data == without.plan.data
