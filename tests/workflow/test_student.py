"""A student that stores its model, and `refit`, through Snakemake."""

import json
import shutil

import pandas as pd
from planted import planted_posts
from studies import StudyFolder

from riskfold.api.files import Options, predict_file


def test_a_refitted_student_waits_for_its_teacher_and_reruns_with_it(tmp_path, tiny_model):
    systems = {
        "words": {"kind": "tfidf", "mix": "risk"},
        "small": {"backbone": "tiny", "mix": "all", "teacher": "words"},
    }
    final = dict.fromkeys(["risk", "evidence"], "small")
    study = StudyFolder.small(
        tmp_path, tiny_model(), grid=[], systems=systems, final=final, refit=True, transfer="transfer.csv"
    )
    transfer = planted_posts(10, seed=4, prefix="U")
    transfer.assign(post=transfer["post"] + " anew").to_csv(tmp_path / "transfer.csv", index=False)

    planned = study.planned()
    # Without the target `all`.
    assert study.jobs_left().total() == len(planned) - 1
    trainings = {job for job in planned if job[0] == "train"}
    assert trainings == {("train", "small", fold) for fold in "012"}
    # No rule is fitted, so the predictor needs only the refitted models.
    study.snakemake("results/tiny/predictor.json")
    record = json.loads((study.results / "systems/small/fold2/training.json").read_text())
    assert record["examples"] == {"risk": 48 + 10, "evidence": 48, "factors": 48}
    predict_file(study.results, tmp_path / "unlabelled.csv", tmp_path / "out.csv", Options())
    assert pd.read_csv(tmp_path / "out.csv")["risk"].count() == 60

    assert study.status()["small", 2]["state"] == "done"
    shutil.rmtree(study.results / "systems/words/fold2")
    assert study.status()["small", 2]["cause"] == "its teacher answers again"
    assert study.planned_gpu_jobs("results/tiny/predictor.json") == {("train", "small", "2")}


def test_a_refitted_strong_study_matches_the_rules_of_all_three_tasks(tmp_path, tiny_model):
    study = StudyFolder.small(tmp_path, tiny_model(), preset="strong", refit=True)
    assert ("score", "tiny_all", "2", "reference") in study.planned()
    study.snakemake("results/tiny/predictor.json")
    rules = json.loads((study.results / "predictor.json").read_text())["rules"]
    assert [task for task in ("risk", "evidence", "factors") if not rules[task]["is_matched"]] == []
    predict_file(study.results, tmp_path / "unlabelled.csv", tmp_path / "out.csv", Options())
    assert pd.read_csv(tmp_path / "out.csv")["evidence"].nunique() > 1
    assert study.planned("results/tiny/predictor.json") == []
