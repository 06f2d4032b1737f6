"""Five invented and model-labelled posts, for tests that save them as other tools do."""

import json

import pandas as pd

from riskfold.core.codebook import Codebook
from riskfold.data.corpus.read import read_posts

LEVELS, TOPICS = ["low", "medium", "high"], ["work", "sleep", "family"]
TASKS = {
    "level": {"kind": "choice", "labels": LEVELS, "prompt": "{post}"},
    "evidence": {"kind": "spans", "prompt": "{post}"},
    "topics": {"kind": "checklist", "labels": TOPICS, "prompt": "{post}"},
}
POSTS = [
    dict(zip(["row_id", "post", *TASKS], row, strict=True))
    for row in [
        ("a", "A quiet day ¯\\_(ツ)_/¯ by the lake.", "low", [], []),
        ("b", '"Stay late, they said, and I am drained.', "medium", ["drained"], ["work"]),
        ("c", "No rest at night, no end to the rota.", "high", ["No rest", "no end"], ["work", "sleep"]),
        ("d", 'My aunt’s new screen is 27"', "low", [], ["family"]),
        ("e", "We quarrel, and I toss and turn.", "medium", ["toss and turn"], ["sleep", "family"]),
    ]
]
# As a person would type them.
TABLE = pd.DataFrame(POSTS).map(lambda cell: ("; ".join(cell) or "none") if isinstance(cell, list) else cell)


def codebook(tasks=TASKS, **reading):
    return Codebook.parse({"tasks": tasks, "reading": reading}, "The codebook")


def offsets(post):
    return [(start := post["post"].index(phrase), start + len(phrase)) for phrase in post["evidence"]]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def save(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(path, tasks=TASKS, columns=None, **reading):
    return read_posts(path, codebook(tasks, **reading), tasks, columns)


def assert_all_posts(rows):
    assert rows.frame[["post", *TASKS]].to_dict("records") == [
        {key: post[key] for key in ["post", *TASKS]} for post in POSTS
    ]


def sentences(rows):
    return " ".join(finding.sentence for finding in rows.findings)
