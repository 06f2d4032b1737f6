"""Each way of saving a file, for each kind of file."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.answer_files import read_answer_file
from riskfold.data.corpus.read import read_answers, read_columns, read_posts
from riskfold.systems.imported import ImportedEntry

CUP = load_codebook("cup2026")
LEVELS, FACTORS = list(CUP.tasks["risk"].labels), list(CUP.tasks["factors"].labels)
IDS = ["007", "7", "NA", "P4", "1e3"]
VALUES = {
    "post": ['I can’t go on,\n"no hope"; café', "NA", "null", "None", "123"],
    "risk": ["Ideation", "Indicator", None, "Attempt", "Behavior"],
    "evidence": [["can’t go on", "no hope"], [], [], None, ["123"]],
    "factors": [["hopelessness", "exposure to others' suicide"], [], ["substance use"], [], None],
}
TABLE = pd.DataFrame(
    {
        "row_id": IDS,
        "post": VALUES["post"],
        "risk_level": [" ideation", "INDICATOR ", "not annotated", "Attempt", "Behavior"],
        "evidence": ["can’t go on; no hope", "none", "[]", "Not Annotated", "123"],
        "factors": [repr(VALUES["factors"][0]), "[]", "['Substance use ']", "[]", "not_annotated"],
    }
)
ENTRY = ImportedEntry(mix="all", file="any", blank="none")
KINDS = {
    "labelled": (list(VALUES), lambda path: read_posts(path, CUP, CUP.tasks)),
    "unlabelled": (["post"], lambda path: read_posts(path, CUP, [])),
    "imported": (list(VALUES), lambda path: read_answer_file(path, CUP, list(CUP.tasks), ENTRY)),
    "submission": (list(CUP.tasks), lambda path: read_answers(path, CUP, allow_missing=True)),
}


def text(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def later_sheet():
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        book.sheets["Data"]["A1"] = "Our labels"
    return content.getvalue()


def with_ticks(name, yes, no):
    def tick(label, present):
        return "not annotated" if present is None else yes if label in present else no

    ticks = {name(label): [tick(label, present) for present in VALUES["factors"]] for label in FACTORS}
    return text(TABLE.drop(columns="factors").assign(**ticks)).encode()


def with_first(column, cell):
    return text(TABLE.assign(**{column: [cell, *TABLE[column][1:]]})).encode()


FORMS = {
    "comma.csv": lambda: text().encode(),
    "semicolon.csv": lambda: text(sep=";").encode(),
    "tab.tsv": lambda: text(sep="\t").encode(),
    "space after comma.csv": lambda: text(quoting=csv.QUOTE_ALL).replace('","', '", "').encode(),
    "bom.csv": lambda: text().encode("utf-8-sig"),
    "utf16.txt": lambda: text(sep="\t").encode("utf-16"),
    "cp1252.csv": lambda: text().encode("cp1252"),
    "crlf.csv": lambda: text().replace("\n", "\r\n").encode(),
    "empty rows.csv": lambda: text().replace("\nP4", "\n\n,,,,\n  \nP4").encode() + b",,,,\n",
    "title.csv": lambda: ("Our labels; round 2\n\n" + text()).encode(),
    "header case.csv": lambda: text(TABLE.rename(columns=lambda name: f" {name.upper()} ")).encode(),
    "header words.csv": lambda: b"Title\n" + text(TABLE.rename(columns={"row_id": "Row ID"})).encode(),
    "reversed and extra.csv": lambda: text(TABLE.iloc[:, ::-1].assign(notes="", coder="b")).encode(),
    "trailing separator.csv": lambda: text(lineterminator=",\n").replace(",\n", "\n", 1).encode(),
    "later sheet.xlsx": later_sheet,
    "lines.jsonl": lambda: TABLE.to_json(orient="records", lines=True).encode(),
    "table.parquet": TABLE.to_parquet,
    "json list.csv": lambda: with_first("factors", '["hopelessness", "exposure to others\' suicide"]'),
    "semicolon list.csv": lambda: with_first("factors", "Exposure to others’ suicide; hopelessness;"),
    "comma list.csv": lambda: with_first("factors", "hopelessness, exposure to others' suicide"),
    "line list.csv": lambda: with_first("factors", "hopelessness\r\nexposure to others' suicide"),
    "ones and zeros.csv": lambda: with_ticks(str, "1", "0"),
    "dummies.csv": lambda: with_ticks("factors_{}".format, "True", "False"),
    "floats.csv": lambda: with_ticks(lambda label: label.replace(" ", ".").replace("/", "."), "1.0", "0.0"),
    "crosses.csv": lambda: with_ticks(str.upper, "x", ""),
    "offsets.csv": lambda: with_first("evidence", "[[2, 13], [16, 23]]"),
    "offsets before crlf.csv": lambda: with_first("evidence", "2-13; 16-23").replace(b"\n", b"\r\n"),
    "phrase lines.csv": lambda: with_first("evidence", "can’t go on\nno hope"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_values_in_each_kind_of_file(tmp_path, form):
    (tmp_path / form).write_bytes(FORMS[form]())
    for kind, (roles, read) in KINDS.items():
        frame = read(tmp_path / form).frame
        assert list(frame.index) == IDS, kind
        assert frame.drop(columns="user", errors="ignore").to_dict("list") == {
            role: VALUES[role] for role in roles
        }, kind


@pytest.mark.parametrize("cell", ["3", "3.0", "3,00", " 3 ", "３", "3.000000000000000000e+00", 3, 3.0])
def test_a_level_is_read_however_its_number_is_written(tmp_path, cell):
    pd.DataFrame({"content": ["a post"], "severity": [cell]}).to_parquet(tmp_path / "a.parquet")
    rows = read_posts(tmp_path / "a.parquet", load_codebook("cssrs"), ["severity"])
    assert list(rows.frame["severity"]) == ["3"]


def test_other_columns_come_as_text_under_the_ids_of_the_answers(tmp_path):
    table = TABLE.assign(Site=["01", "", "b", "b", "c"])
    (path := tmp_path / "gold.csv").write_text("Title\n" + text(table.assign(anon_user_id=list("aabbc"))))
    assert read_columns(path, CUP, {}, ["site", "user"]).to_dict("split") == {
        "index": IDS,
        "columns": ["site", "user"],
        "data": [["01", "a"], ["", "a"], ["b", "b"], ["b", "b"], ["c", "c"]],
    }
    path.write_text(text(table.drop(columns="row_id")))
    assert read_columns(path, CUP, {}, ["user"]).shape == (5, 0)
    assert read_columns(path, CUP, {"user": "site"}, ["user"])["user"]["5"] == "c"
    for columns, name in [({}, "sight"), ({"user": "sight"}, "user")]:
        with pytest.raises(Refusal, match=r"no column 'sight'.*'factors', 'Site'"):
            read_columns(path, CUP, columns, [name])


PIECES = [
    "no hope",
    "NA",
    "007",
    "é",
    "’",
    "“",
    "€",
    '"',
    ",",
    ";",
    "\t",
    "\n",
    " ",
    "=",
    "\\",
    "[",
    "row_id",
]
WIDE_PIECES = ["🙂", "👩\u200d🎨", "希望", "нет", "\u2028", "e\u0301"]


@st.composite
def saved_files(draw):
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    pieces = st.sampled_from(PIECES + WIDE_PIECES * (encoding != "cp1252"))
    texts = st.lists(pieces, min_size=1, max_size=8).map("".join).map(str.strip).filter(bool)
    row = st.fixed_dictionaries(
        {
            "post": texts,
            "risk": st.sampled_from([*LEVELS, None]),
            "evidence": st.none() | st.lists(texts, max_size=2),
            "factors": st.none()
            | st.sets(st.sampled_from(FACTORS)).map(lambda labels: sorted(labels, key=FACTORS.index)),
        }
    )
    rows = draw(st.lists(row, min_size=1, max_size=4))
    header = draw(st.permutations(["row_id", "extra", *VALUES]))
    saved = io.StringIO()
    writer = csv.writer(
        saved,
        delimiter=draw(st.sampled_from(",;\t")),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    writer.writerows([["A title"]] * draw(st.integers(0, 2)) + [map(str.title, header)])
    for number, row in enumerate(rows):
        cells = row | {"row_id": f"{number:03}", "extra": draw(texts)}
        writer.writerow("not annotated" if cells[name] is None else cells[name] for name in header)
        writer.writerows([[]] * draw(st.integers(0, 1)))
    return saved.getvalue().encode(encoding), {f"{number:03}": row for number, row in enumerate(rows)}


@given(saved_files())
def test_any_table_reads_back_however_it_is_saved(tmp_path_factory, saved):
    content, expected = saved
    (path := tmp_path_factory.getbasetemp() / "saved.csv").write_bytes(content)
    assert read_posts(path, CUP, CUP.tasks).frame.drop(columns="user").to_dict("index") == expected


@settings(max_examples=200)
@given(st.sampled_from(["comma.csv", "offsets.csv", "crosses.csv", "lines.jsonl"]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, form, data):
    content = FORMS[form]()
    start = data.draw(st.integers(0, len(content)))
    junk = data.draw(st.sampled_from([b"", b'"', b",", b"\n", b"[", b"\xff", b"-1", b"{}", b"\0"]))
    end = start + data.draw(st.sampled_from([0, 1, 9, len(content)]))
    (path := tmp_path_factory.getbasetemp() / form).write_bytes(content[:start] + junk + content[end:])
    for _, read in KINDS.values():
        try:
            assert read(path).frame.index.is_unique
        except Refusal as refusal:
            assert form in str(refusal)
