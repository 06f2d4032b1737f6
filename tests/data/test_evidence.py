import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskfold.combine.quoting import quote
from riskfold.core.codebook import PhraseMatching, load_codebook
from riskfold.core.errors import Refusal
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.predictions import span_table
from riskfold.data.cells.evidence import EvidenceReader
from riskfold.data.corpus.answer_files import read_answer_file
from riskfold.data.corpus.read import read_answers, read_posts
from riskfold.data.faults import BadCell
from riskfold.data.submission import submission_csv
from riskfold.systems.imported import ImportedEntry

CUP = load_codebook("cup2026")
TASK = CUP.tasks["evidence"]
POST = "I have no hope. So tired of\nit all, for 10-15 days"


def read_evidence(cell, task, post):
    return EvidenceReader(task, [(cell, post)]).read(cell, post)


@pytest.mark.parametrize(
    "cell",
    [
        "[[7, 14], [16, 24]]",
        "[(7, 14), (16, 24)]",
        "(7, 14); (16, 24)",
        "7-14, 16-24",
        "7:14\n16:24",
        '[[7, 14, "risk"], [16, 24, "risk"]]',
        '[{"start": 7, "end": 14, "sure": true}, {"start_offset": 16, "end_offset": 24}]',
        '[{"value": {"start": 7, "end": 14, "text": "no hope"}}, "So tired"]',
        [[7.0, 14.0], {"begin": 16, "end": 24, "text": None}],
        "no hope\nSo tired",
        "no hope\r\n\r\nSo tired\r\n",
        "- no hope\n- So tired",
        "1. no hope\n2. So tired",
    ],
)
def test_offsets_and_lines_give_the_phrases(cell):
    assert read_evidence(cell, TASK, POST) == ["no hope", "So tired"]


@pytest.mark.parametrize(
    ("cell", "phrases"),
    [
        ("tired of\nit all", ["tired of\nit all"]),
        ("I have\nno hope", ["I have\nno hope"]),
        ("no hope\nTIRED OF\r\nit all; days", ["no hope", "TIRED OF\nit all", "days"]),
        ("['no hope\\nSo tired', 'a; b']", ["no hope\nSo tired", "a; b"]),
        ("10-15", ["10-15"]),
        ("[7, 14]", ["no hope"]),
    ],
)
def test_a_phrase_may_hold_a_line_break_or_numbers(cell, phrases):
    assert read_evidence(cell, TASK, POST) == phrases


@pytest.mark.parametrize(
    ("post", "cell"),
    [
        ("  no hope", "2-9"),
        ("🙂🙂 no hope left", "3-10"),
        ("🙂🙂 no hope left", "5-12"),
        ("a\r\nb\r\nno hope left", "6-13"),
        ("a\r\nb\r\nno hope left", "4-11"),
    ],
)
def test_offsets_count_the_post_as_it_was_annotated(tmp_path, post, cell):
    pd.DataFrame({"post": [post], "evidence": [cell]}).to_csv(tmp_path / "a.csv")
    assert list(read_posts(tmp_path / "a.csv", CUP, ["evidence"]).frame["evidence"]) == [["no hope"]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[[7, 13]]", "cut a word"),
        ("8-15", "cut a word"),
        ("[[14, 7]]", "outside the post"),
        ("[[-4, 50]]", "outside the post"),
        ("[[7, 99]]", "outside the post"),
        ("[[7.5, 14]]", "as offsets"),
        ('[{"from": 7}]', "as offsets"),
        ("['no hope', 'So ti", "not a valid list"),
    ],
)
def test_offsets_and_lists_that_do_not_fit_are_refused(cell, message):
    with pytest.raises(BadCell, match=message):
        read_evidence(cell, TASK, POST)


@pytest.mark.parametrize("cell", ["2026-04-12", "2026-04-12 00:00:00", "04-Dec", "Apr-25", "4/12/2026"])
def test_offsets_that_a_spreadsheet_made_a_date_are_refused(cell):
    with pytest.raises(BadCell, match="this is a date"):
        read_evidence(cell, TASK, POST)
    assert read_evidence(cell, TASK, f"since {cell}") == [cell]


def test_one_object_needs_no_list_around_it():
    assert read_evidence('{"start": 7, "end": 14}', TASK, POST) == ["no hope"]


def test_a_file_without_posts_is_read_against_the_labelled_ones(tmp_path):
    pd.DataFrame({"row_id": ["a", "b"], "post": POST}).to_csv(tmp_path / "posts.csv")
    posts, path = read_posts(tmp_path / "posts.csv", CUP, []), tmp_path / "said.csv"
    pd.DataFrame({"row_id": ["b", "a"], "evidence": ["7-14", "no hope\ndays"]}).to_csv(path)
    for rows in (
        read_answers(path, CUP, allow_missing=True, posts=posts.texts),
        read_answer_file(path, CUP, ["evidence"], ImportedEntry(mix="m", file="f"), posts),
    ):
        assert (list(rows.frame["evidence"]), rows.notes) == ([["no hope"], ["no hope", "days"]], [])
    assert "rows 2, 3: with no post to compare" in read_answers(path, CUP, allow_missing=True).notes[0]
    path.write_text('row_id,evidence\na,"[[7, 14]]"')
    with pytest.raises(Refusal, match="offsets need their post"):
        read_answers(path, CUP, allow_missing=True)


def test_an_accent_matches_however_it_is_stored():
    assert phrase_f1(["le café noir"], ["cafe\u0301 noir"], PhraseMatching()) == 1


WORDS = st.sampled_from(["no hope", "nan", "N/A", "not annotated", "10-15", "('a')", *'\n;,"=-@[( '])


@given(st.lists(st.lists(WORDS, min_size=1, max_size=4).map("".join), min_size=1, max_size=2))
def test_any_phrases_survive_the_submission_and_run_no_formula(tmp_path_factory, phrases):
    post, row_id = " | ".join(phrases), "=1+1"
    spans = [(post.index(phrase), post.index(phrase) + len(phrase)) for phrase in phrases]
    answers = quote(span_table({row_id: spans}, {row_id: post}, 0, "unlabelled"), TASK, 1)
    path = tmp_path_factory.getbasetemp() / "submission.csv"
    path.write_text(submission_csv([row_id], {"evidence": answers}, CUP))
    cells = pd.read_csv(path, keep_default_na=False).iloc[0]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    assert len([part for part in cells["evidence"].split(";") if part]) <= len(phrases)
    read = read_answers(path, CUP, allow_missing=False, posts={row_id: post})
    assert read.frame["evidence"].to_dict() == answers.to_dict()
