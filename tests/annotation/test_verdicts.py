"""Verdicts on labels come back as a file of corrections."""

import pandas as pd
import pytest
from annotators import annotate, draw, drawn_ids

from riskfold.core.errors import Refusal

WRONG = ["P00003", "P00010", "P00020"]


@pytest.fixture
def mislabelled(lab):
    posts = lab.posts[:150].set_index("row_id")
    posts.loc[WRONG, "risk"] = posts.loc[WRONG, "risk"].map(
        {"Low": "High", "Middle": "Low", "High": "Middle"}
    )
    lab.write("first.csv", posts.reset_index())
    return lab


def labels(lab, **changes):
    return lab.prepare(**changes).labelled.frame[lab.gold.columns]


def test_a_blind_review_corrects_the_labels_and_the_methods_count_them(mislabelled):
    lab, out = mislabelled, mislabelled.root / "review.csv"
    first, original = lab.run(pages=True), (lab.root / "first.csv").read_bytes()
    draw(lab.root, first.folder.doubtful_labels, out, 30, use="review")
    listed = pd.read_csv(first.folder.doubtful_labels).sort_values("rank", kind="stable")["row_id"].unique()
    assert set(WRONG) < set(listed[:20]) < set(drawn_ids(out)) != set(listed[:30])
    assert "Middle" not in out.read_text()
    lab.config["corrections"] = annotate(out, lab.gold[["risk", "factors"]]).name
    plan = lab.run(pages=True)
    assert plan.stored_posts("heldout")[lab.gold.columns].to_dict() == lab.gold[:150].to_dict()
    assert plan.posts("heldout")["fold"].equals(first.posts("heldout")["fold"])
    assert (lab.root / "first.csv").read_bytes() == original
    methods = "".join(path.read_text() for path in plan.folder.for_paper("").glob("methods*"))
    assert "changed risk in 3 of 30 post(s), factors in 0 of 30 post(s)" in methods


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_a_review_comes_back_from_either_tool(mislabelled, suffix):
    lab, out = mislabelled, mislabelled.root / f"review{suffix}"
    lab.prepare().store()
    draw(lab.root, "first.csv", out, 45, use="review")
    done = annotate(out, lab.gold[["risk", "factors"]])
    assert labels(lab, corrections=done.name).to_dict() == lab.gold[:150].to_dict()


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_a_review_in_a_tool_can_empty_every_checklist(lab, suffix):
    lab.prepare().store()
    draw(lab.root, "first.csv", f"review{suffix}", 12, use="review")
    done = annotate(lab.root / f"review{suffix}", lab.gold[["risk"]])
    ids = drawn_ids(lab.root / f"review{suffix}")
    assert (
        lab.gold["factors"][ids].map(bool).any()
        and not labels(lab, corrections=done.name)["factors"][ids].map(bool).any()
    )


def test_verdicts_can_be_typed_into_the_list_of_doubtful_labels(mislabelled):
    lab = mislabelled
    listed = pd.read_csv(lab.run(pages=True).folder.doubtful_labels, keep_default_na=False)
    is_wrong = listed["row_id"].isin(WRONG) & (listed["task"] == "risk")
    listed.loc[is_wrong, "verdict"] = listed["suggested"].str.upper()
    extra = {"task": "factors", "row_id": "P00001", "label": ["Food", "travel"], "verdict": ["yes", "absent"]}
    pd.concat([listed, pd.DataFrame(extra)]).to_excel(lab.root / "verdicts.xlsx", index=False)
    found = labels(lab, corrections="verdicts.xlsx")
    assert found["risk"].tolist() == lab.gold["risk"][:150].tolist()
    assert set(found["factors"]["P00001"]) == {*lab.gold["factors"]["P00001"], "food"} - {"travel"}


def test_a_blank_cell_is_no_verdict_and_a_later_file_wins(lab):
    has_factors = lab.gold.index[lab.gold["factors"].map(bool)][:2]
    lab.write("a.csv", pd.DataFrame({"row_id": has_factors, "risk": ["Low", ""], "factors": ["", "none"]}))
    lab.write("b.csv", pd.DataFrame({"row_id": has_factors[:1], "risk": "High"}))
    found = labels(lab, corrections=["a.csv", "b.csv"]).loc[has_factors]
    assert found["risk"].tolist() == ["High", lab.gold["risk"][has_factors[1]]]
    assert found["factors"].tolist() == [lab.gold["factors"][has_factors[0]], []]


def test_posts_are_found_by_their_text_when_row_numbers_have_changed(lab):
    lab.write("first.csv", lab.posts[:61].drop(columns="row_id"))
    lab.write(
        "fix.csv",
        pd.DataFrame({"row_id": ["1"], "post": lab.posts["post"][7], "factors": "food; travel; weather"}),
    )
    found = labels(lab, corrections="fix.csv")["factors"]
    assert len(found["8"]) == 3 and found["1"] == lab.gold["factors"].iloc[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"row_id": ["nobody"], "risk": "Low"}, "the id 'nobody'"),
        ({"row_id": ["P00001"], "post": "another text", "risk": "Low"}, "another text"),
        ({"risk": ["Low"]}, "ids or their texts"),
        ({"row_id": ["P00001"], "level": "Low"}, "no column for any task"),
        ({"row_id": ["P00001"], "risk": "Lou"}, "Low"),
        ({"task": "risk", "row_id": ["P00001"], "verdict": "keep"}, "row 2"),
        ({"task": "risk", "row_id": ["P00001"], "verdict": ""}, "has no verdict"),
        ({"task": "factors", "row_id": ["P00001"], "label": "food", "verdict": "keep"}, "present or absent"),
    ],
)
def test_a_verdict_that_cannot_be_placed_is_refused(lab, rows, cause):
    lab.write("fix.csv", pd.DataFrame(rows))
    with pytest.raises(Refusal, match=cause):
        lab.prepare(corrections="fix.csv")
