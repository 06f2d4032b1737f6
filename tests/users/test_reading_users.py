"""The ways in which a file can give a user's posts, their order and their label."""

import json

import pandas as pd
import pytest
from planted_users import timelines, write_study

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.timelines import timelines_of
from riskfold.plan.prepare import prepare

FRAME = timelines(12, 11)
UNORDERED = {"data": {}}


def planned(root, frame=FRAME, **changes):
    return prepare(write_study(root, frame, **changes), may_download=False)


def users_of(prepared):
    """Each user's posts in order, with the labels that stand on any of them."""
    posts = prepared.labelled.frame
    return sorted(
        (list(posts["post"][ids]), list(posts["risk"][ids].dropna())) for ids in timelines_of(posts)
    )


def by_user(frame=FRAME):
    return (
        frame.sort_values("day")
        .groupby("user")
        .agg(post=("post", list), risk=("risk", "first"))
        .reset_index()
    )


EXPECTED = sorted((posts, [label]) for _, posts, label in by_user().to_numpy())


def days(form):
    return FRAME.assign(
        day=(pd.Timestamp("2021-02-23") + pd.to_timedelta(FRAME["day"], "D")).dt.strftime(form)
    )


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.assign(risk=FRAME["risk"].where(FRAME["day"] == 4)),
        FRAME.assign(user=FRAME["user"].where(FRAME["day"] > 5, "u/" + FRAME["user"].str.upper())),
        FRAME.assign(day=FRAME["day"] - 6.5),
        FRAME.assign(day=FRAME["day"].astype(str) + ",5"),
        FRAME.assign(day=1_600_000_000 + FRAME["day"]),
        days("%Y-%m-%d"),
        days("%d/%m/%Y"),
        days("%b %d, %Y"),
    ],
)
def test_a_row_for_each_post(tmp_path, frame):
    prepared = planned(tmp_path, frame)
    assert users_of(prepared) == EXPECTED and prepared.plan.has_order
    assert prepared.report["tasks"]["risk"]["labels"] == {"control": 8, "at risk": 4}
    assert "not_annotated" not in prepared.report["tasks"]["risk"]
    assert (prepared.labelled.frame.groupby("user")["fold"].nunique() == 1).all()


def test_a_second_file_with_a_row_for_each_user(tmp_path):
    labels = by_user().drop(columns="post").assign(site=["north", "south"] * 6)
    labels.assign(user=labels["user"].str.upper(), row_id=range(12)).to_csv(
        tmp_path / "users.csv", index=False
    )
    files = [str(tmp_path / name) for name in ("labelled.csv", "users.csv")]
    changes = {"labelled": files, "data": {"join": "user", "columns": {"order": "day"}}}
    prepared = planned(tmp_path, FRAME.drop(columns="risk"), tables={"by": ["site"]}, **changes)
    assert users_of(prepared) == EXPECTED
    assert list(prepared.labelled.frame["column site"]) == list(
        FRAME["user"].map(labels.set_index("user")["site"])
    )
    pd.concat([labels, labels[:1].assign(risk="control")]).to_csv(tmp_path / "users.csv", index=False)
    with pytest.raises(Refusal, match="repeat the user"):
        planned(tmp_path, FRAME.drop(columns="risk"), **changes)


@pytest.mark.parametrize("printed", [repr, json.dumps, lambda posts: f"c({json.dumps(posts)[1:-1]})", None])
@pytest.mark.parametrize("columns", [["user", "post", "risk"], ["post", "risk"]])
def test_a_cell_that_lists_the_posts(tmp_path, printed, columns):
    frame, changes = by_user()[columns], UNORDERED
    if printed:
        frame = frame.assign(post=frame["post"].map(printed))
    else:
        frame.to_parquet(tmp_path / "lists.parquet")
        changes = changes | {"labelled": str(tmp_path / "lists.parquet")}
    prepared = planned(tmp_path, frame, **changes)
    assert users_of(prepared) == EXPECTED and not prepared.plan.has_order and not prepared.plan.notes
    assert sorted(prepared.labelled.frame["risk"].dropna().index, key=int) == list(map(str, range(1, 13)))


def test_a_list_that_is_cut_off_anywhere_keeps_what_is_there(tmp_path):
    posts = ["it's so", 'a "b"', "back\\slash", "end"]
    cuts = [repr(posts)[:end] for end in range(3, len(repr(posts)))]
    frame = pd.DataFrame({"post": cuts, "risk": [["control", "at risk"][at % 2] for at in range(len(cuts))]})
    prepared = planned(tmp_path, frame, **UNORDERED)
    for *whole, last in (read for read, _ in users_of(prepared)):
        assert whole == posts[: len(whole)] and posts[len(whole)].startswith(last)
    assert f"{len(cuts)} cell(s) that list posts are cut off" in " ".join(prepared.plan.notes)


def test_a_listed_post_may_hold_a_line_break(tmp_path):
    frame = by_user().assign(post="['one\nline',\n 'two']")
    assert users_of(planned(tmp_path, frame, **UNORDERED))[0][0] == ["one\nline", "two"]


def test_a_post_in_brackets_is_no_list(tmp_path):
    frame = FRAME.assign(post="[" + FRAME["post"] + "]")
    assert len(planned(tmp_path, frame).labelled.frame) == len(FRAME)


@pytest.mark.parametrize(
    ("frame", "changes", "message"),
    [
        (FRAME.assign(risk=["control", "at risk"] * 66), {}, r"one label for a user(.|\n)*risk: rows \d"),
        (FRAME.drop(columns="user"), {}, "has no user column"),
        (FRAME.drop(columns="day"), {}, "no column 'day' for order"),
        (FRAME.assign(day=FRAME["day"].where(FRAME.index > 0)), {}, "the order is empty"),
        (FRAME.assign(day="monday"), {}, "takes numbers or dates"),
        (FRAME.assign(day=(1.58e9 + 1e7 * FRAME["day"]).map("{:.2E}".format)), {}, "the times are rounded"),
        (days("%d%m%Y"), {}, "dates that end in the year"),
        (days("%m.%Y"), {}, "dates that end in the year"),
        (FRAME.assign(day=["NA", *days("%Y-%m-%d")["day"][1:]]), {}, "there is none in row 2"),
        (FRAME.assign(day=["nan", *FRAME["day"][1:]]), {}, "there is none in row 2"),
        (days("%Y-%m-%d"), {"validation": {"column": "day", "since": "2021-03-01"}}, "Keep each user in one"),
        (by_user().assign(post=["['a']"] * 11 + ["[]"]), UNORDERED, "row 13: this lists no post"),
        (by_user().assign(weather="dry"), UNORDERED | {"tasks": ["risk", "weather"]}, "Give each post a row"),
        (FRAME, {"systems": {"words": {"kind": "tfidf_svm", "mix": "all"}}}, "Use the kind tfidf, probe or"),
        (FRAME, {"corpus": "labelled.csv"}, "corpus: it counts posts"),
        (
            FRAME,
            UNORDERED
            | {
                "systems": {
                    "words": {"kind": "tfidf", "mix": "all"},
                    "floor": {"kind": "majority", "mix": "all"},
                },
                "comparisons": [{"systems": ["words", "floor"], "metric": "erde_5"}],
            },
            "erde_5 needs the order",
        ),
    ],
)
def test_what_cannot_be_read_as_users_is_refused(tmp_path, frame, changes, message):
    with pytest.raises(Refusal, match=message) as refused:
        planned(tmp_path, frame, **changes)
    assert "writerP" not in str(refused.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "spans", "unit": "user"}, "phrases belong to a post"),
        ({"kind": "choice", "labels": ["a", "b"], "positive": "c"}, "positive: there is no label 'c'"),
        ({"kind": "choice", "labels": ["a", "b"], "positive": ["a", "b"]}, "leave at least one"),
        ({"kind": "choice", "labels": ["a", "b", "c"], "ordered": True, "positive": "b"}, "all those above"),
        ({"kind": "choice", "labels": ["a", "b"], "metric": "auroc"}, "needs the label that is `positive`"),
        ({"kind": "choice", "labels": ["a", "b"], "metric": "sensitivity"}, "cannot be the main score"),
    ],
)
def test_a_codebook_is_told_what_does_not_fit(keys, message):
    with pytest.raises(Refusal, match=message):
        Codebook.parse({"tasks": {"risk": keys}}, "It")


def test_a_task_may_still_be_called_order(tmp_path):
    (tmp_path / "book.yaml").write_text("tasks: {order: {kind: choice, labels: [dry, wet]}}")
    changes = {"codebook": str(tmp_path / "book.yaml"), "mixes": {"all": ["order"]}, "final": {}, "data": {}}
    prepared = planned(tmp_path, FRAME.assign(order=FRAME["weather"]), **changes)
    assert list(prepared.labelled.frame["order"]) == list(FRAME["weather"])


def test_a_sample_and_a_test_set_hold_whole_users(tmp_path):
    frame = FRAME.assign(part=FRAME["user"].isin(["writerP0", "writerP1"]))
    prepared = planned(tmp_path, frame, test={"column": "part", "value": "True"})
    prepared.store()
    assert sorted(prepared.plan.posts("test")["risk"].dropna()) == ["at risk", "control"]
    sample = planned(tmp_path, data={"sample": 90, "columns": {"order": "day"}}, folds={"count": 2})
    assert len(users_of(sample)) == 9 and all(user in EXPECTED for user in users_of(sample))


def test_your_own_folds_need_one_row_for_each_user(tmp_path):
    pd.DataFrame({"row_id": range(1, 13), "fold": [0, 1] * 6}).to_csv(tmp_path / "folds.csv", index=False)
    posts = planned(
        tmp_path, by_user(), folds={"table": str(tmp_path / "folds.csv")}, **UNORDERED
    ).labelled.frame
    assert list(posts["fold"]) == [fold for fold in [0, 1] * 6 for _ in range(11)]


def test_a_verdict_on_any_post_corrects_its_user(tmp_path):
    def verdicts(name, day, said):
        posts = FRAME[FRAME["user"].isin(["writerP1", "writerP2"]) & (FRAME["day"] == day)].sort_values(
            "user"
        )
        posts[["row_id", "post"]].assign(risk=said).to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    files = [verdicts("first.csv", 1, "at risk"), verdicts("second.csv", 11, ["at risk", "control"])]
    prepared = planned(tmp_path, corrections=files)
    assert sorted(label for _, label in users_of(prepared)) == [["at risk"]] * 5 + [["control"]] * 7
    assert "changed risk in 1 of 2 user(s)" in " ".join(prepared.plan.notes)


def test_users_with_one_post_may_have_it_as_plain_text(tmp_path):
    frame = by_user()
    frame["post"] = [posts if number < 3 else posts[0] for number, posts in enumerate(frame["post"])]
    assert len(planned(tmp_path, frame, **UNORDERED).labelled.frame) == 3 * 11 + 9


def test_the_posts_of_deleted_accounts_are_no_labelled_users(tmp_path):
    prepared = planned(tmp_path, FRAME.assign(user=FRAME["user"].mask(FRAME["day"] == 2, "[deleted]")))
    assert prepared.labelled.frame["risk"].count() == 12
    assert "12 post(s) have no user, and are left out" in " ".join(prepared.plan.notes)


def test_an_order_that_the_codebook_names_must_be_there(tmp_path):
    config = write_study(tmp_path, FRAME, **UNORDERED)
    with (tmp_path / "codebook.yaml").open("a") as codebook:
        codebook.write("columns: {order: dya}\n")
    with pytest.raises(Refusal, match="no column 'dya' for order"):
        prepare(config, may_download=False)


def test_a_user_leaves_the_scores_only_if_most_of_their_text_is_copied(tmp_path):
    test, long = timelines(6, 3, prefix="T"), " ".join(f"word{number}" for number in range(30))
    is_last = test["day"] == 3
    test.loc[is_last & test["user"].isin(["writerT0", "writerT1"]), "post"] = long
    test.loc[~is_last & (test["user"] == "writerT1"), "post"] = [f"{word} " * 50 for word in ("own", "more")]
    test.to_csv(tmp_path / "test.csv", index=False)
    frame = FRAME.assign(post=[long, *FRAME["post"][1:]])
    prepared = planned(tmp_path, frame, test=str(tmp_path / "test.csv"))
    prepared.store()
    scored = test.set_index("row_id")["user"][prepared.plan.posts("test")["risk"].dropna().index]
    assert sorted(scored) == [f"writerT{number}" for number in range(1, 6)]
    assert "1 of the 6 test users are left out" in " ".join(prepared.plan.data.tests["test"].remarks)


def test_only_what_changes_a_users_answer_reruns_a_job(tmp_path):
    def digests(frame):
        plan = planned(tmp_path, frame).plan
        return [job.digest for job in plan.system_jobs("words")]

    assert digests(FRAME[::-1].assign(day=FRAME["day"] * 2)) == digests(FRAME)
    assert set(digests(FRAME.assign(day=FRAME["day"].replace({1: 2, 2: 1})))).isdisjoint(digests(FRAME))


def test_the_gaur_file_as_it_is(tmp_path, real_data):
    file = real_data / "gaur/500_Reddit_users_posts_labels.csv"
    keys = {"risk": {"column": "Label", "positive": "Attempt"}}
    keys["risk"]["labels"] = ["Supportive", "Indicator", "Ideation", "Behavior", "Attempt"]
    prepared = planned(tmp_path, task_keys=keys, labelled=str(file), **UNORDERED)
    posts, raw = prepared.labelled.frame, pd.read_csv(file)
    assert list(posts["risk"].dropna()) == list(raw["Label"]) and posts["user"].nunique() == 500
    # All but the lists' own punctuation.
    assert 0.98 < posts["post"].str.len().sum() / raw["Post"].str.len().sum() < 1
    assert 9000 < len(posts) < 9200 and prepared.plan.notes[0].startswith("28 cell(s)")
