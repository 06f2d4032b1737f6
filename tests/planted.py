"""Nonsense posts in the cup's columns, whose labels follow from planted words."""

import copy
import random
import re

import pandas as pd

LEVELS = {"Low": "pebble", "Middle": "meadow", "High": "harbour"}
PHRASES = ["red kite", "blue lamp", "green door"]
FACTORS = {"weather": "rain", "food": "bread", "travel": "train"}
FILLER = ["the", "and", "today", "again", "some", "with", "very", "then"]

CODEBOOK = {
    "columns": {"user": "anon_user_id"},
    "tasks": {
        "risk": {"kind": "choice", "ordered": True, "labels": list(LEVELS), "prompt": "Level?\n{post}"},
        "evidence": {"kind": "spans", "prompt": "Copy.\n{post}"},
        "factors": {"kind": "checklist", "labels": list(FACTORS), "prompt": "Which of {labels}?\n{post}"},
    },
}


def with_statements():
    codebook = copy.deepcopy(CODEBOOK)
    tasks = codebook["tasks"]
    tasks["risk"]["statements"] = {label: f"It has a {word}." for label, word in LEVELS.items()}
    tasks["factors"]["statements"] = {label: f"It has {word}." for label, word in FACTORS.items()}
    tasks["evidence"]["statement"] = "It has a colour."
    return codebook


def planted_posts(count, seed=0, prefix="P"):
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        level = rng.choice(list(LEVELS))
        phrases = rng.sample(PHRASES, 1) if rng.random() < 0.7 else []
        factors = [factor for factor in FACTORS if rng.random() < 0.4]
        words = [
            LEVELS[level],
            *phrases,
            *map(FACTORS.get, factors),
            *rng.choices(FILLER, k=rng.randint(1, 4)),
        ]
        rng.shuffle(words)
        rows.append(
            {
                "row_id": f"{prefix}{number:05}",
                "anon_user_id": f"writer{prefix}{number // 3}",
                "post": f"so {' '.join(words)}",
                "risk": level,
                "evidence": "; ".join(phrases) or "none",
                "factors": repr(factors),
            }
        )
    return pd.DataFrame(rows)


def labelled_table(count=24):
    """As a system's `fit` gets its posts."""
    posts = planted_posts(count).set_index("row_id")
    posts["evidence"] = [[] if cell == "none" else [cell] for cell in posts["evidence"]]
    return posts.assign(factors=posts["factors"].map(lambda cell: re.findall(r"\w+", cell)))
