"""Where a file's evidence stands, for a task that is scored by characters."""

import json

import pandas as pd
import pytest
from marked import CHARACTERS, PHRASES

from riskfold.core.errors import Refusal
from riskfold.core.evidence import Evidence, gold_spans
from riskfold.data.audit import audit
from riskfold.data.corpus.answer_files import pair_with_posts, read_answer_file, read_own_labels
from riskfold.data.corpus.labelled import read_corpus
from riskfold.data.corpus.read import read_posts
from riskfold.data.settings import Data, LabelledFile
from riskfold.systems.imported import ImportedEntry

POST = "a kite, a kite and none"
INDICES = "[2, 3, 4, 5]"


def write(path, cells, post=POST):
    frame = pd.DataFrame({"row_id": list("abcdef")[: len(cells)], "spans": cells, "text": post})
    frame.dropna(axis=1).to_csv(path, index=False)
    return path


def read(tmp_path, cells, post=POST, codebook=CHARACTERS):
    return read_posts(write(tmp_path / "posts.csv", cells, post), codebook, ["spans"])


@pytest.mark.parametrize(
    ("cell", "spans"),
    [
        ("[10, 11, 12, 13]", [(10, 14)]),
        ("[13, 12, 11, 10, 10]", None),
        ("[2, 3, 4, 5, 10, 11, 12, 13]", [(2, 6), (10, 14)]),
        ("[3, 4, 5, 6, 7]", [(3, 8)]),
        ("[19, 20, 21, 22]", [(19, 23)]),
        ("[22, 23, 24]", None),
        ("[-2, -1, 0, 1]", None),
        ("[10, 14]", [(10, 14)]),
        ("[0, 1, 2, 6]", [(0, 1), (2, 6)]),
        ("10-14", [(10, 14)]),
        ('[{"start": 10, "end": 14, "text": "kite"}]', [(10, 14)]),
        ('[{"start": 9, "end": 12, "text": "kite"}]', [(2, 6)]),
        ('[{"text": "and"}, [10, 14]]', [(10, 14), (15, 18)]),
        ("KITE", [(2, 6)]),
        ("kite; Kite; kite", [(2, 6), (10, 14)]),
        ("kite; lamp", [(2, 6)]),
        ("none", []),
        ("[]", []),
    ],
)
def test_a_cell_gives_its_places_or_is_refused(tmp_path, cell, spans):
    if spans is None:
        with pytest.raises(Refusal, match="column 'spans'"):
            read(tmp_path, [cell])
    else:
        assert gold_spans(POST, read(tmp_path, [cell]).frame["spans"]["a"]) == spans


def test_two_numbers_are_read_like_the_rest_of_their_column(tmp_path):
    assert read(tmp_path, ["[0, 1]", "[2, 6]"]).frame["spans"]["a"].spans == [(0, 1)]
    assert read(tmp_path, ["[0, 1]", INDICES]).frame["spans"]["a"].spans == [(0, 2)]


@pytest.mark.parametrize(
    ("post", "cell"),
    [
        (" \n kite\nkite ", "[8, 9, 10, 11]"),
        ("kite\r\nkite ", "[6, 7, 8, 9, 10]"),
        ("kite\r\nkite", "[5, 6, 7, 8]"),
        ("kite\r\nkite and", "[5, 6, 7, 8]"),
        ("kite\r\nkite and", "[6, 7, 8, 9]"),
        ("😀 😀😀 kite kite", "8-12"),
    ],
)
def test_places_count_in_the_stored_post(tmp_path, post, cell):
    assert read(tmp_path, [cell], post).frame["spans"]["a"].spans == [(5, 9)]


def test_a_task_scored_by_phrases_gets_the_same_phrases_and_no_places(tmp_path):
    cells = [INDICES, "[10, 11, 12, 13, 15, 16]", "and"]
    placed, plain = (read(tmp_path, cells, codebook=book).frame["spans"] for book in (CHARACTERS, PHRASES))
    assert list(placed) == list(plain) == [["kite"], ["kite", "an"], ["and"]]
    assert not any(isinstance(cell, Evidence) for cell in plain)
    assert [gold_spans(POST, gold) for gold in (["kite"], [], ["lamp"], None)] == [[(2, 6)], [], None, None]


def test_gold_that_is_not_in_its_post_is_reported_and_never_counts_as_no_evidence(tmp_path):
    rows = read(tmp_path, ["lamp", "lamp; kite", "[3, 4, 5, 6]"])
    assert list(rows.frame["spans"]) == [None, ["lamp", "kite"], ["ite,"]]
    about_phrases = [line for line in audit(rows, CHARACTERS)["findings"] if "phrase" in line]
    assert about_phrases == [
        "spans: 2 gold phrase(s) are not in their post, and mark nothing; "
        "1 post(s) have no other, and count as not annotated."
    ]


def joined(tmp_path, first_cell, cell, post):
    paths = write(tmp_path / "a.csv", [first_cell] * 3), write(tmp_path / "b.csv", [cell] * 3, post)
    files = [LabelledFile(file=str(path)) for path in paths]
    return read_corpus(files, Data(join="row_id"), CHARACTERS, ["spans"])[0].frame["spans"]["a"]


@pytest.mark.parametrize(
    ("cell", "post", "spans"),
    [
        ("10-14", None, [(10, 14)]),
        ("12-16", POST.replace(", ", ",   "), [(10, 14)]),
        ("10-14", [POST.replace(",", "!"), POST, POST], [(2, 6)]),
    ],
)
def test_a_joined_file_marks_the_first_files_post(tmp_path, cell, post, spans):
    assert joined(tmp_path, "not annotated", cell, post).spans == spans


def test_files_that_mark_one_word_at_different_places_disagree(tmp_path):
    with pytest.raises(Refusal, match="the files disagree"):
        joined(tmp_path, "2-6", "10-14", POST)


def test_imported_answers_mark_the_studys_post(tmp_path):
    posts, entry = read(tmp_path, [INDICES] * 2), ImportedEntry(mix="m", file="f", blank="none")
    path = write(tmp_path / "said.csv", ["12-16", ""], POST.replace(", ", ",   "))
    paired = pair_with_posts(path, read_answer_file(path, CHARACTERS, ["spans"], entry, posts), posts)
    assert [cell.spans for cell in paired["spans"]] == [[(10, 14)], []]


def test_own_labels_need_their_posts(tmp_path):
    posts, path = read(tmp_path, [INDICES]), tmp_path / "said.jsonl"
    path.write_text("\n".join(json.dumps({"row_id": key, "spans": "kite", "gold": "kite"}) for key in "az"))
    entry = ImportedEntry(mix="m", file="f", own_labels={"spans": "gold"})
    with pytest.raises(Refusal, match=r"row 2: .* the post is missing"):
        read_own_labels(path, CHARACTERS, ["spans"], entry, posts)
