"""The systems of the public studies that need no model, on the real posts."""

import csv

import pandas as pd
import pytest
from published import PUBLISHED
from sklearn.metrics import f1_score


def run(workflow, study, labelled, not_run):
    config = [f"labelled={labelled}", "results=results/tiny", f"not_run={not_run}"]
    workflow.snakemake("--configfile", f"workflow/studies/{study}.yaml", "--config", *config)
    (details,) = workflow.results.glob("tables/details/*.csv")
    with details.open() as file:
        return {row["system"]: row for row in csv.DictReader(file)}


def test_the_cssrs_study_regenerates_the_published_table(workflow, real_data):
    labelled = real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv"
    rows = run(workflow, "cssrs", labelled, "your-model,smollm2-135m,distilroberta,tfidf")
    columns = ["accuracy", "weighted F1", "QWK", "Spearman", "MAE", "MSE"]
    for model, (count, *values) in PUBLISHED.items():
        row = rows[f"{model} (own file)"]
        assert [row[name] for name in ["posts", *columns]] == [str(count), *(f"{one:.4f}" for one in values)]

    # Beside our systems, each is scored on the study's posts and labels, paired here by their address.
    gold = pd.read_csv(labelled).set_index("url")["severity"]
    for model in PUBLISHED:
        answers = pd.read_csv(labelled.with_name(f"labeled_posts_{model}.csv")).set_index("url")
        said = answers[f"{model}_label"].reindex(gold.index).dropna()
        assert int(rows[model]["posts"]) == len(said)
        expected = f1_score(gold[said.index], said, average="weighted")
        assert float(rows[model]["weighted F1"]) == pytest.approx(expected, abs=5e-5)
    assert rows["trained"]["accuracy"] == rows["tfidf"]["accuracy"] == "not run"


def test_tfidf_beats_the_majority_on_the_gaur_study(workflow, real_data):
    labelled = real_data / "gaur/500_Reddit_users_posts_labels.csv"
    workflow.edit("workflow/studies/gaur.yaml", lambda config: config.update(folds={"count": 2}))
    rows = run(workflow, "gaur", labelled, "[]")
    commonest = pd.read_csv(labelled)["Label"].value_counts(normalize=True).max()
    assert float(rows["majority"]["accuracy"]) == pytest.approx(commonest)
    assert float(rows["tfidf"]["accuracy"]) > commonest + 0.05
    assert rows["tfidf"]["posts"] == "500"
