"""Nonsense posts whose evidence is a list of marked characters, and Character F1 in plain words."""

import random
import re

import pandas as pd
import yaml

from riskfold.core.codebook import Codebook

WORDS = ["kite", "kite", "lamp", "a;b", "=sum", "none", "😀", "door"]


def book(metric="char_f1"):
    task = {"kind": "spans", "prompt": "Copy.\n{post}", "metric": metric}
    return {"columns": {"post": "text"}, "tasks": {"spans": task}}


CHARACTERS, PHRASES = (Codebook.parse(book(metric), metric) for metric in ("char_f1", "phrase_f1"))


def reference_f1(gold, predicted):
    """The mean over posts, from two lists of index lists, by precision and recall."""
    scores = []
    for truth, said in zip(gold, predicted, strict=True):
        hits = sum(index in truth for index in said)
        if not hits:
            scores.append(float(not truth and not said))
            continue
        precision, recall = hits / len(said), hits / len(truth)
        scores.append(2 * precision * recall / (precision + recall))
    return sum(scores) / len(scores)


def some_words(post, seed):
    """The spans of a choice of the post's words, which depends only on the post and the seed."""
    rng = random.Random(f"{seed} {post}")
    return [word.span() for word in re.finditer(r"\S+", post) if rng.random() < 0.3]


def indices(spans):
    return sorted({index for start, end in spans for index in range(start, end)})


def marked_posts(count, prefix, seed="gold"):
    rng = random.Random(prefix)
    texts = [" ".join([f"{prefix}{number}", *rng.choices(WORDS, k=5)]) for number in range(count)]
    return pd.DataFrame({"spans": [indices(some_words(text, seed)) for text in texts], "text": texts})


def write_study(root, metric="char_f1", **changes):
    (root / "codebook.yaml").write_text(yaml.safe_dump(book(metric)))
    for split in ("labelled", "test", "unlabelled"):
        marked_posts(40, split).to_csv(root / f"{split}.csv", index=False)
    return {
        "study": "marked",
        "codebook": str(root / "codebook.yaml"),
        "results": str(root / "results"),
        **{split: str(root / f"{split}.csv") for split in ("labelled", "test", "unlabelled")},
        "folds": {"count": 3},
        "mixes": {"spans": ["spans"]},
        "systems": {name: {"kind": "majority", "mix": "spans"} for name in ("first", "nothing")},
        "final": {"spans": "first"},
        "comparisons": [["first", "nothing"]],
    } | changes
