"""Samples for training: what is drawn, how it comes back, and what is scored."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from annotators import annotate, draw, drawn_ids, read_sample, write_rows
from in_process import table
from sklearn.metrics import f1_score

from riskfold.core.codebook import ChoiceTask
from riskfold.core.errors import Refusal
from riskfold.data.splits.unscored import is_chosen
from riskfold.run.jobs.tables import read_heldout
from riskfold.sampling.picking import pick, teaching_value

SCALE = ChoiceTask(kind="choice", labels=["low", "middle", "high"], ordered=True)


def one_round(lab, name, count=30, **options):
    draw(lab.root, "pool.csv", name, count, **options)
    # A spreadsheet has the study's own names for its columns.
    names = lab.config.get("data", {}).get("columns", {}) if name.endswith(".csv") else {}
    lab.config["labelled"].append(
        annotate(lab.root / name, lab.gold.rename(columns=names), ["evidence"]).name
    )
    return drawn_ids(lab.root / name)


def chosen_ids(lab, **changes):
    posts = lab.prepare(**changes).labelled.frame
    return set(posts.index[is_chosen(posts)])


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
@pytest.mark.parametrize("renamed", [False, True])
def test_the_annotated_file_joins_the_study_as_it_is(lab, suffix, renamed):
    lab.posts["post"] = np.resize(["=", "- ", "'+", "é 😀\n", ""], 600) + lab.posts["post"]
    lab.posts["forum"] = np.resize(["a", "b"], 600)
    names = {"row_id": "key", "anon_user_id": "who", "post": "body", "risk": "level"} if renamed else {}
    lab.config["data"] = {
        "keep": ["forum"],
        "columns": {
            role.removeprefix("anon_").replace("user_id", "user"): name for role, name in names.items()
        },
    }
    lab.write("first.csv", lab.posts[:61].rename(columns=names))
    lab.write("pool.csv", lab.posts[["row_id", "anon_user_id", "post", "forum"]].rename(columns=names))
    lab.run()
    ids = one_round(lab, f"round{suffix}", 120, suggestions=True)
    posts, written = lab.prepare().labelled.frame, lab.posts.set_index("row_id").loc[ids]
    assert len(posts) == 181 and len(chosen_ids(lab)) == 80
    assert posts.loc[ids, lab.gold.columns].equals(lab.gold.loc[ids].astype(object))
    assert posts.loc[ids, "post"].tolist() == written["post"].tolist()
    assert posts.loc[ids, "column forum"].tolist() == written["forum"].tolist()
    assert posts["user"].nunique() == lab.posts.set_index("row_id").loc[posts.index, "anon_user_id"].nunique()
    assert "saw a model's suggestions" in " ".join(lab.prepare().plan.notes)
    if suffix == ".csv":
        assert not any(
            cell.startswith(tuple("=+-@"))
            for row in read_sample(lab.root / "round.csv")
            for cell in row.values()
        )


def test_the_set_up_follows_the_codebook_and_no_answer_shows_unless_asked_for(lab):
    lab.run()
    for name in ("a.csv", "b.json", "c.jsonl"):
        draw(lab.root, "pool.csv", name, 9)
        assert not any(
            label in (lab.root / name).read_text() for label in ("Low", "Middle", "High", "chosen")
        )
    assert drawn_ids(lab.root / "a.csv") == drawn_ids(lab.root / "b.json") == drawn_ids(lab.root / "c.jsonl")
    assert len(list((lab.root / "results/drawn_samples").iterdir())) == 1
    controls = ElementTree.parse(lab.root / "b.interface.xml").findall("*[@toName]")
    assert {control.get("name"): [option.get("value") for option in control] for control in controls} == {
        "risk": ["Low", "Middle", "High"],
        "evidence": ["evidence"],
        "factors": ["weather", "food", "travel"],
    }
    assert len(json.loads((lab.root / "c.labels.json").read_text())) == 6
    assert "**Middle**" in (lab.root / "a.guideline.md").read_text()


def test_labelled_posts_copies_and_empty_ones_are_skipped_and_a_taken_id_is_replaced(lab):
    lab.run()
    pool = lab.posts[["row_id", "anon_user_id", "post"]]
    copies = pool[:70].assign(
        row_id=lambda posts: "copy" + posts["row_id"], post=lambda posts: posts["post"].str.upper() + "!"
    )
    odd = pd.DataFrame({"row_id": ["empty", "gone", "P00000"], "post": ["", "[removed]", pool["post"][99]]})
    lab.write("pool.csv", pd.concat([pool[1:70], copies, odd]))
    assert "Only 10 post(s) were left" in draw(lab.root, "pool.csv", "round.csv", 50)
    posts = read_sample(lab.root / "round.csv")
    assert "P00000" not in drawn_ids(lab.root / "round.csv")
    assert {post["post"].lower().strip("!") for post in posts} == {*pool["post"][61:70], pool["post"][99]}


def test_scores_and_rules_rest_on_the_random_posts_and_the_report_shows_each_round(lab):
    first = lab.run()
    answered_before = read_heldout(first).answers("tfidf", "risk")
    ids = one_round(lab, "one.csv", 60)
    lab.run()
    ids += one_round(lab, "two.json", 60)
    plan = lab.run(pages=True)
    chosen, heldout = chosen_ids(lab), read_heldout(plan)
    scored = heldout.posts["risk"].dropna().index
    assert (
        chosen < set(ids)
        and 70 <= len(chosen) <= 80
        and set(scored) == {*answered_before.index, *ids} - chosen
    )
    assert all(plan.training_posts(fold)["risk"].notna().all() for fold in plan.folds)

    def score(answers):
        return f1_score(lab.gold["risk"][answers.index], answers, average="weighted")

    rounds = table(plan, "rounds/risk")
    assert [row["labelled posts"] for row in rounds.values()] == ["61", "121", "181"]
    assert float(rounds["2"]["weighted F1"]) == pytest.approx(
        score(heldout.answers("tfidf", "risk")[scored]), abs=1e-4
    )
    earlier = plan.stored(plan.data.rounds.answers)["risk after 0"]
    assert earlier[answered_before.index].tolist() == answered_before.tolist()
    assert float(rounds["0"]["weighted F1"]) == pytest.approx(score(earlier[scored]), abs=1e-4)
    methods = "".join(path.read_text() for path in plan.folder.for_paper("").glob("methods*"))
    assert (
        "We added 120 posts in 2 rounds" in methods and f"A model chose {len(chosen)} of the 181" in methods
    )
    assert "with no label" not in plan.folder.table("risk", "md").read_text()


@pytest.mark.parametrize("takes_labelled_out", [False, True])
def test_the_random_parts_together_are_a_random_sample_of_the_whole_file(lab, takes_labelled_out):
    """They are the same posts whichever ones the model chose."""
    lab.write("all.csv", pool := lab.posts[["row_id", "anon_user_id", "post"]][:300])
    lab.run()
    draw(lab.root, "all.csv", "every.csv", 239)
    record = pd.read_parquet(next((lab.root / "results/drawn_samples").iterdir()))
    order = record["row_id"][record["candidate"]].tolist()
    ids = []
    for number in range(3):
        lab.write("pool.csv", pool[~pool["row_id"].isin(ids)] if takes_labelled_out else pool)
        ids += one_round(lab, f"round{number}.csv", 45)
        lab.run()
    random = set(ids) - chosen_ids(lab)
    assert len(random) > 45 and random == set(order[: len(random)])


def test_a_file_that_lost_the_samples_name_or_some_rows_is_still_recognised(lab):
    lab.run()
    draw(lab.root, "pool.csv", "unused.csv", 40, seed=1)
    ids = one_round(lab, "round.csv", 60)
    chosen = chosen_ids(lab)
    lab.write("first.csv", pd.concat([lab.posts[:61], lab.posts[lab.posts["row_id"].isin(ids[:20])]]))
    assert chosen_ids(lab, labelled="first.csv") == chosen & set(ids[:20])


def test_posts_of_a_sample_with_no_record_are_refused_as_they_would_pass_for_random(lab):
    lab.run()
    one_round(lab, "round.jsonl")
    other = lab.root / "other"
    with pytest.raises(Refusal, match=r"30 post.*drawn_samples has no record"):
        lab.prepare(results=str(other))
    shutil.copytree(lab.root / "results/drawn_samples", other / "drawn_samples")
    assert chosen_ids(lab, results=str(other)) == chosen_ids(lab)
    with pytest.raises(Refusal, match="List their file under labelled"):
        lab.prepare(labelled="first.csv", test="round-done.jsonl")
    lab.write("bare.csv", lab.posts[lab.posts["row_id"].isin(drawn_ids(lab.root / "round.jsonl"))])
    with pytest.raises(Refusal, match="List their file under labelled"):
        lab.prepare(labelled="first.csv", test="bare.csv")


def test_with_a_validation_part_the_model_chooses_every_post(lab):
    lab.write("dev.csv", lab.posts[540:])
    lab.config["validation"] = "dev.csv"
    lab.run()
    ids = one_round(lab, "round.csv")
    assert chosen_ids(lab) == set(ids) and max(ids) < "P00540"
    plan = lab.run(pages=True)
    assert list(table(plan, "rounds/risk")) == ["0", "1"] and read_heldout(plan).posts["risk"].count() == 60


def test_an_earlier_round_is_never_scored_by_a_model_that_knew_the_posts_user(lab):
    """Here only a user's own word tells the label, so nothing carries over to other users."""
    users = lab.posts.index // 10
    levels = pd.Series(np.random.default_rng(0).choice(["Low", "Middle", "High"], 60))[users].to_numpy()
    posts = lab.posts.assign(
        anon_user_id=users, risk=levels, post=[f"user{row // 10} word{row} mark{row}" for row in range(600)]
    )
    lab.gold = lab.gold.assign(risk=levels, evidence=[[]] * 600)
    lab.write("first.csv", posts[posts.index % 10 < 3].assign(evidence="none"))
    lab.write("pool.csv", posts[["row_id", "anon_user_id", "post"]])
    lab.run()
    one_round(lab, "round.csv", 420)
    scores = [float(row["weighted F1"]) for row in table(lab.run(pages=True), "rounds/risk").values()]
    assert max(scores) < 0.5
    redrawn = lab.prepare(folds={"count": 3, "seed": 1})
    redrawn.store()
    assert redrawn.plan.stored(redrawn.plan.data.rounds.answers).columns.empty


@pytest.mark.parametrize(
    "part",
    [{"column": "split", "value": "dev", "training": "train"}, {"column": "date", "since": "2021-06-01"}],
)
def test_drawn_posts_join_the_training_part_of_a_split_by_a_column(lab, part):
    is_late = lab.posts.index // 3 % 2 == 1
    posts = lab.posts.assign(
        split=np.where(is_late, "dev", "train"), date=np.where(is_late, "2021-07-01", "2021-01-01")
    )
    lab.write("first.csv", posts[:120])
    lab.write("pool.csv", posts[["row_id", "anon_user_id", "post", "date"]])
    lab.config["validation"] = part
    lab.run()
    ids = one_round(lab, "round.csv")
    assert chosen_ids(lab) == set(ids) and len(lab.prepare().labelled.frame) == 90


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_the_names_that_tools_use_may_be_the_studys_own(lab, suffix):
    book = yaml.safe_load((lab.root / "codebook.yaml").read_text())
    book["columns"] |= {"row_id": "id", "post": "text"}
    book["tasks"]["risk"]["column"] = "label"
    (lab.root / "codebook.yaml").write_text(yaml.safe_dump(book, sort_keys=False))
    posts = lab.posts.assign(post="-" + lab.posts["post"]).rename(
        columns={"row_id": "id", "post": "text", "risk": "label"}
    )
    lab.write("first.csv", posts[:61])
    lab.write("pool.csv", posts[["id", "anon_user_id", "text"]])
    lab.run()
    gold = lab.gold
    lab.gold = gold.rename(columns={"risk": "label"} if suffix == ".csv" else {})
    ids = one_round(lab, f"round{suffix}")
    found = lab.prepare().labelled.frame.loc[ids]
    assert found["post"].str.startswith("-so").all() and found["risk"].tolist() == gold["risk"][ids].tolist()


def test_annotators_work_and_the_studys_inputs_are_never_written_over(lab):
    lab.run(labelled=str(lab.root / "first.csv"))
    draw(lab.root, "pool.csv", "round.csv", 9)
    write_rows(
        lab.root / "round.csv", [post | {"risk": "Low"} for post in read_sample(lab.root / "round.csv")]
    )
    for out, cause in {
        "round.csv": "unedited",
        "first.csv": "an input",
        "pool.csv": "itself",
        "a.txt": "ends in",
    }.items():
        with pytest.raises(Refusal, match=cause):
            draw(lab.root, "pool.csv", out, 9)


def test_unsure_rare_and_high_risk_posts_teach_most():
    sure, unsure, rare = [0.9, 0.1, 0], [0.5, 0.5, 0], [0.5, 0, 0.5]
    value = teaching_value(SCALE, np.array([sure, unsure, rare, [np.nan] * 3]), np.array([50, 50, 5]), [])
    assert value[3] == 0 < value[0] < value[1] < value[2]
    even = teaching_value(SCALE, np.array([unsure, rare]), np.array([50, 50, 50]), ["high"])
    assert even[0] < even[1]


def test_picks_vary_in_wording_and_user():
    posts = ["red kite flies", "red kite flies high", "blue lamp", "green door", "?"]
    assert pick(np.array([1, 0.99, 0.9, 0.8, 0]), posts, np.arange(5), 5) == [0, 2, 3, 1, 4]
    assert pick(np.array([1, 0, 0.9, 0.89, 0]), posts, np.array([0, 1, 0, 2, 3]), 2) == [0, 3]
