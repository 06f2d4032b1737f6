"""Three rounds of annotation and a sample for prevalence, through the real Snakemake and commands."""

from itertools import product

import pandas as pd
import pytest
from annotators import annotate
from readings import counting_reads, pairs_read
from studies import StudyFolder, finish, tiny_config

from riskfold.core.codebook import load_codebook
from riskfold.data.cells.offsets import stored_text


@pytest.fixture
def posts(real_data):
    posts = pd.read_csv(real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv", dtype=str)
    posts = posts[posts["content"].str.len() < 300][:240]
    return posts.set_axis([f"p{row}" for row in posts.index]).rename_axis("row_id")


def test_rounds_from_no_labels_keep_their_folds_and_read_no_post_twice(tmp_path, tiny_model, posts):
    study = StudyFolder.of_workflow(tmp_path)
    posts[["author", "content"]].to_csv(tmp_path / "pool.csv")
    config = tiny_config(
        tiny_model("bert-nli"),
        codebook="cssrs",
        labelled=[],
        unlabelled=None,
        preset="strong",
        intervals={"resamples": 100},
        mixes={"all": ["severity"]},
        grid={"kind": "probe", "backbones": ["tiny"], "mixes": ["all"]},
        ensembles={},
        final={"severity": "tiny_all"},
    )
    counting = counting_reads(study)

    def sample(out, *options):
        arguments = "riskfold", "sample", "results/tiny", "pool.csv", "--count", 30, "--out", out, *options
        finish(study.start(*arguments, environment=counting))
        assert (tmp_path / out).stat().st_mode & 0o077 == 0
        return annotate(tmp_path / out, posts[["severity"]]).name

    def run(*targets):
        study.write("config.yaml", config)
        return study.snakemake(*targets, environment=counting)

    run()
    folds = {}
    for number, out in enumerate(["one.csv", "two.json", "three.jsonl"], 1):
        config["labelled"].append(sample(out))
        said = run(*["results/tiny/predictor.json"] * (number < 3))
        now = dict(pd.read_parquet(study.results / "folds.parquet").to_numpy())
        assert folds.items() < now.items() and len(now) == 30 * number
        folds = now
    assert "60 labelled post(s) keep their folds, and 30 new one(s) join them." in said
    assert pd.read_csv(study.results / "tables/rounds/severity.csv")["labelled posts"].tolist() == [
        0,
        30,
        60,
        90,
    ]
    assert "Score by round" in (study.results / "report.html").read_text()

    read = pairs_read(study)
    statements = list(filter(None, load_codebook("cssrs").tasks["severity"].statements.values()))
    assert set(read.values()) == {1}
    # Counted, so that a failure quotes no post.
    unread = len(set(product(posts["content"][list(folds)].map(stored_text), statements)) - read.keys())
    assert unread == 0

    config["corpus"] = {"files": "pool.csv"}
    run("corpus")
    config["corpus"]["labelled"] = sample("four.csv", "--for", "prevalence")
    study.write("config.yaml", config)
    assert study.planned_rules("corpus").keys() == {"corpus_summary", "corpus"}
    run("corpus")
    table = pd.read_csv(study.results / "tables/prevalence.csv")
    assert table["label"].tolist()[-1] == "high risk (3, 4, 5, 6)" and (table["labelled"] == 30).all()
