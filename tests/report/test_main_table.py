"""The tables of systems by tasks, and the tables that the findings link to."""

import csv
import re

import pandas as pd
import pytest
from in_process import run, table, write_study

from riskfold.report.text.sentences import plain
from riskfold.report.text.task_findings import TaskFindings
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("main_table")
COLUMNS = {
    "risk (weighted F1)": ("risk", "weighted_f1"),
    "evidence (Phrase F1)": ("evidence", "phrase_f1"),
    "factors (macro F1)": ("factors", "macro_f1"),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("main_table")
    config = write_study(root, intervals={"resamples": 100})
    config["test"] = {"file": config["test"], "systems": ["final", "tf_idf", "majority", "first"]}
    config["final"]["risk"] = "second"
    return run(root, config)


@pytest.mark.parametrize(
    ("name", "scores", "suffix"), [("main", "metrics", ""), ("test_main", "test_metrics", " (test)")]
)
def test_systems_are_rows_and_tasks_columns_and_the_best_is_bold(study, name, scores, suffix):
    stored = pd.read_parquet(study.folder.root / f"{scores}.parquet").set_index(["task", "metric", "system"])
    stored = stored.sort_index()
    rows, markdown = table(study, f"study/{name}"), study.folder.table(f"study/{name}", "md").read_text()
    assert {"tf_idf", "majority", "first", "second"} <= set(rows)
    printed = [line.split("|")[2:-1] for line in markdown.splitlines() if line.startswith("|")][2:]
    for place, (column, key) in enumerate(COLUMNS.items()):
        values = stored["value"].xs(key).reindex([system + suffix for system in rows])
        assert [row[column] for row in rows.values()] == ["" if pd.isna(x) else f"{x:.4f}" for x in values]
        assert ["**" in line[place] for line in printed] == list(values == values.max())


def test_the_main_table_leaves_the_rules_to_each_task_s_table(study):
    main, of_task = (study.folder.table(name, "md").read_text() for name in ("study/main", "factors"))
    assert "nested cross-validation" in of_task
    assert "nested cross-validation" not in main


def test_each_finding_links_to_a_table_that_holds_its_numbers(study):
    scoreboard, topics = read_scoreboard(study, _read_further(study)), set()
    for task in study.lineup.tasks:
        for finding in TaskFindings(scoreboard, task).findings():
            # A rank follows from the table's rows, and is in no cell.
            said = re.sub(r"of \d+ systems|\d+\w\w of \d+|F1", "", plain(finding.sentence))
            with study.folder.table(finding.table, "csv").open() as file:
                held = " ".join(cell for row in csv.reader(file) for cell in row)
            number = r"-?\d+(?:\.\d+)?"
            in_table = set(map(float, re.findall(number, held)))
            in_table |= {round(value, 4) for value in in_table}
            said = said.replace("p < 0.0001", "")
            assert set(map(float, re.findall(number, said))) <= in_table, (task, finding.topic)
            topics.add(finding.topic)
    assert topics == {"Best", "Margin", "Final", "Test", "Missed", "Screening", "Weakest"}
