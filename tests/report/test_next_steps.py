"""The commands that the demo's report gives under "What to do next" run as they are written."""

import shlex

import pandas as pd
import preloaded
from studies import REPOSITORY, StudyFolder, finish


def without_the_language_model(config):
    for key in ("backbones", "grid", "training", "ensembles", "comparisons"):
        del config[key]
    config |= {"final": {"risk": "tfidf", "factors": "tfidf"}, "intervals": {"resamples": 100}}


def test_each_command_runs_and_makes_what_the_page_names(tmp_path, visit):
    study, results = StudyFolder.of_workflow(tmp_path), tmp_path / "results/demo"
    study.edit("config.yaml", without_the_language_model)
    study.snakemake()
    shown = visit(results / "report.html").locator("#next code").all_inner_texts()
    commands = [words for words in map(shlex.split, shown) if words[0] in ("snakemake", "riskfold")]
    assert [words[1] for words in commands] == ["errors", "predict", "init"]
    for words in commands:
        finish(study.start(*words, environment=preloaded.environment()))
    errors_page, tutorial = (text for text in shown if " " not in text)
    assert (results / errors_page).exists() and (REPOSITORY / tutorial).exists()
    assert len(pd.read_csv(tmp_path / "predicted.csv")) == len(
        pd.read_csv(tmp_path / "workflow/demo/unlabelled.csv")
    )
    assert (tmp_path / "my-study/config.yaml").exists()
