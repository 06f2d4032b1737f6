"""`riskfold init --from`: what it takes, what it asks, and that the draft runs."""

import json
import re
import shlex

import in_process
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from drafts import draft_study, init
from hypothesis import given
from hypothesis import strategies as st
from planted import FACTORS, LEVELS, planted_posts

from riskfold.cli.init import advice
from riskfold.cli.init.drafting import _as_yaml
from riskfold.core.errors import Refusal
from riskfold.plan.prepare import prepare

TASKS = ["--task", "Risk level", "--task", "evidence", "--task", "factors"]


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
def drafted(tmp_path):
    def draft(frame, *options, **saving):
        frame.to_csv(tmp_path / "posts.csv", index=False, **saving)
        return draft_study(tmp_path / "posts.csv", tmp_path, *options)

    return draft


@pytest.mark.parametrize("is_named", [False, True])
def test_multi_hot_labels_get_the_files_names_or_else_their_places(tmp_path, is_named):
    posts, order = corpus(), list(FACTORS)[::-1]
    flags = [[int(label in cell) for label in order] for cell in posts["factors"]]
    table = pa.Table.from_pandas(posts.assign(factors=flags))
    if is_named:
        info = {"info": {"features": {"factors": {"feature": {"names": order}}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    pq.write_table(table, path := tmp_path / "posts.parquet")
    draft = draft_study(path, tmp_path, *TASKS)
    assert ("--kind factors=checklist" in draft.answers) != is_named
    names = order if is_named else ["label 1", "label 2", "label 3"]
    found = draft.posts["factors"]
    assert [[int(name in labels) for name in names] for labels in found] == flags


def test_the_draft_runs_and_learns(tmp_path, monkeypatch):
    posts = corpus()
    posts.loc[3, "words written"], posts.loc[4, "Risk level"], posts.loc[5, "Risk level"] = "", "", "N/A"
    posts.to_csv(tmp_path / "posts.csv", index=False)
    monkeypatch.chdir(tmp_path)
    assert "row 5, column 'words written'" in init("Study 2", "--from", "posts.csv", *TASKS)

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
    assert "mark1" not in written + (folder / "config.yaml").read_text()

    with pytest.raises(Refusal, match=r"already holds(.|\n)*codebook\.yaml"):
        init(folder, "--from", "posts.csv", *TASKS)


def test_a_small_file_gets_a_probe_and_its_cost_and_a_large_one_heads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus().to_csv("posts.csv", index=False)
    assert "a probe scored best" in (printed := init("few", "--from", "posts.csv", "--task", "Risk level"))
    assert f"stores {90 * 3 * 6148 / 2**20:.0f} MB" in printed
    config = yaml.safe_load((tmp_path / "few/config.yaml").read_text()) | {"not_run": []}
    monkeypatch.chdir("few")
    with pytest.raises(Refusal, match="no definition or statement for"):
        prepare(config, may_download=False)
    codebook = tmp_path / "few/codebook.yaml"
    codebook.write_text(re.sub(r'(\w+): ""', r"\1: It is \1.", codebook.read_text()))
    assert len(prepare(config, may_download=False).plan.state_batches) == 1

    monkeypatch.setattr(advice, "FEW_POSTS", 90)
    assert "train heads" in init("many", "--from", "../posts.csv", "--task", "Risk level")
    config = yaml.safe_load((tmp_path / "few/many/config.yaml").read_text())
    assert (config["not_run"], list(config["systems"])) == (["smollm2-135m"], ["tfidf", "majority"])


def offsets(posts):
    for post, cell in zip(posts["words written"], posts["evidence"], strict=True):
        yield [
            (post.index(phrase), post.index(phrase) + len(phrase))
            for phrase in cell.split("|")
            if cell != "none"
        ]


@pytest.mark.parametrize("form", ["separated", "0/1", "0/1 with a prefix", "no header", "annotators"])
def test_every_form_reads_as_the_plain_one(drafted, form):
    posts, options, tasks = corpus(), {}, TASKS
    plain = drafted(posts, *TASKS).posts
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
        tasks = [f"--task=column{list(posts).index(name) + 1}" for name in TASKS[1::2]]
        posts["evidence"] = [
            str([index for span in spans for index in range(*span)]) for spans in offsets(posts)
        ]
    else:
        prefix = "topic_" if "prefix" in form else ""
        ticks = {prefix + label: [int(label in given) for given in lists] for label in FACTORS}
        posts = posts.drop(columns="factors").assign(**ticks)
        tasks = [*TASKS[:4], *(f"--task={name}" for name in ticks)]
    read = drafted(posts, *tasks, **options).posts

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
    book = draft.codebook
    assert (draft.answers, book["columns"]) == ("--column user=none", {"post": "text", "row_id": "id"})
    assert {name: task["kind"] for name, task in book["tasks"].items()} == {"how": "choice", "why": "spans"}
    assert set(book["tasks"]["how"]["labels"]) == set(LEVELS)


def test_lists_of_0_and_1_and_a_reddit_title(drafted):
    posts = corpus()
    ticks = [[int(label in cell) for label in FACTORS] for cell in posts["factors"]]
    read = drafted(
        pd.DataFrame({"title": "A title", "selftext": posts["words written"], "topics": ticks})
    ).posts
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
    draft = drafted(posts)
    assert "part" not in draft.posts
    prepared = prepare(draft.config | {"results": str(tmp_path / "results")}, may_download=False)
    prepared.store()
    assert len(prepared.plan.posts("heldout")) == heldout
    assert sum(len(prepared.plan.posts(split)) for split in prepared.plan.new_splits) == test


def test_several_columns_of_labels_are_a_question_and_nothing_is_written(tmp_path):
    posts = corpus().drop(columns="factors")
    model = posts["Risk level"].where(posts.index % 4 > 0, "Low")
    more = {
        "model_label": model,
        "cleaned": posts["words written"].str.upper(),
        "word_count": posts.index % 9,
    }
    posts.assign(**more, annotator=["ann", "bo"] * 45).to_csv(path := tmp_path / "my posts.csv", index=False)
    with pytest.raises(Refusal) as refusal:
        init(tmp_path / "study", "--from", path)
    *lines, command = str(refusal.value).splitlines()
    offered = [shlex.split(line)[1] for line in lines if line.startswith("  --task")]
    assert offered == ["Risk level", "evidence", "model_label", "word_count"]
    answers = ["--column", "post=words written", *TASKS[:4]]
    assert shlex.split(command)[2:] == [str(tmp_path / "study"), "--from", str(path), *answers]
    assert list(tmp_path.iterdir()) == [path]


def test_a_plain_file_needs_no_answer(drafted):
    draft = drafted(corpus().drop(columns="factors"))
    assert (draft.answers, list(draft.codebook["tasks"])) == ("", ["risk_level", "evidence"])
    assert draft.codebook["columns"] == {"post": "words written", "user": "Author", "row_id": "postId"}


@pytest.mark.parametrize(
    ("columns", "likeliest"),
    [
        ({}, "none"),
        ({"turn_id": [*range(15)] * 6, "thread_id": sorted([*range(6)] * 15)}, "thread_id"),
        ({"turn_id": [*range(15)] * 6}, "none"),
        ({"subject": [f"s{number % 30}" for number in range(90)]}, "subject"),
        ({"user": ["ann", "bo"] * 45}, "user"),
        ({"author": [*range(10)] * 9, "user_id": [*range(9)] * 10}, "user_id"),
    ],
)
def test_a_user_that_is_not_plain_is_a_question(drafted, columns, likeliest):
    draft = drafted(corpus()[["words written", "Risk level"]].assign(**columns))
    assert draft.answers == f"--column user={likeliest}"
    assert draft.posts["user"].nunique() == (len(set(columns[likeliest])) if likeliest in columns else 90)


def test_what_the_user_says_wins_over_columns_with_the_usual_names(drafted):
    posts = corpus().assign(post="Another text " + corpus()["postId"], row_id=range(90), turn=range(90))
    said = {"post": "words written", "user": "none", "row_id": "postId+turn"}
    draft = drafted(posts, *(f"--column={role}={name}" for role, name in said.items()), "--task", "factors")
    assert (draft.answers, list(draft.codebook["tasks"])) == ("", ["factors"])
    assert list(draft.posts["post"]) == list(posts["words written"])
    assert list(draft.posts.index) == list(posts["postId"] + "+" + posts["turn"].astype(str))
    assert draft.posts["user"].nunique() == 90


def test_a_user_column_that_tells_repeated_posts_apart_may_name_annotators(drafted):
    posts = corpus(30)[["words written", "Risk level"]]
    draft = drafted(pd.concat(posts.assign(user=name) for name in "abcde"))
    assert draft.answers == "--reading annotator_column=user --column user=none"
    assert list(draft.posts["risk_level"]) == list(posts["Risk level"])


def test_votes_on_turns_are_kept_apart_by_an_id_of_two_columns(drafted):
    turns = corpus(30)[["words written", "Risk level"]].assign(
        thread_id=sorted([*range(6)] * 5), turn_id=[*range(5)] * 6
    )
    turns.loc[::5, "words written"] = "Yes, I see."
    draft = drafted(pd.concat(turns.assign(rater=name) for name in "abc"))
    assert draft.codebook["columns"]["row_id"] == "thread_id+turn_id"
    assert list(draft.posts["risk_level"]) == list(turns["Risk level"])


def test_a_partly_known_scale_is_a_question(drafted):
    names = dict(zip(LEVELS, ["mild", "marked", "severe"], strict=True))
    posts = corpus()[["Author", "words written"]].assign(label=corpus()["Risk level"].map(names))
    draft = drafted(posts)
    assert (draft.answers, draft.codebook["tasks"]["label"]["ordered"]) == ("--kind label=choice", False)
    task = drafted(posts, "--order", "label=mild, marked, severe").codebook["tasks"]["label"]
    assert (list(task["labels"]), task["ordered"]) == (list(names.values()), True)


def test_none_is_no_label_of_a_checklist(drafted):
    posts = corpus()[["Author", "words written"]].assign(labels=["none", "work; rent", "rent"] * 30)
    assert list(drafted(posts).posts["labels"]) == [[], ["rent", "work"], ["rent"]] * 30


def test_stated_codes_name_the_labels(drafted):
    posts = corpus()
    coded = posts[["Author", "words written"]].assign(label=posts["Risk level"].map(list(LEVELS).index))
    draft = drafted(coded, "--reading", f"codes.label=[{', '.join(LEVELS)}]")
    assert list(draft.posts["label"]) == list(posts["Risk level"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--task", "Risk levl"], "did you mean 'Risk level'"),
        (["--column", "writer=Author"], "not post, user or row_id"),
        (["--task", "postId"], "neither two or more short labels"),
        (["--task", "factors", "--kind", "factors=list"], "checklist"),
        (["--task", "factors", "--order", "Risk level=a,b"], "Add: --task"),
        (["--task", "Risk level", "--order", "Risk level=Low"], "give every label"),
    ],
)
def test_an_option_that_does_not_fit_the_file_is_refused(drafted, options, message):
    with pytest.raises(Refusal, match=message):
        drafted(corpus(), *options)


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
    task = drafted(posts[["words written"]].assign(**{column: values})).codebook["tasks"][column]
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
        init(tmp_path / "study", "--from", tmp_path / "posts.csv", *TASKS)
    assert "bad_rows" not in (tmp_path / "study/config.yaml").read_text()


@pytest.mark.parametrize(
    ("file", "post", "user", "tasks"),
    [
        ("annomi/AnnoMI-simple.csv", "utterance_text", "transcript_id", [2, 4, 3]),
        ("cams/IntentSDCNL_Testing.csv", "selftext", None, [6, 0]),
        ("epitome/emotional-reactions-reddit.csv", "response_post", "sp_id", [3, 0]),
        ("gaur/500_Reddit_users_posts_labels.csv", "Post", "User", [5]),
        ("patil/human_n_llm_labeled_rSuicidewatch_posts.csv", "content", "author", [7]),
        ("toxic-spans/tsd_trial.csv", "text", None, [0]),
        ("goemotions/dev.tsv", "column1", None, [28]),
    ],
)
def test_the_public_corpora(real_data, tmp_path, file, post, user, tasks):
    book = draft_study(real_data / file, tmp_path).codebook
    assert (book["columns"]["post"], book["columns"].get("user")) == (post, user)
    assert [len(task.get("labels", [])) for task in book["tasks"].values()] == tasks


def test_a_split_with_an_eval_part_is_no_task(drafted):
    config = drafted(corpus().assign(part=["train", "eval", "test"] * 30)).config
    assert (config["validation"]["column"], config["validation"]["value"]) == ("part", "eval")
