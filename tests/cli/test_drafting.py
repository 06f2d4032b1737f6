"""`riskfold init --from`: what it guesses, and that the draft runs."""

import json

import in_process
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from planted import FACTORS, LEVELS, planted_posts
from typer.testing import CliRunner

from riskfold.cli.drafting import _as_yaml, draft_study
from riskfold.cli.main import app
from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal
from riskfold.data.guess.file import guess_file
from riskfold.data.read import read_posts
from riskfold.plan.prepare import prepare


def corpus(count=90):
    """The planted posts under other names, with evidence that differs from post to post."""
    posts = planted_posts(count)
    marks = [f"mark{number} here" for number in range(count)]
    posts["post"] += [f", {mark}" for mark in marks]
    posts["evidence"] = [
        phrase if phrase == "none" else f"{phrase}|{mark}"
        for phrase, mark in zip(posts["evidence"], marks, strict=True)
    ]
    names = {"row_id": "postId", "anon_user_id": "Author", "post": "words written", "risk": "Risk level"}
    return posts.rename(columns=names)


@pytest.fixture
def guess(tmp_path):
    def of(frame, name="posts.csv", **options):
        frame.to_csv(tmp_path / name, index=False, **options)
        return guess_file(tmp_path / name)

    return of


@pytest.fixture
def drafted(tmp_path):
    def read(frame, name="posts.csv", **options):
        """The draft, and the posts as its codebook reads them."""
        frame.to_csv(tmp_path / name, index=False, **options)
        draft = draft_study(tmp_path / name, tmp_path / "study")
        assert draft.problem is None
        (tmp_path / "book.yaml").write_text(draft.files["codebook.yaml"])
        book = load_codebook(str(tmp_path / "book.yaml"))
        return draft, read_posts(tmp_path / name, book, book.tasks, drop_bad_rows=True).frame

    return read


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.parametrize("is_named", [False, True])
def test_multi_hot_labels_get_the_files_names_or_else_their_places(tmp_path, is_named):
    posts, order = corpus(), list(FACTORS)[::-1]
    flags = [[int(label in cell) for label in order] for cell in posts["factors"]]
    table = pa.Table.from_pandas(posts.assign(factors=flags))
    if is_named:
        info = {"info": {"features": {"factors": {"feature": {"names": order}}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    pq.write_table(table, path := tmp_path / "posts.parquet")
    draft = draft_study(path, tmp_path / "study")
    assert draft.problem is None
    (tmp_path / "book.yaml").write_text(draft.files["codebook.yaml"])
    book = load_codebook(str(tmp_path / "book.yaml"))
    names = order if is_named else ["label 1", "label 2", "label 3"]
    found = read_posts(path, book, ["factors"]).frame["factors"]
    assert [[int(name in labels) for name in names] for labels in found] == flags


def test_the_draft_runs_and_learns(tmp_path, monkeypatch):
    posts = corpus()
    posts.loc[3, "words written"], posts.loc[4, "Risk level"], posts.loc[5, "Risk level"] = "", "", "N/A"
    posts.to_csv(tmp_path / "posts.csv", index=False)
    monkeypatch.chdir(tmp_path)
    assert "row 5, column 'words written'" in init("Study 2", "--from", "posts.csv")

    folder = tmp_path / "Study 2"
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["study"], config["tables"]["latex_prefix"]) == ("study-2", "studytwo")
    quick = {"results": str(folder / "results"), "intervals": {"resamples": 100}}
    plan = in_process.run(folder, config | quick, pages=False)
    kinds = {name: task.kind for name, task in plan.codebook.tasks.items()}
    assert kinds == {"risk_level": "choice", "evidence": "spans", "factors": "checklist"}
    assert plan.posts("heldout")["user"].nunique() == 30
    scores = in_process.table(plan, "details/risk_level")["tfidf"]
    assert (scores["posts"], float(scores["accuracy"]) > 0.9) == ("87", True)
    assert "1 bad row(s)" in in_process.notes(plan, "details/risk_level")
    written = (folder / "codebook.yaml").read_text()
    assert all(
        "# guessed" in line for line in written.splitlines() if line.strip().startswith(("kind", "post:"))
    )
    assert "mark1" not in written + (folder / "config.yaml").read_text()

    with pytest.raises(Refusal, match=r"already holds(.|\n)*codebook\.yaml"):
        init(folder, "--from", "posts.csv")


def offsets(posts):
    for post, cell in zip(posts["words written"], posts["evidence"], strict=True):
        yield [
            (post.index(phrase), post.index(phrase) + len(phrase))
            for phrase in cell.split("|")
            if cell != "none"
        ]


@pytest.mark.parametrize("form", ["separated", "0/1", "0/1 with a prefix", "no header", "annotators"])
def test_every_form_reads_as_the_plain_one(drafted, form):
    posts, options = corpus(), {}
    _, plain = drafted(posts)
    lists = posts["factors"].map(lambda cell: [label for label in FACTORS if label in cell])
    if form == "separated":
        posts["factors"] = lists.map(", ".join)
        posts["evidence"] = [json.dumps(spans) for spans in offsets(posts)]
    elif form == "annotators":
        odd_one_out = posts.assign(annotator="c", factors="[]", **{"Risk level": "Low"})
        posts = pd.concat([odd_one_out, posts.assign(annotator="a"), posts.assign(annotator="b")])
        posts = posts.rename(columns={"words written": "text"})
    elif form == "no header":
        options = {"header": False, "sep": "\t"}
        posts = posts.drop(columns="Author")
        posts["evidence"] = [
            str([index for span in spans for index in range(*span)]) for spans in offsets(posts)
        ]
    else:
        prefix = "topic_" if "prefix" in form else ""
        ticks = {prefix + label: [int(label in given) for given in lists] for label in FACTORS}
        posts = posts.drop(columns="factors").assign(**ticks)
    _, read = drafted(posts, **options)

    def answers(frame):
        tasks = frame.drop(columns=["post", "user"])
        return tasks.map(lambda cell: sorted(cell) if isinstance(cell, list) else cell).to_numpy().tolist()

    assert read.index.tolist() == plain.index.tolist()
    assert answers(read) == answers(plain)
    assert plain["factors"].map(set).tolist() == lists.map(set).tolist()


def test_a_tools_export_is_read_as_such(tmp_path):
    tasks = []
    for number, (post, level) in enumerate(corpus(30)[["words written", "Risk level"]].to_numpy(), start=1):
        span = {"start": post.index("mark"), "end": len(post), "labels": ["cue"]}
        results = [{"from_name": "how", "value": {"choices": [level]}}, {"from_name": "why", "value": span}]
        annotations = [{"completed_by": person, "result": results} for person in (1, 2)]
        tasks.append({"id": number, "data": {"text": post}, "annotations": annotations})
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    draft = draft_study(tmp_path / "export.json", tmp_path)
    book = yaml.safe_load(draft.files["codebook.yaml"])
    assert (draft.problem, book["columns"]) == (None, {"post": "text", "row_id": "id"})
    assert {name: task["kind"] for name, task in book["tasks"].items()} == {"how": "choice", "why": "spans"}
    assert set(book["tasks"]["how"]["labels"]) == set(LEVELS)


def test_lists_of_0_and_1_and_a_reddit_title(drafted):
    posts = corpus()
    ticks = [[int(label in cell) for label in FACTORS] for cell in posts["factors"]]
    _, read = drafted(pd.DataFrame({"title": "A title", "selftext": posts["words written"], "topics": ticks}))
    assert read["post"].str.startswith("A title").all()
    assert [[int(f"label {number}" in given) for number in (1, 2, 3)] for given in read["topics"]] == ticks


@pytest.mark.parametrize(
    ("parts", "heldout", "test"),
    [
        (["Train", "dev", "test"], 30, 30),
        (["train", "train", "valid"], 30, 0),
        (["train", "train", "test"], 60, 30),
    ],
)
def test_a_split_column_becomes_the_studys_split(drafted, tmp_path, parts, heldout, test):
    posts = corpus().assign(part=[parts[number // 30] for number in range(90)])
    draft, read = drafted(posts)
    assert "part" not in read
    config = yaml.safe_load(draft.files["config.yaml"]) | {"codebook": str(tmp_path / "book.yaml")}
    prepared = prepare(config | {"results": str(tmp_path / "results")}, may_download=False)
    prepared.store()
    assert len(prepared.plan.posts("heldout")) == heldout
    assert sum(len(prepared.plan.posts(split)) for split in prepared.plan.new_splits) == test


def test_what_is_no_task_is_left_out(guess):
    posts = corpus()
    found = guess(
        posts.assign(
            model=posts["Risk level"].where(posts.index % 4 > 0, "Low"),
            cleaned=posts["words written"].str.upper(),
            annotator=["ann", "bo"] * 45,
            score=range(90),
            constant="x",
        )
    )
    assert list(found.unused) == ["model", "cleaned", "annotator", "score", "constant"]
    assert {role: name for role, (name, _) in found.roles.items()} == {
        "post": "words written",
        "user": "Author",
        "row_id": "postId",
    }


@pytest.mark.parametrize(
    ("column", "cells", "labels", "ordered"),
    [
        ("label", ["High", "low", "medium"], ["low", "medium", "High"], True),
        ("severity", ["10", "2.0", "1"], ["1", "2", "10"], True),
        ("cause", ["10", "2", "1"], ["1", "2", "10"], False),
        ("cause", ["jobs, money", "none", "grief"], ["grief", "jobs, money", "none"], False),
        ("label", ["yes", "no", "a: #b"], ["a: #b", "no", "yes"], False),
    ],
)
def test_a_choice_keeps_its_labels(drafted, column, cells, labels, ordered):
    posts = corpus()
    values = posts["Risk level"].map(dict(zip(LEVELS, cells, strict=True)))
    draft, _ = drafted(posts[["words written"]].assign(**{column: values}))
    task = yaml.safe_load(draft.files["codebook.yaml"])["tasks"][column]
    assert (task["kind"], list(task["labels"]), task["ordered"]) == ("choice", labels, ordered)


@given(st.text() | st.sampled_from(["010", "no", "null", "a\nb: c", "{post}", "- x", "~"]))
def test_any_text_stays_text_on_one_line(text):
    line = _as_yaml(text)
    assert yaml.safe_load(f"key: {line}  # note\n# {line}") == {"key": text}
    assert len(line.splitlines()) == 1


def test_a_file_without_posts_or_labels_is_refused_and_nothing_is_written(tmp_path):
    for columns, message in {"Risk level": "hold posts", "words written": "hold labels"}.items():
        corpus()[["postId", columns]].to_csv(tmp_path / "posts.csv", index=False)
        with pytest.raises(Refusal, match=message):
            init(tmp_path / "study", "--from", tmp_path / "posts.csv")
    assert not (tmp_path / "study").exists()


def test_a_draft_that_cannot_run_says_so_and_drops_no_large_part(tmp_path):
    posts = corpus()
    posts.loc[:20, "words written"] = ""
    posts.to_csv(tmp_path / "posts.csv", index=False)
    with pytest.raises(Refusal, match=r"needs an edit(.|\n)*the post is empty"):
        init(tmp_path / "study", "--from", tmp_path / "posts.csv")
    assert "bad_rows" not in (tmp_path / "study/config.yaml").read_text()


@pytest.mark.parametrize(
    ("file", "post", "tasks"),
    [
        ("cams/IntentSDCNL_Training.csv", "selftext", {"annotations": 6, "interpretations": 0}),
        ("epitome/emotional-reactions-reddit.csv", "response_post", {"level": 3, "rationales": 0}),
        ("gaur/500_Reddit_users_posts_labels.csv", "Post", {"label": 5}),
        ("patil/human_n_llm_labeled_rSuicidewatch_posts.csv", "content", {"severity": 7}),
        ("toxic-spans/tsd_trial.csv", "text", {"spans": 0}),
        ("goemotions/dev.tsv", "column1", {"labels": 28}),
    ],
)
def test_the_public_corpora(real_data, file, post, tasks):
    found = guess_file(real_data / file)
    assert found.roles["post"][0] == post
    assert {name: len(task.labels) for name, task in found.tasks.items()} == tasks


def test_a_split_with_an_eval_part_is_no_task(guess):
    found = guess(corpus().assign(part=["train", "eval", "test"] * 30))
    assert (found.split_column, found.parts["validation"]) == ("part", "eval")
