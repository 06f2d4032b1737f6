"""Several files as one corpus, and values that stand for labels."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml
from planted import CODEBOOK, FACTORS, LEVELS
from studies import REPOSITORY, tiny_config, write_inputs

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml
from riskfold.data.audit import audit
from riskfold.data.corpus.labelled import locate_files, read_corpus
from riskfold.plan.prepare import prepare
from riskfold.study.config import Study

BOOK = Codebook.parse(CODEBOOK, "The codebook")
POSTS = "row_id,user,post\n1,ann,red kite\n2,bob,blue lamp\n3,ann,green door\n"
RISKS = "row_id,risk\n1,Low\n2,High\n3,Middle\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*files, tasks=("risk",), **data):
    """Each file is its content, or its content and its settings as YAML. They are a.csv, b.csv and c.csv."""
    labelled = []
    for name, file in zip("abc", files, strict=False):
        content, settings = (file, "") if isinstance(file, str) else file
        Path(f"{name}.csv").write_text(content)
        labelled.append({"file": f"{name}.csv", **yaml.safe_load(f"{{{settings}}}")})
    study = Study.parse({"study": "s", "codebook": "c", "labelled": labelled, "data": data}, "The study")
    rows, remarks = read_corpus(study.labelled, study.data, BOOK, tasks)
    return rows.frame, remarks, audit(rows, BOOK)


def prepared(**changes):
    return prepare(tiny_config(**changes), may_download=False)


def test_values_take_the_place_of_label_names():
    content = "post,level\na,0\nb,2.0\nc, YES \nd,-1\ne,\nf,not annotated\n"
    values = "{0: Low, 2: high, 'yes': Middle, -1: not annotated, '': Low}"
    frame, remarks, report = read((content, f"columns: {{risk: level}}, values: {{risk: {values}}}"))
    assert list(frame["risk"]) == ["Low", "High", "Middle", None, "Low", None]
    assert (remarks, "files" in report) == ([], False)


@pytest.mark.parametrize("cell", ["1", "High", ""])
def test_an_unmapped_value_is_a_bad_row(cell):
    file = (f"post,risk\na,0\nb,{cell}\n", "values: {risk: {0: Low}}")
    with pytest.raises(Refusal, match=rf"row 3, column 'risk': the value '{cell}'.*labelled.0.values.risk"):
        read(file)
    frame, remarks, _ = read(file, bad_rows="drop")
    assert (list(frame["post"]), remarks) == (["a"], ["1 bad row(s) of the labelled file were dropped."])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("values: {risk: {yes: High}}", r"labelled.0.values.risk.*put the word in quotes"),
        ("values: {factors.food: {0: no}}", r"labelled.0.values.factors.food.*put the word in quotes"),
        (
            "values: {risk: {0: Lwo}}",
            r"labelled.0.values.risk.0: there is no label 'Lwo'; did you mean 'Low'",
        ),
        ("values: {risk: {a: Low, A: High}}", "'a' and 'A' are read as one value"),
        ("values: {evidence: {a: b}}", "labelled.0.values: 'evidence' is no choice task"),
        ("values: {factors.food: {0: absent}}", "labelled.0.values.factors.food: name its column too"),
        ("columns: {factors.fod: x}", "labelled.0.columns: .* did you mean 'factors.food'"),
        ("columns: {factors: x, factors.food: x}", "either the whole checklist or its labels"),
        ("columns: {factors.food: x}", "labelled.0.columns: .*Map factors.weather, factors.travel too"),
        ("columns: {post: null}", "labelled.0.columns.post: this file must give it"),
        ("colums: {}", "labelled.0.colums: unknown key; did you mean 'columns'"),
    ],
)
def test_a_wrong_mapping_is_refused_by_its_key(settings, message):
    with pytest.raises(Refusal, match=message):
        read(("post,risk,factors,x\na,Low,none,1\n", settings), tasks=["risk", "factors"])


def test_repeats_are_refused_or_dropped_and_those_that_differ_are_counted():
    content = "row_id,post,risk\n1,a,Low\n1,a,High\n2,b,Low\n2,b,Low\n"
    with pytest.raises(Refusal, match=r"2 row.*1 of them with another.*rows 3, 5.*data.repeated: first"):
        read(content)
    frame, remarks, report = read(content, repeated="first")
    assert frame["risk"].to_dict() == {"1": "Low", "2": "Low"}
    assert report["files"] == [{"file": "a.csv", "rows": 4, "repeated": 2, "repeated_differing": 1}]
    assert remarks == [
        "2 row(s) of the labelled file repeat the id of an earlier row, "
        "1 of them with another label, user or text; the first was kept."
    ]


def test_dropping_a_bad_row_does_not_settle_a_repeat():
    content = "row_id,post,risk\n1,a,Lwo\n1,a,High\n"
    with pytest.raises(Refusal, match=r"data\.repeated"):
        read(content, bad_rows="drop")
    assert list(read(content, bad_rows="drop", repeated="first")[0]["risk"]) == ["High"]


def test_stacked_files_share_users_by_name_and_name_their_own_rows():
    frame, remarks, report = read(
        "row_id,user,post,risk\n1,bob,a,Low\n2,cy,b,Low\n",
        ("who,text,risk\nann,c,Lwo\nann,d,High\ncy,a,High\n", "columns: {user: who, post: text}"),
        ("row_id,post\n1,e\n2,f\n", "columns: {risk: null, row_id: null}"),
        bad_rows="drop",
    )
    assert frame["user"].to_dict() == {"1": 1, "2": 2, "2:2": 0, "2:3": 2, "3:1": 3, "3:2": 4}
    assert list(frame["risk"]) == ["Low", "Low", "High", "High", None, None]
    assert remarks == [
        "1 bad row(s) of labelled file 2 were dropped.",
        "risk: the 2 post(s) of labelled file 3 are not annotated.",
    ]
    assert report["dropped"][0].startswith("b.csv, row 2, column 'risk'")
    warnings = "\n".join(report["warnings"])
    assert "different labels (row 2 of a.csv; row 4 of b.csv)" in warnings
    assert "1 user name(s) of labelled file 2 are in an earlier file" in warnings
    assert "no user column in labelled file 3" in warnings
    assert ".csv" not in str(report["findings"])


def test_an_id_in_two_stacked_files_is_a_repeat_only_with_the_same_text():
    first, header = "row_id,post,risk\n1,a,Low\n", "row_id,post,risk\n2,b,Low\n"
    with pytest.raises(Refusal, match=r"labelled.1: 1 id.*other posts.*row 3 of b.csv.*row_id to null"):
        read(first, header + "1,c,Low\n", repeated="first")
    with pytest.raises(Refusal, match=r"an earlier file's row.*row 3.*data.repeated: first"):
        read(first, header + "1,a,High\n")
    frame, _, report = read(first, header + "1,a,High\n", repeated="first")
    assert frame["risk"].to_dict() == {"1": "Low", "2": "Low"}
    assert [(file["repeated"], file["repeated_differing"]) for file in report["files"]] == [(0, 0), (1, 1)]


def test_a_user_who_is_spelled_otherwise_in_another_file_is_one_user():
    _, _, report = read("user,post,risk\nann,a,Low\n", "user,post,risk\nAnn,b,Low\n")
    assert report["users"] == 1
    assert "each name counts as one user (row 2 of a.csv; row 2 of b.csv)" in str(report["warnings"])


def test_files_are_never_joined_unasked():
    with pytest.raises(Refusal, match=r"(?s)no column 'risk'.*set data.join"):
        read(POSTS, RISKS)


@pytest.mark.parametrize(
    ("join", "labels"),
    [
        ("row_id", "row_id,user,risk,evidence\n3,x,Middle,0-5\n1,x,Low,4-8\n2,x,High,\n"),
        (
            "post",
            "row_id,post,risk,evidence\n1,green  door,Middle,0-5\n1,red   kite,Low,6-10\n7,blue lamp,High,\n",
        ),
        ("position", "risk,evidence\nLow,4-8\n,\nHigh,\nMiddle,0-5\n"),
        ("position", "row_id,risk,evidence\n1,Low,4-8\n2,High,\n3,Middle,0-5\n"),
    ],
)
def test_each_kind_of_join_gives_the_first_files_posts_their_labels(join, labels):
    frame, remarks, _ = read(POSTS, labels, tasks=["risk", "evidence"], join=join)
    assert frame.T.to_dict("list") == {
        "1": [0, "red kite", "Low", ["kite"]],
        "2": [1, "blue lamp", "High", []],
        "3": [0, "green door", "Middle", ["green"]],
    }
    assert remarks == []


def test_unmatched_keys_and_differing_texts_are_counted():
    labels = "row_id,post,risk,evidence\n3,green door,Low,\n9,other,Low,\n1,red kites,High,kites\n"
    frame, remarks, report = read(POSTS, labels, tasks=["risk", "evidence"], join="row_id")
    assert frame["risk"].to_dict() == {"1": "High", "2": None, "3": "Low"}
    assert (frame.loc["1", "post"], report["tasks"]["evidence"]["not_verbatim"]) == ("red kite", 1)
    counts = {"matched": 2, "unmatched_rows": 1, "unmatched_posts": 1, "differing_texts": 1}
    assert report["files"][1] == {"file": "b.csv", "rows": 3, "repeated": 0, "repeated_differing": 0} | counts
    assert remarks == [
        "1 post(s) have no row in labelled file 2, and so none of its labels.",
        "1 row(s) of labelled file 2 match no post of the first, and were dropped.",
    ]
    for place, warning in zip(
        ["row 3 of a.csv", "row 3 of b.csv", "row 4 of b.csv"], report["warnings"], strict=False
    ):
        assert place in warning


def test_a_dropped_row_does_not_shift_a_join_by_position():
    posts = POSTS.replace("red kite", "")
    frame, remarks, _ = read(posts, "risk\nLow\nLwo\nMiddle\n", join="position", bad_rows="drop")
    assert frame["risk"].to_dict() == {"2": None, "3": "Middle"}
    assert len(remarks) == 3


def test_a_checklist_with_only_some_labels_is_not_annotated():
    frame, remarks, _ = read(
        POSTS,
        ("row_id,w,f\n1,yes,0\n2,no,0\n3,no,1\n", "columns: {factors.weather: w, factors.food: f}"),
        (
            "row_id,level\n1,2\n2,0\n",
            "columns: {factors.travel: level}, values: {factors.travel: {0: absent, 2: present}}",
        ),
        tasks=["factors"],
        join="row_id",
    )
    assert list(frame["factors"]) == [["weather", "travel"], [], None]
    assert "factors: 1 post(s) of labelled file 1 have an answer for only some labels" in remarks[1]


def test_batches_fill_each_others_gaps_in_labels_and_users():
    posts = "row_id,post\n1,a\n2,b\n3,c\n4,d\n"
    batches = "row_id,user,risk\n1,ann,Low\n2,bob,High\n", "row_id,user,risk\n2,bob,High\n3,ann,Middle\n"
    frame, _, _ = read(posts, *batches, join="row_id")
    assert (list(frame["risk"]), list(frame["user"])) == (["Low", "High", "Middle", None], [0, 1, 0, 2])


def test_files_that_disagree_on_a_task_are_refused_until_one_is_ignored():
    other = RISKS.replace("High", "Low")
    with pytest.raises(Refusal, match=r"risk: 1 post.*row 3 of c.csv.*labelled.2.columns.risk to null"):
        read(POSTS, RISKS, other, join="row_id")
    frame, _, _ = read(POSTS, (RISKS, "columns: {risk: null}"), other, join="row_id")
    assert list(frame["risk"]) == ["Low", "Low", "Middle"]


@pytest.mark.parametrize(
    ("join", "labels", "message"),
    [
        ("row_id", "risk\nLow\nLow\nLow\n", "no column 'row_id'"),
        ("post", RISKS, "no column 'post'"),
        ("row_id", "row_id,risk\n01,Low\n", "b.csv shares no id with a.csv"),
        ("row_id", "row_id,risk\n0,Low\n1,Low\n2,Low\n", "shifted by one"),
        ("row_id", "row_id,post,risk\n1,blue lamp,Low\n2,green door,Low\n", "2 of 2 rows have another text"),
        ("row_id", "row_id,post,risk\n2,,Low\n3,,Low\n4,,Low\n", "shifted by one"),
        ("row_id", RISKS + "1,Low\n", "data.repeated: first"),
        ("post", "post,risk\nred kite,Low\nred  kite,High\n", "repeat the text.*data.repeated: first"),
        ("row_id", "row_id,rsik\n1,Low\n", "no file has a column for risk"),
        ("position", "risk\nLow\nLow\n", "a.csv has 3 and b.csv has 2"),
        ("position", "row_id,risk\n1,Low\n3,Low\n2,Low\n", r"2 row\(s\) meet another id"),
        ("text", RISKS, "data.join: .*'row_id', 'post', 'position' or 'user'"),
    ],
)
def test_a_join_that_could_pair_the_wrong_rows_is_refused(join, labels, message):
    with pytest.raises(Refusal, match=message):
        read(POSTS, labels, join=join)


def test_a_folder_or_a_file_listed_twice_is_refused():
    for labelled, message in [(".", "labelled_folder=DIR"), (["a.csv", "./a.csv"], "listed 2 times")]:
        study = Study(study="s", codebook="c", labelled=labelled)
        with pytest.raises(Refusal, match=message):
            locate_files(study.labelled, None, study.data, may_download=False)


@pytest.mark.parametrize("sample", [None, 20])
def test_a_corpus_in_pieces_plans_as_the_whole_file_does_and_its_plan_can_be_stored(tmp_path, sample):
    write_inputs(tmp_path, 30)
    posts = pd.read_csv("labelled.csv")
    posts[:14].to_csv("top.csv")
    posts[14:].to_excel("bottom.xlsx")
    posts.drop(columns=["risk", "factors"]).to_csv("left.csv")
    right = posts[["row_id"]].assign(level=posts["risk"].map(list(LEVELS).index))
    right.assign(**{label[0]: posts["factors"].str.contains(label) for label in FACTORS})[::-1].to_csv(
        "right.csv"
    )
    mapped = {
        "file": "right.csv",
        "columns": {"risk": "level", "evidence": None} | {f"factors.{label}": label[0] for label in FACTORS},
        "values": {"risk": dict(enumerate(LEVELS))},
    }
    whole = prepared(data={"sample": sample}).plan
    assert whole.as_config()["resolved_plan"]["study"]["labelled"] == "labelled.csv"
    for labelled, join in [("[top.csv,bottom.xlsx]", None), (["left.csv", mapped], "row_id")]:
        plan = prepared(labelled=labelled, data={"join": join, "sample": sample}).plan
        assert (plan.data.labelled, plan.data.folds) == (whole.data.labelled, whole.data.folds)
        stored = prepare(json.loads(json.dumps(plan.as_config())), may_download=False).plan
        assert (stored.study, stored.path) == (plan.study, plan.path)


def test_the_epitome_study_reads_its_files_as_pandas_joins_them(real_data):
    config = read_yaml(REPOSITORY / "workflow/studies/epitome.yaml")
    config |= {
        "codebook": str(REPOSITORY / config["codebook"]),
        "labelled_folder": str(real_data / "epitome"),
    }
    del config["data"]["sample"]
    study = prepare(config, may_download=False)

    kinds = {
        "warmth": "emotional-reactions",
        "understanding": "interpretations",
        "exploration": "explorations",
    }
    files = {
        label: pd.read_csv(real_data / f"epitome/{name}-reddit.csv", keep_default_na=False)
        .drop_duplicates("rp_id")
        .set_index("rp_id")
        for label, name in kinds.items()
    }
    first = files["warmth"]
    levels = pd.concat({label: file["level"] for label, file in files.items()}, axis=1, join="inner")
    expected = {
        "post": first["response_post"].str.strip(),
        "user": first["sp_id"].rank(method="dense") - 1,
        "reaction": first["level"].map({0: "none", 1: "weak", 2: "strong"}),
        "evidence": first["rationales"].map(lambda cell: list(filter(None, map(str.strip, cell.split("|"))))),
        "empathy": levels.apply(lambda row: list(row.index[row > 0]), axis=1),
    }
    frame = study.labelled.frame
    assert len(frame) == len(levels) == 3023
    # Counts only, so that a failure quotes no post.
    wrong = {role: int((frame[role] != column).sum()) for role, column in expected.items()}
    assert wrong == dict.fromkeys(expected, 0)
    texts = [file["response_post"].str.split() for file in files.values()]
    assert [(file["repeated"], file.get("differing_texts", 0)) for file in study.report["files"]] == [
        (61, int((text != texts[0]).sum())) for text in texts
    ]
