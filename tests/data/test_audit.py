from dataclasses import replace

import pytest
from planted import CODEBOOK

from riskfold.cli.summaries import audit_summary
from riskfold.core.codebook import Codebook
from riskfold.data.audit import audit
from riskfold.data.corpus.read import read_posts

BOOK = Codebook(**CODEBOOK)
LABELLED = f"""row_id,user,post,risk,evidence,factors
ann1,ann,I can’t sleep,Low,can’t sleep,food
bob1,bob,i  can't SLEEP,High,CAN'T SLEEP,food
bob2,bob,rainy week,Low,sunshine,weather
bob3,bob,rainy week,not annotated,sunshine,food; weather
cyd1,cyd,{"zebra " * 1100},Low,none,not annotated
cyd2,Cyd,#NAME?,Low,not annotated,none
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.csv").write_text(LABELLED, encoding="utf-8")
    (tmp_path / "b.csv").write_text("user,post\nBOB,new\ndee,Rainy week\n,other")
    return read_posts(tmp_path / "a.csv", BOOK, BOOK.tasks), read_posts(tmp_path / "b.csv", BOOK, [])


def test_the_audit_finds_what_biases_a_result(files):
    labelled, unlabelled = files
    labelled = replace(labelled, frame=labelled.frame.assign(fold=[0, 1, 1, 1, 0, 0]))
    report = audit(labelled, BOOK, {"unlabelled": unlabelled}, [1024, 4096])
    assert report["findings"] == [
        "1 post(s) hold a spreadsheet's formula error in place of their text.",
        "1 user name(s) have several spellings, such as in another letter case, "
        "and each name counts as one user.",
        "2 post(s) have a copy or a near-copy, 2 of them under another user and 2 in another fold.",
        "risk: 1 repeated text(s) have different labels.",
        "factors: 1 repeated text(s) have different labels.",
        "1 user(s) are in both the labelled and the unlabelled file.",
        "About 1 post(s) are cut by a model that reads 1024 tokens.",
        "risk: 1 post(s) are not annotated; they are neither taught nor scored.",
        "risk: no post has the label(s) Middle.",
        "risk: some fold holds out no post with High.",
        "evidence: 1 post(s) are not annotated; they are neither taught nor scored.",
        "evidence: 2 phrase(s) are not in their post; they are scored, not taught.",
        "factors: 1 post(s) are not annotated; they are neither taught nor scored.",
        "factors: no post has the label(s) travel.",
        "factors: some fold holds out no post with weather.",
    ]
    assert len(report["warnings"]) == len(report["findings"])
    assert "factors: 1 repeated text(s) have different labels (rows 4, 5)." in report["warnings"]
    assert not any(
        word in str(report).lower() for word in ("bob", "cyd", "sleep", "sunshine", "zebra", ".csv")
    )


def test_a_post_that_is_not_annotated_never_counts_as_none(files):
    report = audit(files[0], BOOK)
    assert report["tasks"] == {
        "risk": {"labels": {"Low": 4, "Middle": 0, "High": 1}, "not_annotated": 1},
        "evidence": {"phrases": 4, "posts_without": 1, "not_verbatim": 3, "unlocated": 2, "not_annotated": 1},
        "factors": {"labels": {"weather": 2, "food": 3, "travel": 0}, "not_annotated": 1},
    }
    assert audit_summary(report).count("not_annotated") == 3


def test_without_folds_the_audit_says_what_any_folds_would_lack(files):
    findings = audit(files[0], BOOK)["findings"]
    assert "3 user(s) are too few for 5 folds." in findings
    assert "risk: with fewer than 5 users each, one of 5 folds must lack High, Low." in findings
