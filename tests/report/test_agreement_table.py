"""A study's annotators beside its systems."""

import contextlib

import in_process
import pandas as pd
import pytest
import yaml
from planted import LEVELS
from sklearn.metrics import cohen_kappa_score

from riskfold.analysis.commands.agree import agreement_report
from riskfold.core.errors import Refusal
from riskfold.plan.prepare import prepare
from riskfold.report import catalogue
from riskfold.run.jobs import report as report_jobs
from riskfold.run.jobs import tables as table_jobs

TABLE = "study/agreement"


@pytest.fixture
def config(tmp_path):
    config = in_process.write_study(tmp_path, intervals={"resamples": 200}, unlabelled=None, test=None)
    gold = pd.read_csv(tmp_path / "labelled.csv")
    gold[:80].rename(columns={"risk": "mine"}).to_csv(tmp_path / "ann.csv", index=False)
    in_process.noisy(gold, 5)[30:].to_csv(tmp_path / "bo.csv", index=False)
    return config | {
        "annotators": [{"file": "ann.csv", "columns": {"risk": "mine"}}, "bo.csv"],
        "systems": {"first": config["systems"]["first"]},
        **{"ensembles": {}, "comparisons": [], "final": {"risk": "first"}},
    }


@pytest.mark.parametrize(("metric", "title"), [("phrase_f1", "Phrase F1"), ("char_f1", "Character F1")])
def test_the_table_has_what_the_command_gives_and_each_systems_kappa(tmp_path, config, metric, title):
    book = yaml.safe_load((tmp_path / "codebook.yaml").read_text())
    book["tasks"]["evidence"]["metric"] = metric
    (tmp_path / "codebook.yaml").write_text(yaml.safe_dump(book, sort_keys=False))
    plan = in_process.run(tmp_path, config, pages=False)
    with contextlib.chdir(tmp_path):
        expected = agreement_report(plan.study.annotators, plan.codebook)["tasks"]
    # The job reads the frozen copy.
    (tmp_path / "bo.csv").unlink()
    scoreboard = table_jobs.read_scoreboard(plan, report_jobs._read_further(plan))
    table = catalogue.further_tables(plan)[TABLE](scoreboard)
    rows = {name: [getattr(cell, "value", cell) for cell in cells] for name, *cells in table.rows}

    risk, factors = expected["risk"], expected["factors"]
    assert rows["risk, weighted F1: 2 annotators"] == pytest.approx(
        [50, risk["weighted_f1"], risk["qwk"], risk["ordinal_alpha"]]
    )
    assert rows["factors, macro F1: 2 annotators"][1:] == pytest.approx(
        [factors[key] for key in ("macro_f1", "kappa", "alpha")]
    )
    assert rows[f"evidence, {title}: 2 annotators"][1:] == [
        pytest.approx(expected["evidence"][metric]),
        None,
        None,
    ]
    gold, said = (pd.read_csv(tmp_path / name)["risk"] for name in ("labelled.csv", "first_labelled.csv"))
    kappa = cohen_kappa_score(gold, said, labels=list(LEVELS), weights="quadratic")
    assert rows["risk, weighted F1: first"][:3] == pytest.approx(
        [120, scoreboard.main("first", "risk").value, kappa]
    )
    assert not any(private in str(table) for private in ("P000", "writer", "quokka", ".csv"))


def test_the_annotators_files_rerun_only_the_report(tmp_path, config, monkeypatch):
    monkeypatch.chdir(tmp_path)
    without, before = (
        prepare(keys, may_download=False).plan for keys in (config | {"annotators": []}, config)
    )
    pd.read_csv("bo.csv").assign(risk="Low").to_csv("bo.csv", index=False)
    plans = without, before, prepare(config, may_download=False).plan
    assert len({plan.tables_job().digest for plan in plans}) == 1
    assert len({plan.report_job().digest for plan in plans}) == 3
    assert TABLE not in catalogue.further_tables(without)
    with pytest.raises(Refusal, match="annotators: Agreement needs two"):
        prepare(config | {"annotators": ["bo.csv"]}, may_download=False)
