import shutil

import pandas as pd
import pytest

pytestmark = pytest.mark.xdist_group("finished")


def jobs_of(systems=("tiny_risk", "tiny_all"), folds="01"):
    jobs = {job for s in systems for k in folds for job in [("train", s, k), ("score", s, k, "heldout")]}
    return jobs | {("score", "tiny_all", fold, "unlabelled") for fold in folds if "tiny_all" in systems}


def test_a_second_run_does_nothing_even_after_touching_files(study):
    for path in [*study.root.glob("*.csv"), *study.root.glob("*.yaml"), *study.root.glob("workflow/rules/*")]:
        path.write_text(path.read_text() + ("\n" if path.suffix == ".csv" else "\n# a comment\n"))
    assert "Nothing to be done" in study.snakemake()


def test_forcing_a_fold_reruns_that_fold_alone(study):
    assert study.planned_gpu_jobs("--forcerun", "results/tiny/folds/1.parquet") == jobs_of(folds="1")
    assert "MissingRuleException" in study.snakemake("-n", "-R", "results/tiny/folds/2.parquet", status=1)


def test_a_deleted_fold_is_rebuilt(study):
    shutil.rmtree(study.results / "systems/tiny_risk/fold0")
    assert study.planned_gpu_jobs() == jobs_of(["tiny_risk"], "0")


@pytest.mark.parametrize("metadata_lost", [False, True])
def test_a_changed_prompt_reruns_only_the_systems_that_use_it(study, metadata_lost):
    if metadata_lost:
        shutil.rmtree(study.root / ".snakemake")
        assert study.planned() == []
    study.edit("codebook.yaml", lambda book: book["tasks"]["evidence"].update(prompt="Quote.\n{post}"))
    assert study.planned_gpu_jobs() == jobs_of(["tiny_all"])


def test_a_corrected_label_keeps_the_folds_and_reruns_the_models_that_saw_it(study):
    first = pd.read_parquet(study.results / "folds.parquet").set_index("row_id")["fold"]["P00000"]

    def correct(posts):
        posts.loc[0, "risk"] = "Low" if posts.loc[0, "risk"] != "Low" else "High"

    study.edit("labelled.csv", correct)
    assert study.planned_gpu_jobs() == jobs_of(folds=str(1 - first))


def test_new_unlabelled_posts_retrain_nothing(study):
    study.edit("unlabelled.csv", lambda posts: posts.drop(index=0, inplace=True))
    assert study.planned_gpu_jobs() == {("score", "tiny_all", fold, "unlabelled") for fold in "01"}


def test_settings_downstream_of_the_models_need_no_gpu_job(study):
    shutil.rmtree(study.root / ".snakemake")

    def change(config):
        config.update(tables={"digits": 2}, decisions={"rule": "half"}, notice="Draft & 100% invented")
        config["backbones"]["tiny"].update(token_budget=99, resources={"threads": 7})

    study.edit("config.yaml", change)
    assert set(study.planned_rules()) == {"metrics", "tables", "submission", "all"}
    study.snakemake()
    assert r"Draft \& 100\% invented" in (study.results / "tables/final.tex").read_text()
    assert (pd.read_parquet(study.results / "thresholds.parquet")["cutoff"] == 0.5).all()
    assert study.planned() == []


def test_a_failed_retraining_never_yields_tables_from_the_old_predictions(study):
    study.edit("config.yaml", lambda config: config["training"].update(lora_modules=["no_such_layer"]))
    output = study.snakemake("results/tiny/systems/tiny_risk/fold0/training.json", status=1)
    assert "has no no_such_layer" in output
    output = study.snakemake("results/tiny/metrics.parquet", "--allowed-rules", "metrics", status=1)
    assert "stale" in output
    assert not (study.results / "metrics.parquet").exists()


def test_jobs_that_parse_the_workflow_again_get_the_stored_plan(study):
    (plan,) = study.results.glob("plans/*.json")
    study.edit("config.yaml", lambda config: config["training"].update(epochs=1))
    (study.root / "labelled.csv").unlink()
    assert study.planned("--configfile", plan) == []
