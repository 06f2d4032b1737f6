import ast

import pandas as pd
import pytest

from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.audit import audit
from riskfold.data.corpus.read import read_posts
from riskfold.data.files import sheets

EVIDENCE = "evidence for suicide risk level"
DIRTY = pd.DataFrame(
    {
        "row_id": ["P1", "007", "P3", "P4"],
        "anon_user_id": ["ann", "ann", "bo", "cy"],
        "post_id": [1, 2, 1, 1],
        "post": ['I can’t go on,\n"no hope"; café', "NA", "so tired", "123"],
        "suicide risk": ["ideation ", "INDICATOR", " Attempt", "Behavior"],
        EVIDENCE: [
            "i can't go on; no hope;",
            "NONE ",
            "Here are the phrases that lead to this assessment: so tired; lost",
            "",
        ],
        "factors": [
            "['low self-esteem', 'hopelessness', 'hopelessness']",
            "[]",
            '["exposure to others\' suicide"]',
            "[]",
        ],
    }
)
CLEAN = {
    "user": [0, 0, 1, 2],
    "post": DIRTY["post"].tolist(),
    "risk": ["Ideation", "Indicator", "Attempt", "Behavior"],
    "evidence": [["i can't go on", "no hope"], [], ["so tired", "lost"], []],
    "factors": [["hopelessness", "low self-esteem"], [], ["exposure to others' suicide"], []],
}


def later_sheet_under_a_title(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="About")
        DIRTY.to_excel(book, sheet_name="Data", startrow=2, index=False)
        book.sheets["Data"]["A1"] = "Our labels"


WRITERS = {
    "plain.csv": lambda path: DIRTY.to_csv(path, index=False),
    "excel.csv": lambda path: DIRTY.to_csv(
        path, index=False, sep=";", encoding="cp1252", lineterminator="\r\n"
    ),
    "bom.csv": lambda path: DIRTY.to_csv(path, index=False, encoding="utf-8-sig"),
    "unicode.txt": lambda path: DIRTY.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "titled.csv": lambda path: path.write_text("Our labels\n\n" + DIRTY.to_csv(index=False) + ",,,\n\n"),
    "headers.csv": lambda path: (
        DIRTY.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").to_csv(path)
    ),
    "train.xlsx": lambda path: DIRTY.to_excel(path, index=False),
    "later.xlsx": later_sheet_under_a_title,
    "bytes.parquet": lambda path: DIRTY.assign(post=DIRTY["post"].map(str.encode)).to_parquet(path),
    "posts.jsonl": lambda path: DIRTY.to_json(path, orient="records", lines=True),
    "lists.parquet": lambda path: DIRTY.assign(factors=DIRTY["factors"].map(ast.literal_eval)).to_parquet(
        path
    ),
}


@pytest.fixture
def read(tmp_path, cup):
    def through_csv(frame, **options):
        frame.to_csv(tmp_path / "posts.csv", index=False)
        return read_posts(tmp_path / "posts.csv", cup, cup.tasks, **options)

    return through_csv


@pytest.mark.parametrize("name", WRITERS)
def test_every_way_of_saving_reads_the_same(tmp_path, cup, name):
    WRITERS[name](tmp_path / name)
    frame = read_posts(tmp_path / name, cup, cup.tasks).frame
    assert frame.index.tolist() == DIRTY["row_id"].tolist()
    assert frame.to_dict("list") == CLEAN


def test_the_audit_counts_and_quotes_nobody(read, cup):
    report = audit(read(DIRTY), cup)
    assert (report["posts"], report["users"]) == (4, 3)
    assert report["tasks"]["evidence"] == {
        "phrases": 4,
        "posts_without": 2,
        "not_verbatim": 2,
        "unlocated": 1,
    }
    assert report["tasks"]["factors"]["labels"]["hopelessness"] == 1
    assert not any(word in str(report) for word in ("'ann'", "tired"))


def test_a_mapping_reads_any_table_and_the_audit_says_what_it_lacks(read, cup):
    other = DIRTY.drop(columns=["row_id", "anon_user_id"]).rename(columns={"post": "body"})
    rows = read(other, columns={"post": "body"})
    assert rows.frame.index.tolist() == ["1", "2", "3", "4"]
    assert rows.frame["user"].nunique() == 4
    assert "each post is its own group" in str(audit(rows, cup)["warnings"])
    renamed = read(DIRTY.rename(columns={"anon_user_id": "Subject"}))
    assert "If 'Subject' names the writer" in str(audit(renamed, cup)["warnings"])
    with pytest.raises(Refusal, match="no column 'writer' for user"):
        read(DIRTY, columns={"user": "writer"})


def test_all_problems_are_named_at_once_or_dropped_on_request(read):
    bad = DIRTY.assign(post=["a", " ", "c", "d"], **{"suicide risk": ["Ideaton", "Attempt", "", "Attempt"]})
    with pytest.raises(Refusal) as refusal:
        read(bad)
    assert str(refusal.value).splitlines()[1:] == [
        "  - row 2, column 'suicide risk': unknown label 'Ideaton'; did you mean 'Ideation'?",
        "  - row 3, column 'post': the post is empty; fill it in, or remove the row",
        "  - row 4, column 'suicide risk': the label is missing; fill it in, or write 'not annotated'",
    ]
    rows = read(bad, drop_bad_rows=True)
    assert (rows.frame.index.tolist(), len(rows.dropped)) == (["P4"], 3)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("row_id", "P3", "also in row 2"),
        ("factors", "", "write [] if no label applies"),
        ("factors", "['hopelessness'", "not a valid list"),
        ("factors", "['hopelessness''coping strategy']", "not a valid list"),
        (EVIDENCE, "[[0, 4]]", "the offsets cut a word"),
        (EVIDENCE, "[go on, no hope]", "not a valid list"),
        (EVIDENCE, "N/A", "no evidence or not annotated"),
        (EVIDENCE, " - ", "no evidence or not annotated"),
    ],
)
def test_an_ambiguous_cell_is_refused(read, column, cell, message):
    with pytest.raises(Refusal) as refusal:
        read(DIRTY.assign(**{column: [cell, *DIRTY[column][1:]]}))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("cell", "phrases"),
    [("None.", []), ("()", []), ("('go on', 'no hope')", ["go on", "no hope"]), ("[deleted]", ["[deleted]"])],
)
def test_other_spellings_of_evidence(read, cell, phrases):
    assert read(DIRTY.assign(**{EVIDENCE: cell})).frame["evidence"].tolist() == [phrases] * 4


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize("content", [None, b"", bytes(range(256))])
def test_a_missing_empty_or_binary_file_is_refused(tmp_path, cup, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=name):
        read_posts(tmp_path / name, cup, cup.tasks)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_ROWS", "MAX_CELLS", "MAX_CELL_CHARS"])
@pytest.mark.parametrize("name", ["plain.csv", "train.xlsx", "posts.jsonl", "lists.parquet"])
def test_input_past_a_limit_is_refused(tmp_path, cup, monkeypatch, limit, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(sheets, limit, 3)
    with pytest.raises(Refusal, match="the limit of"):
        read_posts(tmp_path / name, cup, cup.tasks)


@pytest.mark.parametrize(("name", "write"), [("a.xlsx", "to_excel"), ("a.parquet", "to_parquet")])
def test_a_packed_file_counts_with_its_unpacked_size(tmp_path, cup, monkeypatch, name, write):
    getattr(DIRTY.assign(post=[letter * 20_000 for letter in "abcd"]), write)(tmp_path / name)
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 40_000)
    assert (tmp_path / name).stat().st_size < 40_000
    with pytest.raises(Refusal, match="the limit of"):
        read_posts(tmp_path / name, cup, cup.tasks)


def test_real_posts_read_as_pandas_reads_them(real_data):
    path = real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv"
    frame, plain = read_posts(path, load_codebook("cssrs"), ["severity"]).frame, pd.read_csv(path)
    assert frame["severity"].astype(int).tolist() == plain["severity"].tolist()
    assert frame["user"].nunique() == plain["author"].nunique()
    # Counted, so that a failure prints no real post.
    assert (
        sum(ours.split() != text.split() for ours, text in zip(frame["post"], plain["content"], strict=True))
        == 0
    )
