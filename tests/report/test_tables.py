import csv
import io
import math

import pandas as pd
import pytest
from planted import CODEBOOK, LEVELS
from studies import tiny_config

from riskfold.analysis.heldout import HeldOut
from riskfold.analysis.scores import metrics_table, study_scores
from riskfold.combine.quoting import quote
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import probability_table, span_table
from riskfold.data.corpus.read import read_answers
from riskfold.data.submission import submission_csv
from riskfold.report.catalogue import build_tables, heldout_tables
from riskfold.report.render.formats import comma_separated, latex, markdown
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import MarkedScore, Table, roles_of
from riskfold.study.config import Study
from riskfold.study.publishing import Tables

TABLE = Table(
    "=A & B",
    ["name", "x", "n"],
    [["a_b|<i>", MarkedScore(0.12345, -0.1, 0.2, marks="†"), 7], ["100%", math.nan, None]],
    ["*Note*"],
    Tables(digits=3),
)


def tables_of(config, right):
    """`right` gives how many of ten posts each system gets right."""
    posts = pd.DataFrame(
        {"risk": "Low", "fold": [0, 1] * 5, "user": range(10), "post": "so"}, index=list("abcdefghij")
    )
    tables = {
        (name, "risk"): probability_table(
            {row_id: [1, 0, 0] if user < count else [0, 1, 0] for row_id, user in posts["user"].items()},
            LEVELS,
            0,
            "heldout",
        ).assign(fold=lambda table: table["row_id"].map(posts["fold"]))
        for name, count in right.items()
    }
    book = {"tasks": {"risk": CODEBOOK["tasks"]["risk"] | {"metric": "accuracy"}}}
    config = tiny_config(mixes={"risk": ["risk"], "all": ["risk"]}, **config)
    heldout = HeldOut(tables, posts, Study(**config), Codebook(**book))
    scoreboard = Scoreboard(heldout, metrics_table(study_scores(heldout)), ["Invented."])
    return build_tables(heldout_tables(scoreboard), scoreboard)


def values(table):
    return [
        [round(cell.value, 4) if isinstance(cell, MarkedScore) else cell for cell in row]
        for row in table.rows
    ]


def test_each_score_stands_at_its_backbone_and_mix():
    config = {
        "backbones": {"tiny": {"model": "m"}, "big": {"model": "m"}},
        "grid": [{"backbones": ["tiny"], "mixes": ["risk", "all"]}, {"backbones": ["big"], "mixes": ["all"]}],
        "ensembles": {
            "sizes": {"members": ["tiny_all", "big_all"]},
            "mixed": {"members": ["tiny_all", "tiny_risk"]},
        },
        "final": {"risk": "sizes"},
    }
    tables = tables_of(config, {"mixed": 5, "big_all": 3, "tiny_all": 2, "tiny_risk": 1, "sizes": 4})
    assert tables["risk"].header == ["backbone", "risk", "all", "several mixes"]
    assert values(tables["risk"]) == [
        ["tiny", 0.1, 0.2, None],
        ["big", None, 0.3, None],
        ["sizes (ensemble)", None, 0.4, None],
        ["mixed (ensemble)", None, None, 0.5],
    ]
    assert values(tables["final"])[0] == ["risk", "sizes", "accuracy", 10, 0.4]
    assert all("Invented." in table.notes for table in tables.values())


def test_seeds_give_a_mean_and_spread_and_a_zero_shot_control_gives_a_gain():
    config = {
        "grid": {"backbones": ["tiny"], "mixes": ["risk"], "seeds": [42, 1, 2]},
        "systems": {"plain": {"kind": "zero_shot", "backbone": "tiny", "mix": "all"}},
        "ensembles": {},
        "final": {"risk": "tiny_risk"},
    }
    tables = tables_of(config, {"tiny_risk": 4, "tiny_risk_seed1": 6, "tiny_risk_seed2": 8, "plain": 1})
    assert values(tables["risk"])[-2:] == [
        ["tiny_risk, mean of 3 seeds", 0.6],
        ["tiny_risk, SD of 3 seeds", 0.2],
    ]
    assert values(tables["study/main"]) == values(tables["risk"])
    assert [row[1].has_interval for row in tables["risk"].rows[-2:]] == [True, False]
    assert values(tables["zero_shot/risk"])[0] == ["tiny_risk", 10, 0.4, 0.1, 0.3, "plain"]


GRID = {
    "grid": {"backbones": ["tiny"], "mixes": ["risk", "all"]},
    "ensembles": {},
    "final": {"risk": "tiny_risk"},
}
OF_GRID = {"tiny_risk": 7, "tiny_all": 1}


@pytest.mark.parametrize("entry", [{"kind": "zero_shot", "backbone": "tiny"}, {"kind": "tfidf"}])
def test_a_system_that_is_named_like_a_backbone_leaves_the_adapter_its_cell(entry):
    tables = tables_of(GRID | {"systems": {"tiny": entry | {"mix": "risk"}}}, OF_GRID | {"tiny": 2})
    assert values(tables["risk"]) == [["tiny", 0.7, 0.1], [f"tiny ({entry['kind']} system)", 0.2, None]]
    assert tables["risk"].header[0] == ("backbone" if "backbone" in entry else "model")


def test_systems_that_would_share_a_cell_each_get_a_row():
    config = GRID | {
        "systems": {"ensemble": {"backbone": "tiny", "mix": "risk", "training": {"epochs": 7}}},
        "ensembles": {"tiny": {"members": ["tiny_risk", "ensemble"]}},
    }
    assert values(tables_of(config, OF_GRID | {"ensemble": 2, "tiny": 5})["risk"]) == [
        ["tiny", 0.7, 0.1],
        ["tiny (ensemble): ensemble", 0.2, None],
        ["tiny (ensemble): tiny", 0.5, None],
    ]


CURVE = GRID | {
    "grid": {"backbones": ["tiny"], "mixes": ["all"], "user_shares": [0.25, 0.5]},
    "systems": {"words": {"kind": "tfidf", "mix": "risk"}},
    "final": {"risk": "words"},
}


@pytest.mark.parametrize("name", ["risk", "study/main"])
def test_the_points_of_a_learning_curve_neither_compete_nor_stand_in_a_main_table(name):
    tables = tables_of(CURVE, {"tiny_all_share0.25": 1, "tiny_all_share0.5": 9, "tiny_all": 7, "words": 3})
    table = tables[name]
    assert (table.header[0], values(table)) == ("system", [["tiny_all", 0.7], ["words", 0.3]])
    assert [score.is_highest for score in table.scores] == [True, False]
    assert [row[0] for row in tables["margin/risk"].rows] == ["tiny_all vs words"]


def test_a_lone_system_with_a_learning_curve_is_not_the_best_of_several():
    config = CURVE | {"systems": {}, "final": {"risk": "tiny_all"}}
    tables = tables_of(config, {"tiny_all_share0.25": 1, "tiny_all_share0.5": 9, "tiny_all": 7})
    assert [(score.value, score.marks) for score in tables["study/main"].scores] == [(0.7, "")]
    assert "margin/risk" not in tables


def test_each_panel_of_a_wide_table_repeats_the_columns_that_name_its_rows():
    rows = [["one", rule, *[MarkedScore(0.5, 0.4, 0.6)] * 12] for rule in ("strict", "lenient")]
    text = latex(Table("Wide", ["system", "rule", *"abcdefghijkl"], rows, [], Tables()))
    assert text.count("lenient") == text.count(r"\begin{tabular}") > 1


def test_text_stays_text_in_every_format():
    assert r"| a_b\|\<i\> | 0.123† [-0.100, 0.200] |   7 |" in markdown(TABLE)
    assert r"\*Note\*" in markdown(TABLE)
    assert r"a\_b\textbar{}\textless{}i\textgreater{} & 0.123\textsuperscript" in latex(TABLE)
    assert r"100\% & n/a &  \\" in latex(TABLE)
    assert list(csv.reader(io.StringIO(comma_separated(TABLE)))) == [
        ["name", "x", "n", "x low", "x high", "x marks", "notes"],
        ["a_b|<i>", "0.123", "7", "-0.100", "0.200", "†", "'=A & B *Note*"],
        ["100%", "n/a", "", "", "", "", ""],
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
    assert read.to_dict() == {task: given.to_dict() for task, given in answers.items()}
    with pytest.raises(Refusal, match="no risk answer"):
        submission_csv([*posts, "e"], answers, cup)


SEVERAL = {
    "grid": {"backbones": ["tiny"], "mixes": ["risk", "all"]},
    "systems": {"words": {"kind": "tfidf", "mix": "risk"}},
    "ensembles": {},
    "final": {"risk": "words"},
}


def test_equal_systems_are_both_best_and_the_final_one_is_told_apart():
    tables = tables_of(SEVERAL, {"tiny_risk": 8, "tiny_all": 8, "words": 2})
    roles = {row[0]: roles_of(*row) for row in tables["details/risk"].rows}
    assert roles == {"tiny_risk": ("best",), "tiny_all": ("best",), "words": ("final",)}
    text = latex(tables["risk"])
    assert (text.count(r"\textbf{0.8000}"), text.count(r"\underline{0.2000}"), text.count(r"\textbf")) == (
        2,
        1,
        2,
    )
    assert "best of several" not in markdown(tables["final"]).lower()
