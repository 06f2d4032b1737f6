import contextlib

import pytest
import yaml
from in_process import run
from planted import CODEBOOK, labelled_table, planted_posts

from riskfold.plan.prepare import prepare


class Lab:
    """A TF-IDF study of planted posts, and a pool of further ones whose labels the annotators know."""

    def __init__(self, root):
        self.root = root
        (root / "codebook.yaml").write_text(yaml.safe_dump(CODEBOOK, sort_keys=False))
        posts = planted_posts(600)
        # Or many would be copies of each other.
        posts["post"] += [
            f" {number * 7919:x}a {number * 104729:x}b {number}c {number}d" for number in range(600)
        ]
        self.posts, self.gold = posts, labelled_table(600)[["risk", "evidence", "factors"]]
        self.write("first.csv", posts[:61])
        self.write("pool.csv", posts[["row_id", "anon_user_id", "post"]])
        self.config = {
            "study": "lab",
            "codebook": "codebook.yaml",
            "results": str(root / "results"),
            "labelled": ["first.csv"],
            "folds": {"count": 3},
            "intervals": {"resamples": 100},
            "mixes": {"labels": ["risk", "factors"], "all": ["risk", "evidence", "factors"]},
            "systems": {
                "tfidf": {"kind": "tfidf", "mix": "labels"},
                "floor": {"kind": "majority", "mix": "all"},
            },
            "final": {"risk": "tfidf", "factors": "tfidf"},
        }

    def write(self, name, frame):
        frame.to_csv(self.root / name, index=False)

    def prepare(self, **changes):
        with contextlib.chdir(self.root):
            return prepare(self.config | changes, may_download=False)

    def run(self, pages=False, **changes):
        return run(self.root, self.config | changes, pages)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
