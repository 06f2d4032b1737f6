import pandas as pd
from studies import StudyFolder


def test_one_job_pools_all_tasks_and_a_table_can_be_asked_for_by_its_name(tmp_path):
    systems = {mix: {"kind": "majority", "mix": mix} for mix in ("risk", "all")}
    study = StudyFolder.small(
        tmp_path,
        "no model",
        backbones={},
        grid=[],
        systems=systems,
        ensembles={"both": {"members": list(systems)}},
        unlabelled="unlabelled.csv",
        final={"risk": "all", "factors": "all"},
    )
    pooled = sorted(job[1:] for job in study.planned() if job[0].startswith("pool"))
    assert pooled == [("all", "heldout"), ("all", "unlabelled"), ("both", "heldout"), ("risk", "heldout")]

    risk, factors = (
        study.results / f"predictions/all/heldout/{task}.parquet" for task in ("risk", "factors")
    )
    study.snakemake(risk.relative_to(study.root))
    assert [path.name for path in study.results.glob("systems/*")] == ["all"]
    before = pd.read_parquet(factors)
    factors.write_bytes(factors.read_bytes()[:-9])
    study.snakemake(factors.relative_to(study.root))
    pd.testing.assert_frame_equal(pd.read_parquet(factors), before)
    assert len(before) == 48 * 3
