"""Copies of a post, stock phrases and spellings of a user, under a config that says nothing of them."""

import random

import pandas as pd
import pytest
from in_process import notes, run, table
from planted import LEVELS
from sklearn.metrics import accuracy_score
from studies import write_inputs

from riskfold import Refusal, load_results
from riskfold.data.splits import copies as copies_module
from riskfold.plan.prepare import prepare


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


def score(plan, metric, name="metrics", system="tfidf"):
    scores = pd.read_parquet(plan.folder.root / f"{name}.parquet")
    return scores[(scores["system"] == system) & (scores["metric"] == metric)].iloc[0]


def planned(root, posts, **changes):
    return prepare(study(root, posts, **changes), may_download=False)


@pytest.mark.parametrize("column", ["Author", "username", "user_id"])
def test_a_usual_user_column_keeps_writers_whole_with_no_mapping(tmp_path, monkeypatch, column):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(60, copies=1).assign(**{column: [f"w{row // 6}" for row in range(60)]})
    prepared = planned(tmp_path, posts)
    folds = prepared.labelled.frame["fold"].loc[posts["row_id"]]
    assert folds.groupby(posts[column].to_numpy()).nunique().max() == 1
    assert f"'{column}' was read as the user" in str(prepared.report["warnings"])
    unmapped = planned(tmp_path, posts, labelled={"file": "labelled.csv", "columns": {"user": None}})
    assert unmapped.report["users"] == 60


def test_reworded_copies_share_a_fold_and_so_raise_no_score(tmp_path):
    plan = run(
        tmp_path, study(tmp_path, reworded_copies(60), folds={"count": 3}, results=str(tmp_path / "out"))
    )
    assert score(plan, "accuracy")["value"] < 0.5
    assert score(plan, "accuracy")["n"] == 240
    for text in (notes(plan, "risk"), plan.folder.report.read_text(), plan.folder.model_card.read_text()):
        assert "which inflates the scores" in text


@pytest.fixture
def cssrs(real_data, tmp_path):
    """Runs TF-IDF on these posts. Gives it with 400 real posts, and 120 of them with a word in front."""
    posts = pd.read_csv(real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv")
    posts = (
        posts[["author", "content", "severity"]]
        .rename_axis("row_id")
        .reset_index()
        .sample(frac=1, random_state=0)
    )
    copies = posts[:120].assign(row_id=range(5000, 5120), content="Update " + posts["content"][:120])

    def run_on(labelled, **changes):
        labelled.to_csv(tmp_path / "posts.csv", index=False)
        config = {
            "study": "cssrs",
            "codebook": "cssrs",
            "labelled": "posts.csv",
            "results": str(tmp_path / "out"),
            "mixes": {"all": ["severity"]},
            "systems": {"tfidf": {"kind": "tfidf_svm", "mix": "all"}},
            "final": {"severity": "tfidf"},
            "intervals": {"resamples": 200},
        }
        return run(tmp_path, config | changes, pages=bool(changes))

    return run_on, posts, copies


def test_real_copies_raise_a_score_by_no_more_than_noise(cssrs):
    run_on, posts, copies = cssrs
    plain = score(run_on(posts[:400]), "weighted_f1")
    # Under 120 users the copies can join their originals. Under 3, most cannot.
    for users in (120, 3):
        plan = run_on(pd.concat([posts[:400], copies.assign(author=copies["row_id"] % users)]))
        copied = score(plan, "weighted_f1")
        print(users, plain["value"], copied["value"], copied["n"])
        assert copied["value"] < plain["high"]
        assert any("have a copy or a near-copy" in finding for finding in plan.data.findings)
        assert plan.posts("heldout")["fold"].value_counts(normalize=True).max() < 0.25
    assert 280 < copied["n"] < 500
    assert f"{520 - copied['n']} of the 520 labelled posts have a copy in another fold" in notes(
        plan, "severity"
    )


def test_a_test_set_is_scored_without_real_copies_and_also_whole(cssrs, tmp_path):
    run_on, posts, copies = cssrs
    pd.concat([posts[400:600], copies.assign(author=copies["row_id"])]).to_csv(
        tmp_path / "test.csv", index=False
    )
    plan = run_on(posts[:400], tests={"forum": "test.csv"})
    gold = pd.read_csv(tmp_path / "test.csv", dtype=str).set_index("row_id")["severity"]
    answers = load_results(plan.folder.root, test="forum").posts["tfidf severity"][gold.index]
    unseen, whole = (
        score(plan, "accuracy", "test_metrics", f"final ({name})") for name in ("forum", "forum whole")
    )
    assert whole["value"] == pytest.approx(accuracy_score(gold, answers))
    assert 200 <= unseen["n"] <= 210
    assert unseen["value"] == pytest.approx(accuracy_score(gold[:200], answers[:200]), abs=0.02)
    assert whole["value"] > unseen["high"]
    (row,) = table(plan, "test/severity").values()
    assert float(row["whole set"]) > float(row["weighted F1"])
    assert [column for column, cell in row.items() if "†" in cell and column != "notes"] == [
        "whole set marks"
    ]


@pytest.mark.parametrize("folds", [{}, {"keep_near_duplicates_together": True}])
def test_stock_phrases_link_no_conversations(real_data, tmp_path, monkeypatch, folds):
    """A config that an earlier `riskfold init` wrote has that key."""
    monkeypatch.chdir(tmp_path)
    turns = pd.read_csv(real_data / "annomi/AnnoMI-simple.csv")
    posts = pd.DataFrame(
        {
            "anon_user_id": turns["transcript_id"],
            "post": turns["utterance_text"],
            "risk": turns["interlocutor"].map({"client": "Low", "therapist": "High"}),
        }
    )
    prepared = planned(tmp_path, posts, folds=folds)
    assert prepared.labelled.frame["fold"].value_counts(normalize=True).max() < 0.3
    prepared.store()
    assert prepared.plan.posts("heldout")["risk"].count() > 0.99 * len(turns)


def test_copies_of_training_posts_are_left_out_of_a_validation_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(40, copies=2)
    is_copy = posts["row_id"].isin([f"{source}-1" for source in range(10)])
    posts["part"] = (is_copy | (posts.index >= 60)).map({True: "dev", False: "train"})
    plan = run(tmp_path, study(tmp_path, posts, validation={"column": "part", "value": "dev"}), pages=False)
    assert score(plan, "accuracy")["n"] == 20
    assert "10 of the 30 validation posts are copies of labelled posts" in notes(plan, "risk")


def test_copies_that_ones_own_folds_part_are_not_scored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(30, copies=2)
    folds = [number % 2 if number < 20 else number // 2 % 2 for number in range(60)]
    posts[["row_id"]].assign(fold=folds).to_csv("folds.csv", index=False)
    assert (
        score(run(tmp_path, study(tmp_path, posts, folds={"table": "folds.csv"}), False), "accuracy")["n"]
        == 40
    )
    posts[["row_id"]].assign(fold=[0, 1] * 30).to_csv("folds.csv", index=False)
    with pytest.raises(Refusal, match=r"Too few posts can be scored. 60 of the 60"):
        planned(tmp_path, posts, folds={"table": "folds.csv"}).store()


def test_very_uneven_folds_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(100, copies=1).assign(anon_user_id=[max(number, 69) for number in range(100)])
    with pytest.raises(Refusal, match=r"very uneven, with 70, .* One user has 70 of the 100 posts"):
        planned(tmp_path, posts)


def test_the_spellings_of_a_name_are_one_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spellings = ["Writer_{}", "writer_{}", "u/WRITER_{}", "@writer_{}", "/u/Writer_{}"]
    names = [spelling.format(number) for number in range(20) for spelling in spellings]
    posts = planned(tmp_path, reworded_copies(100, copies=1).assign(anon_user_id=names)).labelled.frame
    of_writers = posts[["user", "fold"]].groupby([number // 5 for number in range(100)])
    assert (of_writers.nunique() == 1).all(axis=None)
    assert posts["user"].nunique() == 20


def test_posts_of_a_file_without_users_are_counted_beside_the_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posts = reworded_copies(40, copies=1)
    config = study(tmp_path, posts[:30].assign(anon_user_id=posts["row_id"]))
    assert prepare(config, may_download=False).plan.notes == []
    posts[30:].to_csv("more.csv")
    (note,) = prepare(config | {"labelled": ["labelled.csv", "more.csv"]}, may_download=False).plan.notes
    assert note.startswith("10 of 40 labelled posts have no user")


def copy_groups(texts):
    return copies_module.copy_groups(pd.Series(texts))


def test_groups_are_the_planted_ones_in_any_order_of_rows():
    posts = reworded_copies(300)["post"]
    groups = copy_groups(posts)
    assert list(groups.factorize()[0]) == [number // 4 for number in range(1200)]
    assert copy_groups(posts.sample(frac=1, random_state=0))[posts.index].equals(groups)


@pytest.mark.parametrize(
    ("first", "second", "are_copies"),
    [
        ("a b c d e f g h i j", "A, b c d e f g x y z!", True),
        ("a b c d e f g h i j", "a b c d e f w x y z", False),
        ("i want to go home", "i want to go out", False),
        ("my ferret ate the rota", "Update: my ferret ate the rota", True),
        ("thank you all", "thank you all", False),
        ("今天天气很好我们一起去公园散步吧", "今天天气很好我们一起去河边散步吧", True),
        ("ມື້ນີ້ອາກາດດີພວກເຮົາໄປຍ່າງຫຼິ້ນຢູ່ສວນ", "ມື້ນີ້ອາກາດດີພວກເຮົາໄປຍ່າງຫຼິ້ນຢູ່ຕະຫຼາດ", True),
        ("😀", "...", False),
    ],
)
def test_the_threshold(first, second, are_copies):
    assert len(copy_groups([first, second])) == 2 * are_copies


def test_a_shared_template_makes_no_copies_and_hides_none():
    template = " ".join(f"word{number}" for number in range(70))
    posts = [f"{template} {post}" for post in reworded_copies(60, copies=1)["post"]]
    assert list(copy_groups([*posts, f"Update {posts[7]}"]).index) == [7, 60]
