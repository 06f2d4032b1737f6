"""Real posts, and a TF-IDF study that has only some of them."""

import numpy as np
import pandas as pd
import yaml
from in_process import run

EMPATHY = {"warmth": "emotional-reactions", "understanding": "interpretations", "exploration": "explorations"}
EMOTIONS = ["admiration", "amusement", "curiosity", "gratitude", "love", "neutral"]


def epitome(data):
    """The replies, with a choice and a checklist. Those to one post count as one user's."""
    files = {
        label: pd.read_csv(data / f"epitome/{name}-reddit.csv", keep_default_na=False)
        for label, name in EMPATHY.items()
    }
    first = files["warmth"]
    posts = pd.DataFrame(
        {"user": first["sp_id"], "post": first["response_post"], "topic": first["seeker_post"]}
    )
    posts["reaction"] = first["level"].map(dict(enumerate(["none", "weak", "strong"])))
    posts["empathy"] = [[label for label in EMPATHY if files[label]["level"][row]] for row in first.index]
    tasks = {"reaction": ("choice", ["none", "weak", "strong"]), "empathy": ("checklist", list(EMPATHY))}
    return posts.drop_duplicates("post"), tasks


def goemotions(data, count=8000):
    """The first comments, with six of the commonest labels."""
    names = (data / "goemotions/labels.txt").read_text().split()
    posts = pd.read_csv(data / "goemotions/train.tsv", sep="\t", names=["post", "labels", "user"], dtype=str)
    given = [{names[int(code)] for code in codes.split(",")} for codes in posts.pop("labels")]
    posts["emotions"] = [[label for label in EMOTIONS if label in labels] for labels in given]
    return posts.drop_duplicates("post")[:count], {"emotions": ("checklist", EMOTIONS)}


def study_of_some(root, posts, tasks, seed, labelled=1500, **changes):
    """The config of a finished study of that many users' posts, and the posts that it has not seen."""
    users = np.random.default_rng(seed).permutation(posts["user"].unique())[:labelled]
    posts = posts.set_axis([f"p{row:05}" for row in posts.index]).rename_axis("row_id")
    is_labelled = posts["user"].isin(users)
    posts.loc[is_labelled, ["user", "post", *tasks]].to_csv(root / "labelled.csv")
    book = {
        name: {"kind": kind, "labels": labels, "prompt": "{post}"} for name, (kind, labels) in tasks.items()
    }
    (root / "codebook.yaml").write_text(yaml.safe_dump({"tasks": book}, sort_keys=False))
    config = {
        "study": "shifted",
        "codebook": "codebook.yaml",
        "results": str(root / "results"),
        "labelled": "labelled.csv",
        "data": {"columns": {"user": "user"}},
        "mixes": {"all": list(tasks)},
        "systems": {"tfidf": {"kind": "tfidf", "mix": "all"}},
        "final": dict.fromkeys(tasks, "tfidf"),
    } | changes
    run(root, config, pages=False)
    return config, posts[~is_labelled]
