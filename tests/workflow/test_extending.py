"""The examples of docs/development.md, added to a copy of the package with no edit but their registration."""

import json
import re
import shutil

import pandas as pd
import preloaded
import pytest
from sklearn.metrics import f1_score
from studies import REPOSITORY, StudyFolder, finish, write_inputs

from riskfold.combine.matching import one_fold

pytestmark = pytest.mark.xdist_group("extended")

REGISTRATIONS = [
    ("systems/registry.py", "systems.word_counts", "WordCounts"),
    ("combine/rules/registry.py", "combine.rules.balanced", "Balanced"),
]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    root = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(REPOSITORY / "src/riskfold", root / "src/riskfold")
    manual = (REPOSITORY / "docs/development.md").read_text()
    for path, code in re.findall(r"```python\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        (root / path).write_text(code)
    for path, module, name in REGISTRATIONS:
        registry = (
            (package / path)
            .read_text()
            .replace("\nfrom ", f"\nfrom riskfold.{module} import {name}\nfrom ", 1)
        )
        (package / path).write_text(registry.replace("] = [\n", f"] = [\n    {name},\n", 1))

    study = StudyFolder.of_workflow(root)
    write_inputs(root, 150)
    posts = pd.read_csv(root / "labelled.csv", keep_default_na=False)
    # With one label far commoner than the others, the new rule matters.
    posts[(posts["risk"] == "Low") | (posts.index % 3 == 0)].to_csv(root / "labelled.csv", index=False)
    config = {
        "study": "tiny",
        "codebook": "codebook.yaml",
        "folds": {"count": 2},
        "mixes": {"risk": ["risk"]},
    }
    config |= {"labelled": "labelled.csv", "unlabelled": "unlabelled.csv", "final": {"risk": "words"}}
    config["systems"] = {"words": {"kind": "word_counts", "mix": "risk"}}
    config["decisions"] = {"tasks": {"risk": {"rule": "balanced", "strength": 1}}}
    study.write("config.yaml", config)
    study.environment = preloaded.environment(root / "src")
    study.snakemake("all", "smoke", environment=study.environment)
    return study


def probabilities(study, split):
    table = pd.read_parquet(study.results / f"predictions/words/{split}/risk.parquet")
    return table.pivot_table("probability", "row_id", "label")


def test_the_new_kind_trains_scores_and_passes_smoke(extended):
    posts = pd.read_csv(extended.root / "labelled.csv", index_col="row_id")
    folds = pd.read_parquet(extended.results / "folds.parquet").set_index("row_id")["fold"]
    counts = json.loads((extended.results / "systems/words/fold0/model/counts.json").read_text())
    assert counts["risk"]["High"]["harbour"] == (posts["risk"][folds != 0] == "High").sum()
    assert set(probabilities(extended, "heldout").index) == set(posts.index)
    assert json.loads((extended.results / "smoke/systems/words.json").read_text())["seconds"] >= 0

    extended.edit("config.yaml", lambda config: config["systems"]["words"].update(smoothing=2))
    assert extended.planned_rules(environment=extended.environment)["train_model"] == 2


def test_the_new_rule_is_cross_fitted_and_named_in_the_table(extended):
    gold = pd.read_csv(extended.root / "labelled.csv", index_col="row_id")["risk"]
    folds = pd.read_parquet(extended.results / "folds.parquet").set_index("row_id")["fold"]
    stated = probabilities(extended, "heldout")
    answers = pd.concat(
        (stated[folds[stated.index] == fold] / (gold[folds != fold].value_counts() + 1)).idxmax(axis=1)
        for fold in (0, 1)
    )[gold.index]
    assert (answers != stated.idxmax(axis=1)[gold.index]).any()
    scores = pd.read_parquet(extended.results / "metrics.parquet").set_index(["system", "metric"])["value"]
    assert scores["words", "weighted_f1"] == pytest.approx(f1_score(gold, answers, average="weighted"))
    assert "divided by a power of its label's frequency" in (extended.results / "tables/risk.csv").read_text()


def test_both_answer_the_submission_and_predict(extended):
    counts = pd.read_csv(extended.root / "labelled.csv")["risk"].value_counts() + 1
    texts = pd.read_csv(extended.root / "unlabelled.csv", index_col="row_id")["post"].to_dict()
    table = one_fold(pd.read_parquet(extended.results / "predictions/words/unlabelled/risk.parquet"), texts)
    expected = (table.pivot_table("probability", "row_id", "label") / counts).idxmax(axis=1).to_dict()
    command = ["riskfold", "predict", extended.results, "unlabelled.csv", "--out", "out.csv"]
    finish(extended.start(*command, environment=extended.environment))
    for path in (extended.results / "submission.csv", extended.root / "out.csv"):
        assert pd.read_csv(path, index_col="row_id")["risk"].to_dict() == expected
