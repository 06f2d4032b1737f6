"""What real exports hold beside their answers. All posts are invented and model-labelled."""

import csv
import json
import random
from zipfile import ZipFile

import pandas as pd
import pytest
from drafts import draft_study
from invented_posts import POSTS, TASKS, assert_all_posts, codebook, json_lines, read, save, sentences

from riskfold.core.errors import Refusal
from riskfold.data.audit import audit
from riskfold.data.corpus.batches import read_batches
from riskfold.data.corpus.read import read_columns, read_posts
from riskfold.data.corpus.rows import further_columns
from riskfold.data.files import large_files

LEVEL, EVIDENCE, CHECKLIST = ({name: task} for name, task in TASKS.items())
TEXTS = [f"On day {number} the rota was long, and the tea was cold." for number in range(12)]
LEVELS = ["high", "low"] * 6


def lines(folder, records):
    return save(folder, "a.jsonl", json_lines(records))


def table(folder, **columns):
    pd.DataFrame({"text": TEXTS, **columns}).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


def opposite(level):
    return "low" if level == "high" else "high"


def label_studio(folder, results, data=lambda number: {}, **about):
    """`results` gives each task's controls and their values."""
    tasks = [
        {
            "id": number + 1,
            "data": {"text": text, **data(number)},
            "annotations": [
                {
                    "completed_by": 1,
                    "result": [{"from_name": name, "value": value} for name, value in results(number)],
                }
                | about
            ],
        }
        for number, text in enumerate(TEXTS)
    ]
    return save(folder, "a.json", json.dumps(tasks))


@pytest.fixture
def batch_of_mechanical_turk(tmp_path):
    rows = [["HITId", "Title", "AssignmentId", "WorkerId", "AssignmentStatus", "Input.text", "Answer.level"]]
    rows[0] += ["Approve", "Reject"]
    for number, (text, level) in enumerate(zip(TEXTS, LEVELS, strict=True)):
        votes = [("Approved", level), ("Submitted", level), *[("Rejected", opposite(level))] * 3]
        for worker, (status, vote) in enumerate(votes):
            rows.append([f"H{number}", "Rate it", f"A{number}-{worker}", f"W{worker}", status, text, vote])
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return tmp_path / "a.csv"


def test_rejected_work_has_no_vote(batch_of_mechanical_turk):
    columns = {"row_id": "HITId", "post": "Input.text", "level": "Answer.level"}
    keys = {"annotator": "majority", "annotator_column": "WorkerId"}
    rows = read(batch_of_mechanical_turk, LEVEL, columns, **keys)
    assert list(rows.frame["level"]) == LEVELS
    assert "36 rejected, discarded or unfinished row(s) were left out" in sentences(rows)
    everything = read(batch_of_mechanical_turk, LEVEL, columns, **keys, status_column="none")
    assert list(everything.frame["level"]) == list(map(opposite, LEVELS))


def test_a_batch_of_mechanical_turk_is_drafted_as_its_hits(batch_of_mechanical_turk, tmp_path):
    draft = draft_study(batch_of_mechanical_turk, tmp_path)
    assert (draft.answers, list(draft.codebook["tasks"])) == ("--column user=none", ["level"])
    assert list(draft.posts["level"]) == LEVELS


@pytest.mark.parametrize(
    ("column", "keys", "posts"),
    [
        ("ASSIGNMENT:status", {}, 6),
        ("Status", {}, 6),
        ("ASSIGNMENTSTATUS", {}, 6),
        ("claim_status", {}, 12),
        ("verdict", {"status_column": "verdict"}, 6),
    ],
)
def test_which_columns_of_statuses_count(tmp_path, column, keys, posts):
    path = table(tmp_path, level=LEVELS, **{column: ["APPROVED", "TIMED-OUT", "ok", "Discarded"] * 3})
    assert len(read(path, LEVEL, {"post": "text"}, **keys).frame) == posts
    assert len(read_posts(path, codebook(LEVEL, **keys), [], {"post": "text"}).frame) == 12


@pytest.mark.parametrize("about", [{"last_action": "rejected"}, {"reviews": [{"accepted": False}]}])
def test_an_annotation_that_a_reviewer_rejected_is_no_answer(tmp_path, about):
    path = label_studio(tmp_path, lambda number: [("level", {"choices": [LEVELS[number]]})])
    tasks = json.loads(path.read_text())
    tasks[0]["annotations"][0] |= about
    assert list(read(save(tmp_path, "a.json", json.dumps(tasks)), LEVEL).frame["level"]) == LEVELS[1:]


def flat(name, values, users, statuses):
    prefix = f"{name}.responses"
    return {prefix: values, f"{prefix}.users": users, f"{prefix}.status": statuses}


def as_objects(name, *columns):
    return {
        name: [
            dict(zip(["value", "user_id", "status"], row, strict=True)) for row in zip(*columns, strict=True)
        ]
    }


def as_lists(name, *columns):
    return {name: dict(zip(["value", "user_id", "status"], columns, strict=True))}


@pytest.mark.parametrize("layout", [flat, as_objects, as_lists])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_responses_count_only_once_they_are_submitted(tmp_path, layout, name):
    other, records = {"level": "medium", "evidence": [], "topics": ["family"]}, []
    statuses = ["draft", "submitted", "discarded"]
    for post in POSTS:
        record = {"id": post["row_id"], "text": post["post"], "level": "low", "level.suggestion": "low"}
        for task in TASKS:
            record |= layout(task, [other[task], post[task], other[task]], ["ann", "bo", "cy"], statuses)
        records.append(record)
    records.append({"id": "f", "text": "Never finished."} | layout("level", ["low"], ["ann"], ["draft"]))
    text = json_lines(records) if name == "a.jsonl" else pd.DataFrame(records).to_csv(index=False)
    assert_all_posts(rows := read(save(tmp_path, name, text)))
    assert "1 post(s) with no answer were left out" in sentences(rows)


def test_several_responses_are_votes_and_no_checklist(tmp_path):
    users, statuses = ["ann", "bo", "cy"], ["submitted"] * 3
    records = [
        {"text": text}
        | flat("level", [opposite(level), level, level], users, statuses)
        | flat("topics", [["work"], ["work", "sleep"], ["family"]], users, statuses)
        for text, level in zip(TEXTS, LEVELS, strict=True)
    ]
    with pytest.raises(Refusal, match="choose from: ann, bo, cy"):
        read(lines(tmp_path, records), LEVEL)
    posts = draft_study(tmp_path / "a.jsonl", tmp_path).posts
    assert (list(posts["level"]), list(posts["topics"])) == (LEVELS, [["work"]] * 12)


def test_a_nested_export_of_responses(tmp_path):
    records = [
        {"fields": {"text": text}, "responses": {"level": [{"value": level, "user_id": "ann"}]}}
        for text, level in zip(TEXTS, LEVELS, strict=True)
    ]
    assert list(read(lines(tmp_path, records), LEVEL, {"post": "fields.text"}).frame["level"]) == LEVELS
    assert list(draft_study(tmp_path / "a.jsonl", tmp_path).posts["level"]) == LEVELS


def test_votes_in_one_cell(tmp_path):
    path = table(tmp_path, level=[f"{opposite(level)},{level},{level}" for level in LEVELS])
    with pytest.raises(Refusal, match=r"set reading\.annotator to majority"):
        read(path, LEVEL, {"post": "text"})
    draft = draft_study(path, tmp_path)
    assert ("--kind level=choice" in draft.answers, list(draft.posts["level"])) == (True, LEVELS)


def test_an_imported_column_never_hides_the_annotators_answer(tmp_path):
    def imported(number):
        return {"level": opposite(LEVELS[number]), "evidence": "the tea"}

    span = {"start": 0, "end": 6, "labels": ["cue"]}
    path = label_studio(tmp_path, lambda n: [("choice", {"choices": [LEVELS[n]]}), ("label", span)], imported)
    frame = read(path, LEVEL | EVIDENCE).frame
    assert (list(frame["level"]), list(frame["evidence"])) == (LEVELS, [["On day"]] * 12)
    for name in ("level", "data.level"):
        assert list(read(path, LEVEL, {"level": name}).frame["level"]) == list(map(opposite, LEVELS))
    assert list(draft_study(path, tmp_path, "--task", "level").posts["level"]) == list(map(opposite, LEVELS))


@pytest.mark.parametrize(
    "answer",
    [
        lambda level: {"accept": [level], "answer": "accept"},
        lambda level: {"label": level, "answer": "accept"},
        lambda level: {"label": [level], "Comments": []},
    ],
)
def test_nor_does_it_in_the_other_tools(tmp_path, answer):
    records = [
        {"id": number, "text": text, "level": opposite(level), **answer(level)}
        for number, (text, level) in enumerate(zip(TEXTS, LEVELS, strict=True))
    ]
    assert list(read(lines(tmp_path, records), LEVEL).frame["level"]) == LEVELS


@pytest.mark.parametrize("tool", [{"annotator": 1, "annotation_id": range(12)}, {"Comments": ""}])
def test_a_table_that_cannot_tell_which_column_was_imported_is_refused(tmp_path, tool):
    path = table(tmp_path, id=range(12), label=LEVELS, level=list(map(opposite, LEVELS)), **tool)
    with pytest.raises(Refusal, match=r"'level' and 'label' could each be .*--column level=NAME"):
        read(path, LEVEL)
    assert list(read(path, LEVEL, {"level": "label"}).frame["level"]) == LEVELS


def test_a_choice_on_a_span_is_not_the_posts_label(tmp_path):
    place = {"start": 0, "end": 6, "text": "On day"}
    results = [("evidence", place | {"labels": ["cue"]}), ("level", place | {"choices": ["high"]})]
    path = label_studio(tmp_path, lambda number: results)
    with pytest.raises(Refusal, match=r"(?s)no column 'level'.*answer 'level' for a span"):
        read(path, LEVEL)
    assert list(read(path, EVIDENCE).frame["evidence"]) == [["On day"]] * 12


@pytest.mark.parametrize(
    "address", ["/data/upload/3/ab-post{}.txt", "s3://bucket/{}", "https://example.org/{}"]
)
def test_paths_are_no_posts(tmp_path, address):
    path = label_studio(
        tmp_path, lambda n: [("level", {"choices": [LEVELS[n]]})], lambda n: {"text": address.format(n)}
    )
    for attempt in (lambda: read(path, LEVEL), lambda: draft_study(path, tmp_path)):
        with pytest.raises(Refusal, match="holds no texts"):
            attempt()


@pytest.mark.parametrize("role", ["user", "row_id"])
@pytest.mark.parametrize(
    ("name", "write", "is_rounded"),
    [
        ("a.csv", "{:.4E}".format, True),
        ("a.csv", lambda number: f"{number:.4E}".replace(".", ","), True),
        ("a.csv", lambda number: str(number)[:15] + "0000", "user"),
        ("a.xlsx", float, True),
        ("a.parquet", float, True),
        ("a.csv", str, False),
        ("a.parquet", int, False),
        ("a.csv", lambda number: f"{str(number)[2:5]}e12", False),
        ("a.csv", lambda number: f"1.{str(number)[2:5]}e+05", False),
    ],
)
def test_rounded_ids_are_refused(tmp_path, role, name, write, is_rounded):
    ids = [write(1_201_600_000_000_000_123 + number * 10**15) for number in range(12)]
    frame = pd.DataFrame({"post": TEXTS, "level": LEVELS, role: ids})
    {"a.csv": frame.to_csv, "a.xlsx": frame.to_excel, "a.parquet": frame.to_parquet}[name](tmp_path / name)
    if is_rounded in (True, role):
        with pytest.raises(Refusal, match=f"rounded the ids in '{role}'"):
            read_posts(tmp_path / name, codebook(LEVEL), LEVEL, drop_bad_rows=True)
    else:
        assert read(tmp_path / name, LEVEL).frame["user"].nunique() == 12


def test_the_audit_counts_garbled_posts(tmp_path):
    posts = ["I don’t know".encode().decode(name) for name in ("mac_roman", "cp1252")] + ["A café, “so”"]
    rows = read(lines(tmp_path, ({"post": post, "level": "low"} for post in posts)), LEVEL)
    assert list(rows.frame["post"]) == posts
    assert "2 post(s) hold garbled" in str(audit(rows, codebook(LEVEL))["findings"])


@pytest.fixture
def tweets(tmp_path):
    records = [
        {"text": text[:20] + "…", "extended_tweet": {"full_text": text}} if number % 3 else {"text": text}
        for number, text in enumerate(TEXTS)
    ]
    for number, record in enumerate(records):
        user = {"id": number % 3, "followers": number, **({"place": {"name": "Leeds"}} if number > 9 else {})}
        record |= {"thread": number // 4, "turn": number % 4, "user": user, "gold": {"level": LEVELS[number]}}
    return lines(tmp_path, records)


COLUMNS = {"post": "extended_tweet.full_text|text", "row_id": "thread+turn", "user": "user.id"}
IDS = [f"{thread}+{turn}" for thread in range(3) for turn in range(4)]


def test_nested_fields_and_an_id_of_several_columns(tweets):
    columns = COLUMNS | {"level": "gold.level"}
    frame = read(tweets, LEVEL, columns).frame
    assert frame.reset_index().to_dict("list") == {
        "row_id": IDS,
        "user": [0, 1, 2] * 4,
        "post": TEXTS,
        "level": LEVELS,
    }
    places = read_columns(tweets, codebook(LEVEL), columns, ["user.place.name"])["user.place.name"]
    assert list(places) == [""] * 10 + ["Leeds"] * 2
    with pytest.raises(Refusal, match=r"no column 'user\.idd' for user"):
        read(tweets, LEVEL, columns | {"user": "user.idd"})


def test_a_writer_that_is_an_object_goes_by_its_id(tweets):
    assert list(read(tweets, LEVEL, {"post": "text", "level": "gold.level"}).frame["user"]) == [0, 1, 2] * 4


def test_nested_fields_of_a_file_that_is_streamed(tweets, monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 100)
    monkeypatch.setattr(large_files, "SHEET_ROWS", 1)
    batches = list(read_batches(tweets, codebook(LEVEL), COLUMNS, 5, ["user.place.name"]))
    frame = pd.concat(rows.frame for rows in batches)
    assert (len(batches), list(frame.index), list(frame["post"])) == (12, IDS, TEXTS)
    assert list(further_columns(frame)["user.place.name"]) == [""] * 10 + ["Leeds"] * 2


def evidence(folder, rows, **reading):
    records = ({"text": text, "label": spans} for text, spans in rows)
    return read(lines(folder, records), EVIDENCE, **reading)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_line_break_in_a_spans_text_as_label_studio_writes_it(tmp_path, line_end):
    post = f"Long week, worn out{line_end}and far behind. A path: a\\nb"
    quoted = post[11:-14]
    span = {"start": 11, "end": 11 + len(quoted), "text": quoted.replace("\r", "\\n").replace("\n", "\\n")}
    rows = evidence(tmp_path, [(post, [span, {"start": len(post) - 4, "end": len(post), "text": "a\\nb"}])])
    assert rows.frame["evidence"].item() == ["worn out\nand far behind", "a\\nb"]


@pytest.mark.parametrize("codec", ["utf-32-le", "utf-16-le", "utf-8"])
@pytest.mark.parametrize("saved_on_windows", [False, True])
def test_a_file_counts_in_one_way(tmp_path, codec, saved_on_windows):
    draw, unit = random.Random(0), len("a".encode(codec))
    words = ["I", "a", "so", "feel", "drained", "today", "😞", "😞😞", "café", "cold\ntea"]
    for _ in range(10):
        rows, expected = [], []
        for _ in range(30):
            before, phrase, after = (" ".join(draw.choices(words, k=draw.randint(1, 4))) for _ in range(3))
            start, end = (len(text.encode(codec)) // unit for text in (f"{before} ", f"{before} {phrase}"))
            post = f"{before} {phrase} {after}"
            rows.append((post.replace("\n", "\r\n") if saved_on_windows else post, [[start, end]]))
            expected.append([phrase])
        assert list(evidence(tmp_path, rows).frame["evidence"]) == expected


def test_offsets_that_fit_in_two_ways_need_the_key(tmp_path):
    rows = [("Long day 😞😞 I feel drained I think.", [[14, 28]])]
    with pytest.raises(Refusal, match=r"reading\.offsets"):
        evidence(tmp_path, rows)
    assert evidence(tmp_path, rows, offsets="utf-16").frame["evidence"].item() == ["I feel drained"]
    assert evidence(tmp_path, rows, offsets="characters").frame["evidence"].item() == ["feel drained I"]


def test_a_slip_is_widened_and_shifted_offsets_are_refused(tmp_path):
    exact = [(text, [[text.index("rota"), text.index(",")]]) for text in TEXTS]
    rows = evidence(tmp_path, [("I feel worn out.", [[2, 14]]), ("So very cold", [[4, 11]]), *exact])
    assert list(rows.frame["evidence"]) == [["feel worn out"], ["very cold"], *[["rota was long"]] * 12]
    assert "2 span(s) cut a word, and were widened" in sentences(rows)
    # The tool showed & where the file has &amp;.
    drifted = [(f"Tea &amp; {text}", [[text.index("was") + 6, text.index(",") + 6]]) for text in TEXTS[:3]]
    for shifted in ([*drifted, *exact], [(text, [[start + 1, end + 1]]) for text, [[start, end]] in exact]):
        with pytest.raises(Refusal, match="the offsets cut a word"):
            evidence(tmp_path, shifted)


def test_a_few_spans_that_miss_much_of_a_word_show_a_shifted_batch(tmp_path):
    rows = [("I feel restless and lonely today", [[7, 26]])] * 36
    shifted = [("I feel restless and lonely today", [[2, 21]])] * 4
    with pytest.raises(Refusal, match="the offsets cut a word"):
        evidence(tmp_path, rows + shifted)


def test_other_columns_called_approve_and_reject_drop_nothing(tmp_path):
    path = table(tmp_path, level=LEVELS, Approve=1, Reject=0)
    assert len(read(path, LEVEL, {"post": "text"}).frame) == 12


def test_a_file_of_rejected_work_says_so(tmp_path):
    with pytest.raises(Refusal, match=r"(?s)no usable row.*12 rejected"):
        read(table(tmp_path, level=LEVELS, status="rejected"), LEVEL, {"post": "text"})


def test_a_few_cells_of_votes_count_once_a_vote_is_asked_for(tmp_path):
    path = table(tmp_path, level=["high,low,high", *LEVELS[1:]])
    assert list(read(path, LEVEL, {"post": "text"}, annotator="majority").frame["level"]) == LEVELS


def test_a_draft_takes_each_tweets_whole_text(tweets, tmp_path):
    assert list(draft_study(tweets, tmp_path, "--task", "gold.level").posts["post"]) == TEXTS


def test_an_object_is_never_a_label_and_its_author_is_found(tmp_path):
    records = [
        {"text": text, "label": LEVELS[number], "meta": {"author": f"writer{number % 6}"}}
        | {"entities": [[text.index("rota"), text.index(","), "cue"]]}
        for number, text in enumerate(TEXTS)
    ]
    draft = draft_study(lines(tmp_path, records), tmp_path)
    assert (draft.answers, draft.codebook["columns"]["user"]) == ("", "meta.author")
    assert [task["kind"] for task in draft.codebook["tasks"].values()] == ["choice", "spans"]


FLAGS = {"is_reply": [0, 1] * 6, "over_18": [0, 0, 1] * 4, "stickied": [1, 0, 0, 0] * 3}
GENDERS = ["f", "m", "f"] * 4


@pytest.mark.parametrize(
    ("columns", "answers"),
    [
        (FLAGS, "--task is_reply --task over_18 --task stickied"),
        (FLAGS | {"label": [1, 1, 0] * 4}, "--task label"),
        (
            {"gender": GENDERS, "rater1": LEVELS, "rater2": ["low", *LEVELS[1:]]},
            "--task rater1 --task rater2",
        ),
        ({"gender": GENDERS, "user_risk": LEVELS}, "--task user_risk"),
        ({"gender": GENDERS, "coded_by_forum": LEVELS}, "--task gender"),
        ({"label": ["1,2,3"] * 10 + ["1,2,2", "3,3,1"]}, "--kind label=choice"),
        (
            {"label": LEVELS, "status": ["published"] * 9 + ["draft"] * 3},
            "--reading status_column=status",
        ),
        ({"label": LEVELS, "subject_id": [*range(7), *range(5)]}, "--column user=author"),
    ],
)
def test_what_only_looks_plain_is_a_question(tmp_path, columns, answers):
    assert draft_study(table(tmp_path, author=[*"abcdef"] * 2, **columns), tmp_path).answers == answers


@pytest.mark.parametrize("counts_in", ["text", "post"])
def test_offsets_count_in_the_text_that_the_tool_showed(tmp_path, counts_in):
    records = [{"text": f"A title: {text}", "post": text} for text in TEXTS]
    for record in records:
        record["entities"] = [[record[counts_in].index("rota"), record[counts_in].index(",")]]
    frame = read(lines(tmp_path, records), {"evidence": TASKS["evidence"] | {"metric": "char_f1"}}).frame
    marked = [
        post[slice(*cell.spans[0])] for post, cell in zip(frame["post"], frame["evidence"], strict=True)
    ]
    assert (list(frame["post"]), marked) == (TEXTS, ["rota was long"] * 12)


def test_paths_of_a_taxonomy_stay_apart(tmp_path):
    paths = [["work", "other"], ["home", "other"], ["work", "hours"], ["home", "rent"]] * 3
    path = label_studio(tmp_path, lambda number: [("topic", {"taxonomy": [paths[number]]})])
    assert list(draft_study(path, tmp_path).posts["topic"]) == list(map(" > ".join, paths))


def test_a_task_is_drafted_for_each_type_of_span(tmp_path):
    records = (
        {"text": text, "label": [[0, text.index(" the"), ["strain", "relief"][n % 2]]]}
        for n, text in enumerate(TEXTS)
    )
    posts = draft_study(lines(tmp_path, records), tmp_path).posts
    assert list(map(len, posts["strain"])) == [1 - len(cell) for cell in posts["relief"]] == [1, 0] * 6


def test_prodigy_asking_about_one_label_is_drafted_as_a_choice(tmp_path):
    answers = ["accept", "reject", "ignore"] * 4
    records = (
        {"text": text, "_task_hash": 1, "label": "STRAIN", "answer": answers[n]}
        for n, text in enumerate(TEXTS)
    )
    assert list(draft_study(lines(tmp_path, records), tmp_path).posts["answer"]) == ["accept", "reject"] * 4


def test_prodigy_asking_about_several_is_drafted_as_a_checklist(tmp_path):
    given = [["sleep", "work"], ["work"], []] * 4
    records = (
        {"text": text, "label": label, "answer": "accept" if label in labels else "reject"}
        for text, labels in zip(TEXTS, given, strict=True)
        for label in ("work", "sleep")
    )
    assert list(draft_study(lines(tmp_path, records), tmp_path).posts["label"]) == given


def test_doccanos_joined_labels_are_drafted_as_a_checklist(tmp_path):
    path = table(tmp_path, id=range(12), label=["sleep#work", "", "work", "money"] * 3, Comments="")
    assert (
        list(draft_study(path, tmp_path).posts["label"]) == [["sleep", "work"], [], ["work"], ["money"]] * 3
    )


def test_ticks_that_do_not_apply_are_drafted_as_not_annotated(tmp_path):
    ticks = {"asks": ["True", "n/a"] * 6, "reflects": ["False", "n/a"] * 6, "informs": ["True", "n/a"] * 6}
    draft = draft_study(table(tmp_path, speaker=["helper", "client"] * 6, **ticks), tmp_path)
    assert (draft.answers, list(draft.posts["labels"])) == (
        "--column user=none",
        [["asks", "informs"], None] * 6,
    )


def test_a_long_table_is_drafted_by_its_majority(tmp_path):
    frames = (
        pd.DataFrame({"text_id": range(12), "text": TEXTS, "annotator_id": number, "level": levels})
        for number, levels in enumerate([list(map(opposite, LEVELS)), LEVELS, LEVELS])
    )
    pd.concat(frames).to_csv(tmp_path / "a.csv", index=False)
    draft = draft_study(tmp_path / "a.csv", tmp_path)
    assert (draft.answers, list(draft.posts["level"])) == ("--column user=none", LEVELS)


def test_what_differs_between_a_posts_annotators_is_not_its_writer(tmp_path):
    frames = (
        pd.DataFrame({"text": TEXTS, "rater": n, "user": f"login{n}", "level": LEVELS}) for n in range(5)
    )
    pd.concat(frames).to_csv(tmp_path / "a.csv", index=False)
    assert draft_study(tmp_path / "a.csv", tmp_path).answers == "--column user=none"


def test_a_code_of_the_labels_is_no_user_and_a_joined_text_no_evidence(tmp_path):
    topics = [["work"], ["sleep"], ["work", "sleep"], ["money"], ["money", "work"], ["money", "sleep"]] * 2
    titles = [f"A short note on day {number}" for number in range(12)]
    joined = [f"{title} ### {text}" for title, text in zip(titles, TEXTS, strict=True)]
    path = table(tmp_path, title=titles, post=TEXTS, topics=topics, label_id=[*range(6)] * 2)
    pd.read_csv(path).assign(text=joined).to_csv(path, index=False)
    draft = draft_study(path, tmp_path)
    assert (draft.answers, list(draft.codebook["tasks"])) == ("--column user=none", ["topics"])


def test_gold_that_agrees_with_an_earlier_column_is_not_left_out(tmp_path):
    draft = draft_study(table(tmp_path, original_label=LEVELS, top_label=["low", *LEVELS[1:]]), tmp_path)
    assert draft.answers.endswith("--task original_label --task top_label")


@pytest.mark.parametrize(
    "scale",
    [["minimum", "mild", "moderate", "severe"], ["No_Risk", "Low_Risk", "High_Risk", "Very_High_Risk"]],
)
def test_words_of_severity_are_drafted_in_order(tmp_path, scale):
    task = draft_study(table(tmp_path, label=scale * 3), tmp_path).codebook["tasks"]["label"]
    assert (list(task["labels"]), task["ordered"]) == (scale, True)


def test_an_archives_one_table_is_read_beside_its_notes(tmp_path):
    content = table(tmp_path, level=LEVELS).read_text()
    with ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("posts.csv", content)
        archive.writestr("Schema.txt", "What the columns mean.\ntext, the post\nlevel: low or high")
    assert list(draft_study(path, tmp_path).posts["level"]) == LEVELS
    with ZipFile(path, "a") as archive:
        archive.writestr("more.txt", content.replace("day", "night"))
    with pytest.raises(Refusal, match=r"reading\.part"):
        draft_study(path, tmp_path)
    assert "night" in draft_study(path, tmp_path, "--reading", "part=more.txt").posts["post"].iloc[0]
