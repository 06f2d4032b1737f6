"""A metric, a table, a figure or a rule that is added at its one place shows up everywhere."""

import json
import re
import subprocess
import sys
from unittest import mock

import pandas as pd
import pytest
from in_process import run, table, write_study

from riskfold.combine.rules.base import SpansRule
from riskfold.combine.rules.registry import RULES
from riskfold.core.codebook import ChoiceTask
from riskfold.core.metrics import METRICS, NON_NEGATIVE, metric
from riskfold.plan.targets import any_report_files, report_outputs, table_files
from riskfold.report import catalogue, conditions

pytestmark = pytest.mark.xdist_group("additions")


def letters(tally):
    """The mean length of an answer."""
    return tally.mean([len(answer) for answer in tally.answers])


def answered(scoreboard, task):
    rows = [[name, scoreboard.main(name, task).n] for name in scoreboard.heldout.answering(task)]
    return scoreboard.table(f"{task}: posts answered.", ["system", "posts"], rows, [])


def bars(figure, scoreboard, task):
    figure.add_subplot().bar(*answered(scoreboard, task).columns)
    return []


def new_posts(scoreboard):
    rows = [[split, len(posts)] for split, posts in scoreboard.further.posts.items()]
    return scoreboard.table("New posts.", ["file", "posts"], rows, [])


class Opening(SpansRule):
    """Quotes the start of each post. Its length tells which folds the rule was fitted to."""

    name, learns = "opening", True

    def learn(self, table, gold):
        return {"letters": int(sum(table["fold"].unique()))}

    def locate(self, table):
        return pd.Series({row_id: [(0, "x" * self.fitted["letters"])] for row_id in table["row_id"]})

    def describe(self):
        return "Each post's opening."


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    task_table = catalogue.TaskTable("answered", conditions.is_choice, answered, {"bars": bars})
    study_table = catalogue.StudyTable("study/new", conditions.always, new_posts, needs_further=True)
    with (
        mock.patch.dict(METRICS),
        mock.patch.dict(RULES, opening=Opening),
        mock.patch.object(catalogue, "TASK_TABLES", [*catalogue.TASK_TABLES, task_table]),
        mock.patch.object(catalogue, "STUDY_TABLES", [*catalogue.STUDY_TABLES, study_table]),
    ):
        metric("letters", "letters per answer", NON_NEGATIVE, "choice", can_be_main=True)(letters)
        root = tmp_path_factory.mktemp("extended")
        comparison = {"systems": ["first", "second"], "task": "risk", "metric": "letters"}
        decisions = {"tasks": {"evidence": {"rule": "opening"}}}
        yield run(root, write_study(root, comparisons=[comparison], decisions=decisions))


def test_a_new_metric_is_scored_shown_compared_and_can_be_the_main_one(extended):
    expected = pd.read_csv(extended.folder.root.parent / "first_labelled.csv")["risk"].str.len().mean()
    stored = pd.read_parquet(extended.folder.metrics).set_index(["system", "metric"]).sort_index()
    ((value, low, high),) = stored.loc[[("first", "letters")], ["value", "low", "high"]].to_numpy()
    assert value == pytest.approx(expected)
    assert 1 < low < value < high
    assert table(extended, "details/risk")["first"]["letters per answer"] == f"{expected:.4f}"
    assert "risk, letters per answer" in table(extended, "study/test")
    assert "risk, letters per answer: first vs second" in table(extended, "study/comparisons")
    assert "{score/first/risk/letters}" in extended.folder.macros.read_text()
    page = extended.folder.report.read_text()
    assert ">letters per answer</button></th>" in page
    assert '<dd id="term-letters-per-answer">The mean length of an answer.</dd>' in page
    assert ChoiceTask(kind="choice", labels=["a", "b"], prompt="{post}", metric="letters").metric == "letters"


def test_new_tables_and_figures_are_planned_written_reported_and_retired(extended):
    folder = extended.folder
    written = {path for part in ("tables", "figures") for path in (folder.root / part).rglob("*.*")}
    planned = {*table_files(extended), *report_outputs(extended), folder.tables_record}
    assert written <= planned
    assert all(path.exists() for path in planned)
    assert folder.table("answered/risk", "tex") in table_files(extended)
    assert folder.table("answered/factors", "tex") not in planned
    of_report = {folder.table("study/new", "md"), folder.figure("bars/risk", "pdf")}
    assert of_report <= {*report_outputs(extended)} & {*any_report_files(extended)}
    assert "answered/risk" in catalogue.any_heldout_tables(extended.codebook)
    assert table(extended, "answered/risk")["second"]["posts"] == "110"
    assert table(extended, "study/new")["test"]["posts"] == "45"
    page = folder.report.read_text()
    assert "<h3>risk: posts answered.</h3>" in page
    assert '<img alt="A plot of the table above: risk: posts answered."' in page
    assert "<h3>New posts.</h3>" in page


def test_the_page_of_errors_marks_what_each_fold_s_fitted_rule_quotes(extended):
    page = extended.folder.errors_page.read_text()
    data = json.loads(re.search(r'application/json"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    (evidence,) = (task for task in data["tasks"] if task["name"] == "evidence")
    expected = [[[0, 0 + 1 + 2 - fold]] for fold in extended.posts("heldout")["fold"]]
    assert dict(evidence["answers"])["first"]["places"] == expected


def test_no_number_of_votes_counts_as_used_under_another_rule(extended):
    rows = table(extended, "consensus/evidence")
    assert {name: row["per post"] for name, row in rows.items() if "(used)" in name} == {
        "opening (used)": "1.0000"
    }


def test_naming_the_files_loads_no_slow_library():
    code = "import sys, riskfold.plan.targets; print(*{'matplotlib', 'scipy', 'torch'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).split()
