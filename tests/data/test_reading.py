"""The keys under `reading`."""

import pytest

from riskfold.cli.reading import parse_reading
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.labelled import read_corpus
from riskfold.data.corpus.read import read_answers, read_posts
from riskfold.data.settings import Data, LabelledFile

NO_HEADER = 'The shifts, they never end.\t0\ta1\n"I lie ""awake""."\t1,2\ta2\n'
READING = {"header": ["post", "topics", "row_id"], "codes": {"topics": "from 0"}}


def codebook(labels=("work", "sleep", "family"), kind="checklist", **reading):
    task = {"kind": kind, "labels": list(labels), "prompt": "{post}"}
    return Codebook.parse({"tasks": {"topics": task}, "reading": reading}, "The codebook")


def saved(folder, text, name="posts.tsv"):
    (folder / name).write_text(text)
    return folder / name


def test_a_file_without_a_header_is_read_through_names_and_codes(tmp_path):
    path = saved(tmp_path, NO_HEADER)
    by_codebook = read_posts(path, codebook(**READING), ["topics"])
    by_file, _ = read_corpus([LabelledFile(file=str(path), reading=READING)], Data(), codebook(), ["topics"])
    for rows in (by_codebook, by_file):
        assert rows.frame["topics"].to_dict() == {"a1": ["work"], "a2": ["sleep", "family"]}
        assert rows.frame["post"].to_list() == ["The shifts, they never end.", 'I lie "awake".']
        assert rows.numbers == {"a1": 1, "a2": 2}


def test_a_file_with_a_header_and_names_is_read_by_the_same_codebook(tmp_path):
    path = saved(tmp_path, "row_id,topics\na1,work; family\n")
    rows = read_answers(path, codebook(**READING), allow_missing=False)
    assert rows.frame["topics"].to_dict() == {"a1": ["work", "family"]}


@pytest.mark.parametrize(
    ("codes", "problem"),
    [
        ({"topics": "from 0"}, "is itself a label"),
        ({"topics": {"7": "4"}}, "there is no label '4'"),
        ({"topic": "from 0"}, "did you mean 'topics'"),
    ],
)
def test_codes_that_cannot_hold_are_refused(codes, problem):
    with pytest.raises(Refusal, match=problem):
        codebook(labels=["1", "2", "3"], codes=codes)


def test_no_reading_leaves_the_dumps_that_are_digested_as_they_were():
    assert "reading" not in codebook().model_dump() | Data().model_dump()


def test_each_label_can_have_its_column_named(tmp_path):
    path = saved(tmp_path, "row_id,post,q1,q2,q3\na1,One.,1,0,1\n")
    columns = {"topics.work": "q3", "topics.sleep": "q1", "topics.family": "q2"}
    assert read_posts(path, codebook(), ["topics"], columns).frame["topics"].item() == ["work", "sleep"]
    assert read_answers(path, codebook(), columns, allow_missing=False).frame["topics"].item() == [
        "work",
        "sleep",
    ]
    with pytest.raises(Refusal, match="none for 'family'"):
        read_posts(path, codebook(), ["topics"], {"topics.work": "q3", "topics.sleep": "q1"})


def test_the_option_sets_the_same_keys():
    reading = parse_reading(["header=[post,topics,row_id]", "codes.topics=from 0", "annotator=007"])
    assert reading == codebook(**READING, annotator="007").reading
    with pytest.raises(Refusal, match="did you mean 'annotator'"):
        parse_reading(["anotator=ann"])
