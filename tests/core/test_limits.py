import json

import pandas as pd
import pytest
from planted import CODEBOOK
from studies import REPOSITORY, tiny_config

from riskfold.core import limits
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml
from riskfold.data.corpus.read import read_posts
from riskfold.data.files.sheets import MAX_COLUMNS
from riskfold.data.settings import Folds
from riskfold.data.splits.folds import read_folds
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


def names(count):
    return [f"n{number}" for number in range(count)]


def grid(seeds, **keys):
    return {"grid": {"backbones": ["tiny"], "mixes": ["risk", "all"], "seeds": list(range(seeds)), **keys}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (grid(100_000), "grid.seeds: 100,000 entries"),
        (grid(100, variants={name: {} for name in names(99)}), "20,000 systems"),
        ({"ensembles": {name: {"members": ["a", "b"]} for name in names(1001)}}, "1,001 ensembles"),
        ({"comparisons": [["a", "b"]] * 100_000}, "comparisons: 100,000 entries"),
        (grid(51), "10,200 systems times folds"),
    ],
)
def test_a_study_past_a_limit_is_refused(changes, message):
    with pytest.raises(Refusal, match=f"{message} are more than the limit"):
        Lineup(Study.parse(tiny_config(**changes), "It"), Codebook(**CODEBOOK)).check_fold_count(100)


@pytest.mark.parametrize(("tasks", "labels"), [(101, 2), (1, 1001), (1, 100_000)])
def test_a_codebook_past_a_limit_is_refused(tasks, labels):
    task = {"kind": "checklist", "prompt": "{post}", "labels": names(labels)}
    with pytest.raises(Refusal, match="more than the limit"):
        Codebook.parse({"tasks": dict.fromkeys(names(tasks), task)}, "It")


def test_a_huge_config_is_not_parsed(tmp_path):
    (tmp_path / "config.yaml").write_text("- 1\n" * limits.MAX_YAML_BYTES)
    with pytest.raises(Refusal, match="limit of 2 MiB"):
        read_yaml(tmp_path / "config.yaml")


def test_a_fold_table_has_the_limit_of_drawn_folds(tmp_path, cup):
    posts = pd.DataFrame({"user": range(101), "fold": range(101)}, index=pd.Index(names(101), name="row_id"))
    posts.to_csv(tmp_path / "folds.csv")
    with pytest.raises(Refusal, match="101 folds are more than the limit of 100"):
        read_folds(tmp_path / "folds.csv", posts, Folds(), cup, "row_id")


@pytest.mark.parametrize("separator", [",", "\t", None])
def test_a_file_with_too_many_columns_is_refused(tmp_path, cup, separator):
    header = [*names(100_000), "post"]
    path = tmp_path / ("wide.csv" if separator else "wide.jsonl")
    path.write_text(f"{separator.join(header) if separator else json.dumps(dict.fromkeys(header, 1))}\n" * 3)
    with pytest.raises(Refusal, match="more columns than the limit of 20,000"):
        read_posts(path, cup, [])


def test_commas_in_a_post_are_no_columns(tmp_path, cup):
    (tmp_path / "posts.csv").write_text("row_id\tpost\n1\t" + "a," * 2 * MAX_COLUMNS)
    assert len(read_posts(tmp_path / "posts.csv", cup, []).frame) == 1


def test_the_docs_state_each_limit():
    section = (REPOSITORY / "docs/config.md").read_text().partition("## Limits")[2]
    counts = [value for name, value in vars(limits).items() if name.isupper() and "BYTES" not in name]
    assert all(f": {count:,}\n" in section for count in counts)
