import shutil

import pandas as pd
import pytest
from studies import KILL_AT_TRAINING, StudyFolder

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


def test_a_forced_fold_is_still_due_after_the_run_is_killed(study):
    kill = study.preloaded_with(KILL_AT_TRAINING)
    study.snakemake("--forcerun", "results/tiny/folds/1.parquet", environment=kill, status=-9)
    study.snakemake("--unlock")
    assert study.planned_gpu_jobs() == jobs_of(folds="1")


def test_a_lost_adapter_shows_in_the_status_and_for_the_target_final(study):
    (study.results / "systems/tiny_all/fold1/adapter_model.safetensors").unlink()
    assert study.status()["tiny_all", 1]["cause"] == "a file is missing or damaged"
    assert study.planned_gpu_jobs("final") == jobs_of(["tiny_all"], "1")


def test_a_deleted_fold_is_rebuilt(study):
    shutil.rmtree(study.results / "systems/tiny_risk/fold0")
    assert study.planned_gpu_jobs() == jobs_of(["tiny_risk"], "0")
    (study.results / "folds/0.parquet").unlink()
    assert study.planned_gpu_jobs() == jobs_of(folds="0")


def test_forcing_the_score_rule_retrains_nothing(study):
    assert study.planned_gpu_jobs("--forcerun", "score") == {job for job in jobs_of() if job[0] == "score"}


def test_a_new_backbone_mix_or_seed_trains_only_the_new_systems(study):
    def grow(config):
        config["backbones"]["other"] = config["backbones"]["tiny"] | {"quantisation": "none"}
        config["mixes"]["factors"] = ["factors"]
        config["grid"] = [
            {"backbones": ["tiny"], "mixes": ["risk", "all", "factors"]},
            {"backbones": ["other"], "mixes": ["risk"]},
            {"backbones": ["tiny"], "mixes": ["risk"], "seeds": [42, 7]},
        ]

    study.edit("config.yaml", grow)
    assert study.planned_gpu_jobs() == jobs_of(["tiny_factors", "other_risk", "tiny_risk_seed7"])


def test_a_large_copied_data_file_and_a_moved_folder_rerun_nothing(study, tmp_path_factory):
    pd.read_csv(study.root / "labelled.csv").assign(notes="x" * 5000).to_csv(study.root / "copy.csv")
    assert (study.root / "copy.csv").stat().st_size > 1_000_000
    study.edit("config.yaml", lambda config: config.update(labelled="copy.csv"))
    for adapter in study.results.glob("systems/*/*/*.safetensors"):
        adapter.touch()
    moved = StudyFolder(study.root.rename(tmp_path_factory.mktemp("elsewhere") / "moved"))
    assert moved.planned() == []
    assert moved.planned("--config", f"results={moved.results}") == []


def test_the_target_final_skips_systems_that_the_submission_does_not_need(study):
    assert study.planned_gpu_jobs("final", "--config", "results=new") == jobs_of(["tiny_all"])
    assert "needs unlabelled posts" in study.snakemake("final", "--config", "unlabelled=", status=2)


@pytest.mark.parametrize("metadata_lost", [False, True])
def test_a_changed_label_prompt_or_rate_reruns_what_it_affects(study, metadata_lost):
    if metadata_lost:
        shutil.rmtree(study.root / ".snakemake")
        assert study.planned() == []
    first = pd.read_parquet(study.results / "folds.parquet").set_index("row_id")["fold"]["P00000"]

    def correct(posts):
        posts.loc[0, "risk"] = "Low" if posts.loc[0, "risk"] != "Low" else "High"

    def slow_down(config):
        config["mixes"]["risk"] = {"tasks": ["risk"], "training": {"learning_rate": 1e-5}}

    def reword(book):
        book["tasks"]["evidence"]["prompt"] = "Quote.\n{post}"

    for name, change, expected, cause in [
        ("labelled.csv", correct, jobs_of(folds=str(1 - first)), "changed: data.risk"),
        ("config.yaml", slow_down, jobs_of(["tiny_risk"]), "changed: training.learning_rate"),
        ("codebook.yaml", reword, jobs_of(["tiny_all"]), "changed: prompts.evidence"),
    ]:
        original = (study.root / name).read_bytes()
        study.edit(name, change)
        assert study.planned_gpu_jobs() == expected
        stale = {key: fold["cause"] for key, fold in study.status().items() if fold["state"] == "stale"}
        assert stale == {(job[1], int(job[2])): cause for job in expected}
        (study.root / name).write_bytes(original)


def test_new_unlabelled_posts_retrain_nothing(study):
    study.drop_first_row("unlabelled.csv")
    assert study.planned_gpu_jobs() == {("score", "tiny_all", fold, "unlabelled") for fold in "01"}


def test_settings_downstream_of_the_models_need_no_gpu_job(study):
    shutil.rmtree(study.root / ".snakemake")

    def change(config):
        config.update(
            tables={"digits": 2}, decisions={"rule": "half", "min_votes": 1}, notice="Draft & 100% invented"
        )
        config["backbones"]["tiny"].update(token_budget=99, resources={"threads": 7, "train_minutes": 5})
        config["ensembles"] = {"renamed": {"members": ["tiny_all", "tiny_risk"]}}

    study.edit("config.yaml", change)
    assert set(study.planned_rules()) == {
        "pool",
        "metrics",
        "tables",
        "submission",
        "report",
        "predictor",
        "all",
    }
    study.snakemake()
    assert r"Draft \& 100\% invented" in (study.results / "tables/final.tex").read_text()
    assert (pd.read_parquet(study.results / "thresholds.parquet")["cutoff"] == 0.5).all()
    assert study.planned() == []


def test_a_run_of_some_targets_leaves_no_result_that_no_longer_fits(study):
    published = {"submission.csv", "metrics.parquet", "tables/final.md"}

    def left_after(*arguments):
        study.snakemake(*arguments)
        return {name for name in published if (study.results / name).exists()}

    assert left_after("partial", "--config", "unlabelled=") == published
    study.edit("config.yaml", lambda config: config.update(decisions={"rule": "half"}))
    assert left_after("partial", "--config", "unlabelled=") == published - {"submission.csv"}
    assert left_after("final") == {"submission.csv"}
    assert all((study.results / "stale" / name).exists() for name in published)


def test_a_failed_system_blocks_nothing_else_and_leaves_no_old_number_in_the_tables(study):
    def break_one(config):
        config["mixes"]["risk"] = {"tasks": ["risk"], "training": {"learning_rate": 1e30}}
        config["final"]["risk"] = "both"

    study.edit("config.yaml", break_one)
    shutil.rmtree(study.results / "systems/tiny_all/fold1/heldout")
    output = study.snakemake("--retries", "1", status=1)
    assert "Not tried again in this run" in output

    status = study.status()
    assert [fold["state"] for fold in status.values()] == ["failed", "failed", "done", "done"]
    assert "is not finite" in status["tiny_risk", 0]["cause"]
    assert "is not finite" in (study.root / status["tiny_risk", 0]["log"]).read_text()
    assert set(pd.read_parquet(study.results / "metrics.parquet")["system"]) == {"tiny_all"}
    assert (
        "Partial: left out for lack of a fold: tiny_risk, both."
        in (study.results / "tables/risk.md").read_text()
    )
    assert not (study.results / "tables/final.md").exists()
    for name in (
        "submission.csv",
        "report.html",
        "macros.tex",
        "predictor.json",
        "figures/intervals/risk.pdf",
    ):
        assert not (study.results / name).exists()


def test_a_system_that_lacks_one_fold_is_left_out_until_it_has_it(study, tmp_path_factory):
    whole = (study.results / "tables/risk.md").read_text()
    fold = study.results / "systems/tiny_risk/fold1"
    aside = fold.rename(tmp_path_factory.mktemp("aside") / "fold1")
    study.snakemake("partial")
    assert "tiny_risk" not in set(pd.read_parquet(study.results / "metrics.parquet")["system"])
    assert study.status()["tiny_risk", 1]["state"] == "pending"
    aside.rename(fold)
    assert not study.planned_gpu_jobs()
    study.snakemake("results/tiny/tables/risk.md")
    assert (study.results / "tables/risk.md").read_text() == whole


def test_jobs_that_parse_the_workflow_again_get_the_stored_plan(study):
    (plan,) = study.results.glob("plans/*.json")
    study.edit("config.yaml", lambda config: config["training"].update(epochs=1))
    (study.root / "labelled.csv").unlink()
    assert study.planned("--configfile", plan) == []
