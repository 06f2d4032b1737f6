"""Exports of annotation and survey tools, in the shapes that their documentation gives."""

import csv
import io
import json
import random
from zipfile import ZipFile

import pandas as pd
import pytest
from invented_posts import (
    LEVELS,
    POSTS,
    TABLE,
    TASKS,
    TOPICS,
    assert_all_posts,
    codebook,
    json_lines,
    offsets,
    read,
    save,
    sentences,
)

from riskfold.core.errors import Refusal
from riskfold.data.audit import audit
from riskfold.data.columns import column_spellings
from riskfold.data.corpus.labelled import read_corpus
from riskfold.data.corpus.ratings import read_each_annotator
from riskfold.data.corpus.read import read_answers, read_columns, read_posts
from riskfold.data.corpus.rows import read_rows
from riskfold.data.settings import Data, LabelledFile

LEVEL, EVIDENCE, CHECKLIST = ({name: task} for name, task in TASKS.items())


def spans(post, **label):
    return [{"start": start, "end": end, **label} for start, end in offsets(post)]


def annotation(post, annotator=1, controls=tuple(TASKS), **keys):
    values = [
        [{"choices": [post["level"]]}],
        spans(post, labels=["Stress"]),
        [{"choices": post["topics"]}] if post["topics"] else [],
    ]
    results = [
        {"from_name": name, "value": item}
        for name, some in zip(controls, values, strict=True)
        for item in some
    ]
    return {"completed_by": annotator, "result": [*results, {"type": "relation"}], **keys}


def task(number, post, *annotations):
    # The label that was imported with the text is a model's guess.
    data = {"text": post["post"], "level": "high", "forum": f"forum {number % 2}"}
    return {
        "id": number,
        "data": data,
        "annotations": list(annotations),
        "predictions": [annotation(POSTS[2])],
    }


@pytest.mark.parametrize("controls", [tuple(TASKS), ("level", "label", "themes")])
def test_label_studio_json(tmp_path, controls):
    cancelled = annotation(POSTS[2], 2, controls, was_cancelled=True)
    tasks = [task(n, post, cancelled, annotation(post, 1, controls)) for n, post in enumerate(POSTS, 11)]
    path = save(tmp_path, "a.json", json.dumps([*tasks, task(16, POSTS[0]), task(17, POSTS[0], cancelled)]))
    assert_all_posts(rows := read(path))
    assert list(rows.frame.index) == ["11", "12", "13", "14", "15"]
    assert "2 task(s) with no annotation were left out" in sentences(rows)
    assert len(read_posts(path, codebook(), []).frame) == 7


@pytest.mark.parametrize("name", ["min.json", "a.csv"])
def test_label_studio_with_a_row_for_each_annotation(tmp_path, name):
    records = []
    for number, post in enumerate(POSTS):
        topics = {"choices": post["topics"]} if len(post["topics"]) > 1 else "".join(post["topics"])
        answers = {"level": post["level"], "evidence": spans(post, labels=["Stress"]), "topics": topics}
        if name == "a.csv":
            answers = {
                key: item if isinstance(item, str) else json.dumps(item)
                for key, item in answers.items()
                if item
            }
        records.append(
            {"id": number, "text": post["post"], "annotator": "1", "annotation_id": number, **answers}
        )
    records.append({"id": 9, "text": "Never opened."})
    text = pd.DataFrame(records).to_csv(index=False) if name == "a.csv" else json.dumps(records)
    assert_all_posts(read(save(tmp_path, name, text)))


def test_a_taxonomy_a_rating_and_typed_phrases(tmp_path):
    record = {
        "post": "No rest.",
        "level": [{"rating": 2}],
        "topics": [{"taxonomy": [["life", "work"], ["sleep"]]}],
        "evidence": [{"text": ["No", "rest"]}],
    }
    rows = read(save(tmp_path, "a.jsonl", json_lines([record])), codes={"level": "from 1"})
    assert rows.frame[list(TASKS)].iloc[0].to_list() == ["medium", ["No", "rest"], ["work", "sleep"]]


@pytest.fixture
def three_annotators(tmp_path):
    post = {"post": "No rest at night, no end to the rota."}
    answers = {
        "ann": {"level": "high", "evidence": ["No rest at night"], "topics": ["work", "sleep"]},
        "bo": {"level": "high", "evidence": ["rest at night", "rota"], "topics": ["sleep"]},
        "cy": {"level": "low", "evidence": ["rest"], "topics": ["sleep", "family"]},
    }
    shared = [annotation(post | answer, {"email": name}) for name, answer in answers.items()]
    tied = [
        annotation(POSTS[0] | {"level": level}, {"email": name})
        for name, level in [("ann", "low"), ("bo", "high")]
    ]
    alone = annotation(POSTS[1], {"email": "cy"})
    tasks = [task(1, post, *shared), task(2, POSTS[0], *tied), task(3, POSTS[1], alone)]
    return save(tmp_path, "a.json", json.dumps(tasks))


def test_several_annotators_need_a_choice(three_annotators):
    with pytest.raises(Refusal, match=r"reading\.annotator to majority, or choose from: ann, bo, cy"):
        read(three_annotators)
    with pytest.raises(Refusal, match="did you mean 'ann'"):
        read(three_annotators, annotator="anne")
    rows = read(three_annotators, annotator="cy")
    assert rows.frame["level"].to_dict() == {"1": "low", "3": "medium"}
    assert "1 post(s) that only other annotators have were left out" in sentences(rows)


def test_the_majority_of_labels_and_characters(three_annotators):
    settings, book = Data(), codebook(annotator="majority")
    rows, remarks = read_corpus([LabelledFile(file=str(three_annotators))], settings, book, list(TASKS))
    assert rows.frame[list(TASKS)].to_numpy().tolist() == [
        ["high", ["rest at night"], ["sleep"]],
        [None, [], []],
        ["medium", ["drained"], ["work"]],
    ]
    assert any("level: 1 post(s) are tied" in remark for remark in remarks)
    assert read_answers(three_annotators, book, allow_missing=False).frame["level"].count() == 2
    assert read_columns(three_annotators, book, {}, ["forum"])["forum"].to_list() == [
        "forum 1",
        "forum 0",
        "forum 1",
    ]


def test_each_annotator_apart(three_annotators):
    book = codebook(annotator="bo")
    wanted = column_spellings(book, ["row_id", "post", "level"], {})
    sheets = read_each_annotator(three_annotators, wanted, book)
    levels = {
        name: read_rows(sheet, wanted, [], book).frame["level"].to_dict() for name, sheet in sheets.items()
    }
    assert levels == {
        "ann": {"1": "high", "2": "low"},
        "bo": {"1": "high", "2": "high"},
        "cy": {"1": "low", "3": "medium"},
    }


def test_any_table_with_a_row_for_each_annotator(tmp_path):
    text = "row_id,post,level,rater\n1,One.,low,a\n2,Two.,high,a\n1,One.,high,b\n1,One.,high,c\n"
    keys = {"annotator": "majority", "annotator_column": "rater"}
    with pytest.raises(Refusal, match=r"reading\.annotator_column"):
        read(save(tmp_path, "a.csv", text), LEVEL)
    assert read(tmp_path / "a.csv", LEVEL, **keys).frame["level"].to_dict() == {"1": "high", "2": "high"}
    for row, problem in [("1,One.,low,c", "another answer"), ("1,Other.,low,d", "another text")]:
        with pytest.raises(Refusal, match=f"row 6: .*{problem}"):
            read(save(tmp_path, "a.csv", text + row), LEVEL, **keys)


def test_prodigy_with_options_and_spans(tmp_path):
    names = LEVELS + TOPICS
    options = [{"id": number, "text": name} for number, name in enumerate(names)]
    records = [
        {
            "text": post["post"],
            "options": options,
            "accept": [names.index(name) for name in (post["level"], *post["topics"])],
            "spans": spans(post, label="STRESS"),
            "answer": "accept",
            "_annotator_id": "set-ann",
        }
        for post in POSTS
    ]
    unwanted = [records[2] | {"text": "Other.", "answer": answer} for answer in ("ignore", "reject")]
    assert_all_posts(rows := read(save(tmp_path, "a.jsonl", json_lines(records + unwanted))))
    assert "1 ignored example(s) were left out 1 rejected example(s) were left out" in sentences(rows)


def test_prodigy_asking_label_by_label(tmp_path):
    verdicts = {
        "One.": {"low": "reject", "high": "accept", "work": "accept", "sleep": "reject", "family": "reject"},
        "Two.": {"low": "reject", "high": "reject", "work": "accept"},
        "Three.": {"high": "reject"},
    }
    lines = [
        {"text": text, "label": label, "answer": said}
        for text in verdicts
        for label, said in verdicts[text].items()
    ]
    rows = read(save(tmp_path, "a.jsonl", json_lines(lines)), LEVEL | CHECKLIST)
    assert rows.frame[["post", "level", "topics"]].to_numpy().tolist() == [
        ["One.", "high", ["work"]],
        ["Two.", "medium", None],
    ]


def doccano(post, number):
    entities = [
        {"id": 1, "label": "Stress", "start_offset": start, "end_offset": end} for start, end in offsets(post)
    ]
    return {
        "id": number,
        "text": post["post"],
        "cats": [post["level"], *post["topics"]],
        "entities": entities,
    }


def test_doccano_with_a_file_for_each_annotator(tmp_path):
    records = [doccano(post, number) for number, post in enumerate(POSTS)]
    assert_all_posts(read(save(tmp_path, "all.jsonl", json_lines(records))))
    with ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("ann.jsonl", json_lines(records))
        archive.writestr("bo.jsonl", json_lines(records))
        archive.writestr(
            "cy.jsonl", json_lines(doccano(post | {"level": "low"}, n) for n, post in enumerate(POSTS))
        )
        archive.writestr("admin.jsonl", json_lines(item | {"cats": [], "entities": []} for item in records))
    with pytest.raises(Refusal, match="choose from: ann, bo, cy"):
        read(path)
    assert_all_posts(read(path, annotator="ann"))
    assert_all_posts(read(path, annotator="majority"))


def test_doccano_csv_joins_labels(tmp_path):
    rows = read(save(tmp_path, "a.csv", "id,text,label\n4,One.,work#sleep\n5,Two.,family\n"), CHECKLIST)
    assert rows.frame["topics"].to_dict() == {"4": ["work", "sleep"], "5": ["family"]}


def test_spans_of_several_labels(tmp_path):
    def saved(*labels):
        marked = [[0, 2, labels[0]], [3, 7, labels[1]]]
        return save(tmp_path, "a.jsonl", json_lines([{"text": "No rest.", "label": marked}]))

    def phrases(path, tasks=EVIDENCE, **reading):
        return read(path, tasks, **reading).frame[list(tasks)].iloc[0].to_list()

    assert phrases(saved("Evidence", "support")) == [["No"]]
    assert phrases(saved("evidence", "evidence"), EVIDENCE | {"support": TASKS["evidence"]}) == [
        ["No", "rest"],
        [],
    ]
    with pytest.raises(Refusal, match=r"'risk', 'support'; .*reading\.span_labels\.evidence"):
        phrases(saved("risk", "support"))
    assert phrases(saved("risk", "support"), span_labels={"evidence": "support"}) == [["rest"]]


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_qualtrics_with_a_column_for_each_choice(tmp_path, name):
    header = ["ResponseId", "Status", "post", "Q1", "evidence", "Q3_1", "Q3_4", "Q3_5"]
    questions = [
        "Response ID",
        "Response Type",
        "Post",
        "How strong?",
        "Words?",
        *(f"Topics? - {item}" for item in TOPICS),
    ]
    rows = [
        ["R", "IP Address", post["post"], post["level"], "; ".join(post["evidence"]) or "-99"]
        + [topic if topic in post["topics"] else "" for topic in TOPICS]
        for post in POSTS
    ]
    rows.append(["R", "Survey Preview", *rows[0][2:]])
    if name == "a.csv":
        save(
            tmp_path,
            name,
            as_csv([header, questions, [json.dumps({"ImportId": item}) for item in header], *rows]),
        )
    else:
        pd.DataFrame([questions, *rows], columns=header).to_excel(tmp_path / name, index=False)
    assert_all_posts(read(tmp_path / name, columns={"level": "Q1", "topics": "Q3"}))


def test_qualtrics_takes_no_blank_of_an_unfinished_response_for_an_answer(tmp_path):
    rows = [
        ["Finished", "post", "topics"],
        ["Finished", "Post", "Topics?"],
        ['{"ImportId":"finished"}', "", ""],
    ]
    path = save(
        tmp_path, "a.csv", as_csv([*rows, [1, "One.", "work,sleep"], [1, "Two.", ""], [0, "Three.", ""]])
    )
    assert read(path, CHECKLIST).frame["topics"].to_list() == [["work", "sleep"], [], None]


def with_ticks(names, yes, no):
    ticks = {
        name: [yes if topic in post["topics"] else no for post in POSTS]
        for name, topic in zip(names, TOPICS, strict=True)
    }
    return TABLE.drop(columns="topics").assign(**ticks).to_csv(index=False)


def test_redcap_with_labels_and_with_codes(tmp_path):
    labelled = with_ticks([f"Which topics? (choice={topic})" for topic in TOPICS], "Checked", "Unchecked")
    assert_all_posts(read(save(tmp_path, "a.csv", labelled)))
    path = save(tmp_path, "a.csv", with_ticks(["topics___1", "topics___2", "topics___9"], 1, 0))
    with pytest.raises(Refusal, match=r"reading\.codes\.topics"):
        read(path)
    assert_all_posts(read(path, codes={"topics": {"1": "work", "2": "sleep", "9": "family"}}))


def test_reddit(tmp_path):
    records = [
        {"id": "a", "author": "ann", "title": "Rota", "selftext": "Tea &amp; toast."},
        {"id": "b", "author": "[deleted]", "title": "Only a title", "selftext": ""},
        {"id": "c", "author": "[deleted]", "title": "Exams", "selftext": "[removed]"},
        {"id": "d", "author": "ann", "body": "A comment."},
        {"id": "e", "author": "bo", "body": "[deleted]"},
    ]
    path = save(tmp_path, "a.jsonl", json_lines(record | {"level": "low"} for record in records))
    rows = read(path, LEVEL)
    assert rows.frame["post"].to_dict() == {
        "a": "Rota\n\nTea &amp; toast.",
        "b": "Only a title",
        "c": "Exams",
        "d": "A comment.",
    }
    assert rows.frame["user"].to_list() == [0, 1, 2, 0]
    findings = " ".join(audit(rows, codebook(LEVEL))["findings"])
    for part in (
        "1 post(s) have a placeholder",
        "1 post(s) with only a",
        "2 post(s) have no known",
        "1 post(s) hold HTML",
    ):
        assert part in findings
    assert len(read_posts(path, codebook(), []).frame) == 5
    with pytest.raises(Refusal, match=r"map post to title\+selftext"):
        read(path, LEVEL, {"post": "selftext"})
    assert (
        read(path, LEVEL, {"post": "title+selftext+body"}).frame["post"].to_list()
        == rows.frame["post"].to_list()
    )


@pytest.mark.parametrize("write", [list, str, lambda flags: ",".join(map(str, flags))])
def test_a_0_or_1_for_each_label_is_not_read_as_the_labels_0_and_1(tmp_path, write):
    def topics(lists, count, **reading):
        path = save(
            tmp_path, "a.jsonl", json_lines({"post": "One.", "topics": write(flags)} for flags in lists)
        )
        return (
            read(path, {"topics": TASKS["topics"] | {"labels": list(range(count))}}, **reading)
            .frame["topics"]
            .to_list()
        )

    assert topics([[0, 0, 1], [1, 0, 1], [0, 0, 0]], 3, codes={"topics": "multi-hot"}) == [
        ["2"],
        ["0", "2"],
        [],
    ]
    assert topics([[0, 1], [2, 0]], 3) == [["0", "1"], ["0", "2"]]
    with pytest.raises(Refusal, match="each row needs 4"):
        topics([[0, 0, 1]], 4)
    with pytest.raises(Refusal, match="'from 0' or to multi-hot"):
        topics([[0, 1], [1, 0]], 2)
    assert topics([[0, 1], [1, 0]], 2, codes={"topics": "multi-hot"}) == [["1"], ["0"]]
    with pytest.raises(Refusal, match=r"row 2, .*for each of the 2 labels"):
        topics([[0, 1], [1]], 2, codes={"topics": "multi-hot"})
    assert topics([[0, 1]], 2, codes={"topics": "from 0"}) == [["0", "1"]]


@pytest.mark.parametrize("write", [list, str, lambda flags: " ".join(map(str, flags))])
@pytest.mark.parametrize(("name", "labels"), [("topics", TOPICS), ("level", LEVELS)])
def test_the_order_of_multi_hot_labels_is_stated_and_never_assumed(tmp_path, write, name, labels):
    order, tasks = labels[::-1], {name: TASKS[name]}
    given = [post[name] if name == "topics" else [post[name]] for post in POSTS]
    rows = [{"post": "One.", name: write([int(label in some) for label in order])} for some in given]
    path = save(tmp_path, "a.jsonl", json_lines(rows))
    # What a file's numbers stand for says nothing of the places in its lists.
    for codes in ({}, {name: "from 0"}, {name: order}):
        with pytest.raises(Refusal, match=rf"1 problem.*\n.*in which order; set reading.codes.{name} to"):
            read_posts(path, codebook(tasks, codes=codes), tasks, drop_bad_rows=True)
    found = read(path, tasks, codes={name: {"multi-hot": order}})
    assert found.frame[name].to_list() == [post[name] for post in POSTS]


def test_a_multi_hot_column_can_have_a_code_for_no_answer(tmp_path):
    path = save(tmp_path, "a.csv", as_csv([["post", "topics"], ["One.", "[1, 0, 0]"], ["Two.", "NA"]]))
    codes = {"topics": {"multi-hot": TOPICS[::-1], "NA": "not annotated"}}
    assert read(path, CHECKLIST, codes=codes).frame["topics"].to_list() == [TOPICS[-1:], None]


@pytest.mark.parametrize("order", [TOPICS[1:], [*TOPICS, TOPICS[0]], [*TOPICS[1:], "other"], [], TOPICS[0]])
def test_a_multi_hot_order_has_each_label_once(order):
    with pytest.raises(Refusal, match=r"list each of these once|write \{multi-hot: \[LABEL"):
        codebook(codes={"topics": {"multi-hot": order}})


def damaged(value, draw):
    """The value, with a few of its parts lost or of another type."""
    if draw.random() < 0.03:
        return draw.choice(
            [None, "", "x", 0, -1, 1.5, True, [], {}, [[]], [{}], [None], {"start": [1]}, [1, 2, "x"]]
        )
    if isinstance(value, dict):
        return {key: damaged(item, draw) for key, item in value.items() if draw.random() > 0.02}
    return [damaged(item, draw) for item in value] if isinstance(value, list) else value


SHAPES = {
    "label studio": lambda n, post: task(n, post, annotation(post), annotation(post, {"id": 2})),
    "doccano": lambda n, post: doccano(post, n),
    "prodigy": lambda n, post: {
        "text": post["post"],
        "options": [{"id": item, "text": item} for item in TOPICS],
        "accept": post["topics"],
        "label": post["level"],
        "spans": spans(post, label="evidence"),
        "meta": {"row_id": n},
        "answer": "accept",
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_damaged_export_is_read_or_refused_but_never_crashes(tmp_path, shape):
    draw, book, outcomes = random.Random(0), codebook(annotator="majority"), set()
    for _ in range(60):
        records = damaged([SHAPES[shape](number, post) for number, post in enumerate(POSTS[:3])], draw)
        try:
            rows = read_posts(save(tmp_path, "a.json", json.dumps(records)), book, TASKS, drop_bad_rows=True)
            outcomes.add(rows.frame.index.is_unique)
        except Refusal as refusal:
            outcomes.add("a.json" in str(refusal) and "refused")
    assert outcomes == {True, "refused"}


def test_labels_as_riskfold_writes_them_are_never_multi_hot(tmp_path):
    tasks = {"topics": TASKS["topics"] | {"labels": [0, 1]}}
    path = save(tmp_path, "a.csv", as_csv([["post", "topics"], ["One.", "['0', '1']"]]))
    assert read(path, tasks, codes={"topics": "multi-hot"}).frame["topics"].item() == ["0", "1"]


@pytest.mark.parametrize(
    ("cells", "finished", "expected"),
    [
        (["", "", ""], 0, None),
        (["work", "", ""], 0, ["work"]),
        (["", "", ""], 1, []),
        (["-99", "-99", "-99"], 0, []),
    ],
)
def test_qualtrics_blanks_in_a_column_for_each_choice(tmp_path, cells, finished, expected):
    rows = [
        ["ResponseId", "Status", "DistributionChannel", "Finished", "post", "Q3_1", "Q3_2", "Q3_3"],
        ["", "", "", "", "Post", *(f"Topics? - {item}" for item in TOPICS)],
        ['{"ImportId":"_recordId"}', *[""] * 7],
        ["R1", "IP-Adresse", "anonymous", finished, "One.", *cells],
        ["R2", "Umfragevorschau", "preview", 1, "Two.", *TOPICS],
    ]
    path = save(tmp_path, "a.csv", as_csv(rows))
    assert read(path, CHECKLIST, {"topics": "Q3"}).frame["topics"].to_list() == [expected]


def test_qualtrics_marks_what_was_seen_so_a_blank_was_never_shown(tmp_path):
    rows = [
        ["post", "topics"],
        ["Post", "Topics?"],
        ['{"ImportId":"post"}', ""],
        ["One.", "-99"],
        ["Two.", ""],
    ]
    assert read(save(tmp_path, "a.csv", as_csv(rows)), CHECKLIST).frame["topics"].to_list() == [[], None]


def test_a_line_of_prodigy_answers_only_what_its_interface_asked(tmp_path):
    post = POSTS[2]
    line = {"text": post["post"], "answer": "accept"}
    lines = [
        # A pattern has highlighted a word.
        line
        | {"_view_id": "choice", "_annotator_id": "a-ann", "accept": post["topics"]}
        | {"spans": [{"start": 32, "end": 36}]},
        line | {"_view_id": "ner_manual", "_annotator_id": "b-ann", "spans": spans(post)},
    ]
    rows = read(save(tmp_path, "a.jsonl", json_lines(lines)), EVIDENCE | CHECKLIST, annotator="majority")
    assert rows.frame[["evidence", "topics"]].to_numpy().tolist() == [[post["evidence"], post["topics"]]]


@pytest.mark.parametrize(
    ("second", "message"),
    [({"label": "high", "answer": "reject"}, "another answer"), ({"answer": "accept"}, "data.join")],
)
def test_prodigy_loses_no_line_when_it_gathers_labels(tmp_path, second, message):
    lines = [{"text": "One.", "label": "high", "answer": "accept"}, {"text": "One."} | second]
    with pytest.raises(Refusal, match=f"row 2: .*{message}"):
        read(save(tmp_path, "a.jsonl", json_lines(lines)), LEVEL)


def test_a_reddit_dump_that_went_through_doccano(tmp_path):
    about = [{"author": "ann", "title": "Rota", "selftext": post["post"]} for post in POSTS]
    records = [doccano(post, number) | about[number] for number, post in enumerate(POSTS)]
    assert_all_posts(rows := read(save(tmp_path, "a.jsonl", json_lines(records))))
    assert rows.frame["user"].nunique() == 1
