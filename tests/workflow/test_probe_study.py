"""A study of probes through the real Snakemake: from a codebook with no labels to a learning curve."""

from collections import Counter
from itertools import product

import pandas as pd
import preloaded
import pytest
from planted import with_statements
from readings import counting_reads, pairs_read
from studies import StudyFolder, finish, tiny_config, write_inputs

from riskfold import Predictor

TASKS = ["risk", "factors"]


@pytest.fixture
def study(tmp_path, tiny_model):
    folder = StudyFolder.of_workflow(tmp_path)
    write_inputs(tmp_path, 60)
    folder.write("codebook.yaml", with_statements())
    config = tiny_config(
        tiny_model("bert-nli"),
        preset="strong",
        mixes={"all": TASKS},
        grid={"kind": "probe", "backbones": ["tiny"], "mixes": ["all"]},
        ensembles={},
        final=dict.fromkeys(TASKS, "tiny_all"),
    )
    folder.write("config.yaml", config)
    return folder


def run(study, *arguments):
    study.snakemake(*arguments, environment=counting_reads(study))


def pairs_of(study, *files):
    posts = {post for file in files for post in pd.read_csv(study.root / file)["post"]}
    statements = [text for task in TASKS for text in with_statements()["tasks"][task]["statements"].values()]
    return Counter(product(posts, statements))


def test_five_folds_and_a_learning_curve_read_each_post_once(study):
    def with_a_curve(config):
        config |= {"folds": {"count": 5}, "unlabelled": None, "corpus": "unlabelled.csv"}
        config["grid"]["user_shares"] = [0.25, 0.5, 0.75]

    study.edit("config.yaml", with_a_curve)
    rules = study.planned_rules()
    assert (rules["read"], rules["fit_to_states"], rules["score_states"]) == (1, 20, 20)
    run(study)
    assert pairs_read(study) == pairs_of(study, "labelled.csv")
    assert len(pd.read_csv(study.results / "tables/learning_curve/risk.csv")) == 4
    assert {path.stat().st_mode & 0o077 for path in study.results.glob("states/**/*")} == {0}
    assert study.planned() == []

    run(study, "corpus")
    assert pairs_read(study) == pairs_of(study, "unlabelled.csv") - pairs_of(study, "labelled.csv")
    assert len(list(study.results.rglob("states.safetensors"))) == 1

    def correct(posts):
        posts.loc[0, "factors"] = "['weather', 'food', 'travel']"

    study.edit("labelled.csv", correct)
    rules = study.planned_rules()
    assert (rules["read"], rules["fit_to_states"]) == (0, 16)


def test_a_study_without_labels_ranks_posts_and_later_labels_cost_no_reading(study):
    study.edit("config.yaml", lambda config: config.pop("labelled"))
    run(study)
    assert pairs_read(study) == pairs_of(study, "unlabelled.csv")
    assert not any(
        (study.results / name).exists() for name in ("metrics.parquet", "report.html", "submission.csv")
    )
    assert "no scores, tables or report" in study.snakemake("report", status=2)

    arguments = ["riskfold", "predict", study.results, "unlabelled.csv", "--out", "ranked.csv"]
    assert "unvalidated and uncalibrated" in finish(
        study.start(*arguments, environment=preloaded.environment())
    )
    ranked = pd.read_csv(study.root / "ranked.csv")
    assert set(ranked["caution"]) == {"unvalidated and uncalibrated"}
    assert list(ranked["risk p(high risk)"]) == pytest.approx(list(1 - ranked["risk p(Low)"]))
    assert ranked["risk p(high risk)"].nunique() > 50
    finish(
        study.start(
            "riskfold", "export", study.results, "--out", "bundle", environment=preloaded.environment()
        )
    )
    with pytest.warns(UserWarning, match="unvalidated and uncalibrated"):
        exported = Predictor.load(study.root / "bundle").predict(
            pd.read_csv(study.root / "unlabelled.csv")["post"]
        )
    assert list(exported["risk p(Low)"]) == pytest.approx(list(ranked["risk p(Low)"]), abs=0.02)

    study.edit("config.yaml", lambda config: config.update(labelled="answers.csv", unlabelled=None))
    run(study, "results/tiny/metrics.parquet")
    assert pairs_read(study) == Counter()
