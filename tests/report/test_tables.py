import csv
import io
import math

import pandas as pd
import pytest
from planted import CODEBOOK
from studies import tiny_config

from riskfold.combine.decide import quote
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import span_table
from riskfold.core.study import Study
from riskfold.data.read import read_answers
from riskfold.report.formats import Table, comma_separated, latex, markdown
from riskfold.report.submission import submission_csv
from riskfold.report.tables import PaperTables

TABLE = Table(
    "=A & B", ["name", "x", "n"], [["a_b|<i>", 0.12345, 7], ["100%", math.nan, None]], ["*Note*"], 3
)


def test_each_score_stands_at_its_backbone_and_mix():
    config = tiny_config(
        backbones={"tiny": {"model": "m"}, "big": {"model": "m"}},
        grid=[{"backbones": ["tiny"], "mixes": ["risk", "all"]}, {"backbones": ["big"], "mixes": ["all"]}],
        mixes={"risk": ["risk"], "all": ["risk"]},
        ensembles={
            "sizes": {"members": ["tiny_all", "big_all"]},
            "mixed": {"members": ["tiny_all", "tiny_risk"]},
        },
        final={"risk": "sizes"},
    )
    values = {"mixed": 0.5, "big_all": 0.3, "tiny_all": 0.2, "tiny_risk": 0.1, "sizes": 0.4, "final": 0.4}
    metrics = pd.DataFrame({"system": list(values), "value": values.values()}).assign(
        task="risk", metric="weighted_f1", n=9
    )
    tables = dict(PaperTables(metrics, Study(**config), Codebook(**CODEBOOK), ["Invented."], 9).all())
    assert tables["risk"].header == ["backbone", "risk", "all", "several mixes"]
    assert tables["risk"].rows == [
        ["tiny", 0.1, 0.2, None],
        ["big", None, 0.3, None],
        ["sizes (ensemble)", None, 0.4, None],
        ["mixed (ensemble)", None, None, 0.5],
    ]
    assert tables["final"].rows == [["risk", "sizes", "weighted F1", 9, 0.4]]
    assert all("Invented." in table.notes for table in tables.values())


def test_text_stays_text_in_every_format():
    assert r"| a_b\|\<i\> | 0.123 |   7 |" in markdown(TABLE)
    assert r"\*Note\*" in markdown(TABLE)
    assert r"a\_b\textbar{}\textless{}i\textgreater{} & 0.123 & 7 \\" in latex(TABLE)
    assert r"100\% & n/a &  \\" in latex(TABLE)
    assert list(csv.reader(io.StringIO(comma_separated(TABLE)))) == [
        ["name", "x", "n", "notes"],
        ["a_b|<i>", "0.123", "7", "'=A & B *Note*"],
        ["100%", "n/a", "", ""],
    ]


def test_a_submission_reads_back_as_the_answers_that_were_scored(tmp_path, cup):
    posts = {"007": 'so; very "tired", now', "b": "=no hope", "c": "None", "d": "['a']"}
    table = span_table({row_id: [(0, len(post))] for row_id, post in posts.items()}, posts, 0, "unlabelled")
    answers = {
        "risk": pd.Series("Ideation", index=list(posts)),
        "evidence": quote(table, cup.tasks["evidence"], 1),
        "factors": pd.Series(
            [["hopelessness", "exposure to others' suicide"], [], [], []], index=list(posts)
        ),
    }
    assert answers["evidence"].tolist() == [['very "tired", now'], ["no hope"], [], ["'a']"]]
    text = submission_csv(list(posts), answers, cup)
    assert text.splitlines()[0::3] == ["row_id,risk_level,evidence,factors", "c,Ideation,none,[]"]
    (tmp_path / "submission.csv").write_text(text)
    read = read_answers(tmp_path / "submission.csv", cup, allow_missing=False).frame
    assert read.to_dict() == {task: own.to_dict() for task, own in answers.items()}
    with pytest.raises(Refusal, match="no risk answer"):
        submission_csv([*posts, "e"], answers, cup)
