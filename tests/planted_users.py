"""Users with nonsense posts. A user is at risk if one of their posts holds a planted word."""

import copy
import random

import pandas as pd
import yaml
from planted import FILLER

SIGNAL, FOOD = "harbour", "bread"
TASKS = {
    "risk": {
        "kind": "choice",
        "unit": "user",
        "positive": "at risk",
        "labels": {"control": "It has a pebble.", "at risk": f"It has a {SIGNAL}."},
    },
    "topics": {
        "kind": "checklist",
        "unit": "user",
        "labels": {"food": "It has bread.", "travel": "A train."},
    },
    "weather": {"kind": "choice", "labels": {"dry": "It has a meadow.", "wet": "It has rain."}},
}


def timelines(users, posts, seed=0, prefix="P", words=FILLER):
    """The rows are shuffled, and their ids say nothing of their order."""
    rng, rows = random.Random(seed), []
    for user in range(users):
        at_risk, eats = user % 3 == 0, rng.random() < 0.5
        signal, meal = rng.randrange(posts), rng.randrange(posts)
        for day in range(posts):
            wet, has_signal = rng.random() < 0.5, at_risk and day == signal
            text = rng.choices(words, k=rng.randint(1, 2) if words is FILLER else 12)
            text += [SIGNAL] * has_signal + [FOOD] * (eats and day == meal) + ["rain"] * wet
            rng.shuffle(text)
            rows.append(
                {
                    "user": f"writer{prefix}{user}",
                    "day": day + 1,
                    "post": " ".join(text),
                    "risk": "at risk" if at_risk else "control",
                    "topics": "food" if eats else "none",
                    "weather": "wet" if wet else "dry",
                    "has_signal": has_signal,
                }
            )
    rng.shuffle(rows)
    return pd.DataFrame(rows).assign(row_id=[f"{prefix}{number}" for number in range(len(rows))])


def many_words(count=400):
    rng = random.Random(0)
    return ["".join(rng.choices("cdfgjklmpqstvwxyz", k=5)) for _ in range(count)]


def write_study(root, frame, tasks=("risk",), task_keys=None, **changes):
    book = {task: copy.deepcopy(TASKS[task]) | (task_keys or {}).get(task, {}) for task in tasks}
    (root / "codebook.yaml").write_text(yaml.safe_dump({"tasks": book}, sort_keys=False))
    frame.to_csv(root / "labelled.csv", index=False)
    return {
        "study": "users",
        "codebook": str(root / "codebook.yaml"),
        "labelled": str(root / "labelled.csv"),
        "results": str(root / "results"),
        "data": {"columns": {"order": "day"}},
        "folds": {"count": 3},
        "intervals": {"resamples": 200},
        "mixes": {"all": list(tasks)},
        "systems": {"words": {"kind": "tfidf", "mix": "all"}},
        "final": dict.fromkeys(tasks, "words"),
    } | changes
