"""Files that must not be read as if they were clean."""

import re
from zipfile import ZipFile

import pandas as pd
import pytest
from planted import CODEBOOK
from studies import tiny_config

from riskfold.core.codebook import Codebook, load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.answer_files import read_answer_file, read_own_labels
from riskfold.data.corpus.read import read_answers, read_posts
from riskfold.study.config import Study
from riskfold.systems.imported import ImportedEntry

BOOK = Codebook(**CODEBOOK)
TICKS = "post,weather,food,travel\na,1,0,0\n"


@pytest.fixture
def read(tmp_path):
    def posts(content, *tasks, name="a.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_posts(tmp_path / name, BOOK, tasks, **options)

    return posts


@pytest.mark.parametrize(
    ("content", "tasks", "message"),
    [
        ("post\ncan’t\n".encode() + "café\n".encode("cp1252"), [], "mixes two encodings: line 3"),
        ("post\ncafé\n".encode("cp1252") + "so 🙂\n".encode(), [], "mixes two encodings: line 2"),
        ("post,evidence\na,a\nb", ["evidence"], "row 3: fewer cells"),
        ("post,risk,factors\na,Low,food\nb,Low", ["risk", "factors"], "row 3: fewer cells"),
        ("row_id,number,post,site\na,1,text,web\nb,text,web", [], "row 3: fewer cells"),
        ("row_id,post\na,first line\nsecond line", [], "row 3: fewer cells"),
        ("row_id,post\na,one, two", [], "row 2: more cells"),
        ("row_id,post,notes\na,one,\nb,two,\nc,one, two,", [], "row 4: more cells"),
        ("row_id,post\na,text\n\ufeffrow_id,Post\nb,text", [], "row 3: this repeats the header"),
        ("post,words\ntext,1\nTotal,1", [], "row 3: this looks like a row of totals"),
        ('post\n"so" tired', [], "row 2: a quotation mark"),
        ("post,factors\na,N/A", ["factors"], r"write \[\] for no label, or 'not annotated'"),
        ("post,weather,food\na,1,0", ["factors"], "but none for 'travel'"),
        (TICKS + "b,1,,0", ["factors"], "row 3, column 'factors': the column of 'food' holds neither"),
        (TICKS + "b,2,0,0", ["factors"], "the column of 'weather' holds neither"),
        (TICKS + "b,not annotated,0,0", ["factors"], "the column of 'weather' holds neither"),
        (TICKS + "b,,,", ["factors"], "no label has a 0 or 1"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, content, tasks, message):
    with pytest.raises(Refusal, match=rf"(?s)a\.csv.*{message}"):
        read(content, *tasks)


def test_harmless_gaps_and_lookalikes_are_read(read):
    assert list(read("post,risk,notes\na,Low\nb,High,,", "risk").frame["risk"]) == ["Low", "High"]
    assert list(read("row_id,post\nTotal,a post\nb,Total").frame["post"]) == ["a post", "Total"]
    # In Windows-1252, É” is also a valid character of UTF-8.
    post = "The sign said “CAFÉ” and so I went in there…"
    assert list(read(f"post\n{post}".encode("cp1252")).frame["post"]) == [post]
    assert list(read("user,post\n,a\nann,b").frame["post"]) == ["a", "b"]


@pytest.mark.parametrize("post", ["€", "🙂" * 300, "Ã©"])
def test_valid_utf8_is_never_read_as_another_encoding(read, post):
    rows = read(f"Row_Id\tPost\tRisk\tEvidence\n000\t{post}\tIndicator\tnot annotated\n")
    assert list(rows.frame["post"]) == [post]


def test_a_json_key_given_twice_is_refused(read):
    with pytest.raises(Refusal, match="row 1: the line gives a key twice"):
        read('{"post": "a", "post": "b"}', name="a.jsonl")


@pytest.mark.parametrize("cell", ["=no hope", "#NAME?"])
def test_a_failed_formula_is_not_no_evidence(tmp_path, cell):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"sum": [cell] * 3}).to_excel(book, sheet_name="Notes", startcol=1)
        table = pd.DataFrame({"post": ["a", "b"], "evidence": ["", cell], "unread": cell})
        table.to_excel(book, sheet_name="Data")
    with pytest.raises(Refusal, match=r"1 problem.*\n  - row 3, column 'evidence': a formula with no value"):
        read_posts(path, BOOK, ["evidence"])
    assert list(read_answers(path, BOOK, allow_missing=True).frame["evidence"]) == [[], None]


@pytest.mark.parametrize(
    ("cell", "evidence"),
    [
        ('<c r="B2" t="str"><f>""</f><v></v></c>', []),
        ('<c r="B2" t="str"><f>A2</f><v>kite</v></c>', ["kite"]),
        ('<c r="B2" t="e"><f>1/0</f><v>#DIV/0!</v></c>', None),
        ('<c t="e" r="B2"><v>#REF!</v></c>', None),
        ('<c r="B2"><f>A2</f></c>', None),
    ],
)
def test_a_formula_counts_by_its_result_whatever_size_the_sheet_states(tmp_path, cell, evidence):
    pd.DataFrame({"post": ["kite"], "evidence": [1]}).to_excel(tmp_path / "plain.xlsx", index=False)
    with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(path := tmp_path / "a.xlsx", "w") as edited:
        for name in plain.namelist():
            content = re.sub(r'<c r="B2".*?</c>', cell, plain.read(name).decode())
            edited.writestr(name, content.replace('ref="A1:B2"', 'ref="A1"'))
    assert list(read_answers(path, BOOK, allow_missing=True).frame["evidence"]) == [evidence]


def test_a_missing_column_and_each_kind_of_bad_row_are_named_together(read):
    rows = [f"P{number},text,Hihg" for number in range(99)] + ["P0,text,Low", "Q,,Low", "R,text,"]
    with pytest.raises(Refusal) as refusal:
        read("\n".join(["row_id,post,risk", *rows]), "risk", "factors")
    assert set(str(refusal.value).split("\n  - ")[1:]) == {
        "no column 'factors' for factors; choose from: row_id, post, risk",
        "rows 2, 3, 4, 5, 6 and 94 more, column 'risk': unknown label 'Hihg'; did you mean 'High'?",
        "row 101, column 'row_id': the id 'P0' is also in row 2; give each row its own",
        "row 102, column 'post': the post is empty; fill it in, or remove the row",
        "row 103, column 'risk': the label is missing; fill it in, or write 'not annotated'",
    }


def test_short_rows_and_totals_can_be_dropped_and_are_listed(read):
    rows = read("post,risk\na,Low\nb\nTotal,", "risk", drop_bad_rows=True)
    assert (list(rows.frame["post"]), [str(row)[:5] for row in rows.dropped]) == (["a"], ["row 3", "row 4"])


@pytest.mark.parametrize("key", ["row_id", "content"])
@pytest.mark.parametrize("foot", ["Total,3,4", "Total,,\nMean:,1.5,2", "SUM,31,47"])
def test_totals_under_imported_answers_are_not_scored(tmp_path, key, foot):
    (path := tmp_path / "a.csv").write_text(f"{key},gold,said\na,1,1\nb,2,3\n{foot}")
    entry = ImportedEntry(mix="m", file="f", columns={"severity": "said"}, own_labels={"severity": "gold"})
    arguments = path, load_codebook("cssrs"), ["severity"], entry
    answers = read_answer_file(*arguments)
    assert list(answers.frame["severity"]) == ["1", "3"]
    assert list(read_own_labels(*arguments, answers)["severity"]) == ["1", "2"]


def test_own_labels_never_come_from_another_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"row_id": ["a", "b"], "risk": "Low"}).to_excel(book, sheet_name="Answers")
        pd.DataFrame({"row_id": ["b", "a"], "gold": ["Low", "High"]}).to_excel(book, sheet_name="Gold")
    arguments = path, BOOK, ["risk"], ImportedEntry(mix="m", file="f", own_labels={"risk": "gold"})
    with pytest.raises(Refusal, match="no column 'gold'"):
        read_own_labels(*arguments, read_answer_file(*arguments))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "~nosuchuser/a") for key in ("labelled", "unlabelled", "results", "scratch")),
        ("folds", {"table": "~nosuchuser/a"}),
        ("backbones", {"tiny": {"model": "~nosuchuser/a"}}),
        ("systems", {"s": {"kind": "imported", "mix": "risk", "file": "~nosuchuser/a"}}),
    ],
)
def test_a_path_in_nobodys_home_names_its_key(key, value):
    with pytest.raises(Refusal, match=f"{key}.*names no user's home folder"):
        Study.parse(tiny_config(**{key: value}), "The study config")
