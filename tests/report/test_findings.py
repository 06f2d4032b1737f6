"""The report's opening sentences, against `metrics.parquet` and the study's own files."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from in_process import run, table, write_study
from sklearn.metrics import f1_score

from riskfold.core.metrics import METRICS
from riskfold.report.render import pages
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.tables import main as main_tables
from riskfold.report.tables import scores as score_tables
from riskfold.report.text import findings
from riskfold.report.text.checklist import checklist
from riskfold.report.text.ranking import short_ranking
from riskfold.report.text.sentences import ordinal, plain
from riskfold.report.text.task_findings import TaskFindings
from riskfold.report.text.terms import Terms
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("findings")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """On risk, `good` and its twin tie. `absent` is not run, and the final system is one of the worse."""
    root = tmp_path_factory.mktemp("findings")
    config = write_study(root)
    gold = pd.read_csv(root / "labelled.csv")
    gold.assign(risk=gold["risk"].mask(gold.index % 10 == 0, "Low")).to_csv(root / "good.csv", index=False)

    def imported(file, mix):
        tasks = config["mixes"][mix]
        return {"kind": "imported", "mix": mix, "file": file, "columns": {task: task for task in tasks}}

    config["mixes"]["risk"] = ["risk"]
    config["systems"] = {
        "majority": {"kind": "majority", "mix": "labels"},
        "first": imported("first_labelled.csv", "all"),
        "second": imported("second_labelled.csv", "all"),
        "good": imported("good.csv", "labels"),
        "twin": imported("good.csv", "risk"),
        "absent": imported("good.csv", "all"),
    }
    for key in ("unlabelled", "test", "ensembles", "comparisons"):
        del config[key]
    config |= {"not_run": ["absent"], "final": {"risk": "second", "factors": "first"}}
    return run(root, config | {"intervals": {"resamples": 200}}, pages=False)


@pytest.fixture(scope="module")
def scoreboard(study):
    return read_scoreboard(study, _read_further(study))


@pytest.fixture
def stored(study):
    return pd.read_parquet(study.folder.metrics)


def answers(study, name):
    return pd.read_csv(study.folder.root.parent / f"{name}.csv", index_col="row_id")


def said(scoreboard, task):
    """By topic, without the marks."""
    found = TaskFindings(scoreboard, task).findings()
    return {finding.topic: re.sub("[†‡§]", "", plain(finding.sentence)) for finding in found}


def main_scores(stored, task, metric):
    rows = stored[(stored["task"] == task) & (stored["metric"] == metric) & (stored["system"] != "final")]
    return rows.set_index("system").sort_values("value", ascending=False, kind="stable")


def written(row):
    return f"{row['value']:.4f} [{row['low']:.4f}, {row['high']:.4f}]"


def with_score(scoreboard, stored, system, task, value):
    changed = stored.copy()
    changed.loc[(changed["system"] == system) & (changed["task"] == task), ["value", "low", "high"]] = value
    return Scoreboard(scoreboard.heldout, changed, scoreboard.notes, scoreboard.further)


def test_a_tie_names_both_and_puts_neither_ahead(scoreboard, stored):
    scores, found = main_scores(stored, "risk", "weighted_f1"), said(scoreboard, "risk")
    assert scores.loc["good", "value"] == scores.loc["twin", "value"] == scores["value"].max()
    assert found["Best"] == (
        f"good and twin tie for the best of 5 systems, with weighted F1 {written(scores.loc['good'])}. "
        f"The trivial baseline scores {scores.loc['majority', 'value']:.4f}."
    )
    assert found["Margin"] == "The top scores are tied, so no system is ahead."
    places = short_ranking(TaskFindings(scoreboard, "risk"))
    assert [(place.rank, place.name) for place in places] == list(
        zip([1, 1, 3, 4, 5], scores.index, strict=True)
    )
    assert [place.name for place in places if "best" in place.roles] == ["good", "twin"]


def test_a_tie_is_said_wherever_one_best_system_is_named(scoreboard, stored, monkeypatch):
    results = next(row[2] for row in checklist(scoreboard).rows if row[0] == "17")
    assert re.search(
        r"the final system, second, [^()]*\(selected from several.*; computed on fewer posts", results
    )
    board = Scoreboard(scoreboard.heldout, stored[stored["system"] != "final"], [], scoreboard.further)
    monkeypatch.setattr(board, "study", board.study.model_copy(update={"final": {}}))
    assert [note for note in score_tables.best(board).notes if "ties" in note.split()] == [
        "On risk, good ties with twin."
    ]
    assert "It ties with twin." in str(checklist(board).rows)


def test_a_final_system_that_is_not_the_best_has_its_rank_and_its_posts(scoreboard, stored):
    scores = main_scores(stored, "risk", "weighted_f1")
    place = {2: "3rd", 3: "4th"}[scores.index.get_loc("second")]
    assert said(scoreboard, "risk")["Final"] == (
        f"The final system is second, which scores {written(scores.loc['second'])} "
        f"on the 110 of 120 posts that it answered. It ranks {place} of 5."
    )


def test_a_missing_system_is_named_and_not_counted(scoreboard, stored):
    assert "absent" not in set(stored["system"])
    opening = plain(findings.what_was_run(scoreboard))
    assert opening.startswith("This study evaluated 5 systems on 120 labelled posts from 40 users, by 3-fold")
    assert "These systems were switched off: absent." in opening
    best = main_scores(stored, "factors", "macro_f1").iloc[0]
    assert said(scoreboard, "factors")["Best"].startswith(
        f"good is the best of 4 systems, with macro F1 {written(best)}."
    )


@pytest.mark.parametrize(
    ("task", "metric", "verdict"),
    [("factors", "macro_f1", "significantly better"), ("evidence", "phrase_f1", "not significantly better")],
)
def test_the_verdict_follows_the_paired_interval(scoreboard, stored, task, metric, verdict):
    margin, scores = said(scoreboard, task)["Margin"], main_scores(stored, task, metric)
    assert margin.startswith(f"{scores.index[0]} is {verdict} than the runner-up, {scores.index[1]}")
    assert margin.endswith("post hoc paired test.")
    low = float(re.search(r"\[(\S+),", margin)[1])
    assert (low > 0) == (verdict == "significantly better")
    assert ("on the 110 posts that both answered" in margin) == ("second" in scores.index[:2])


def test_a_best_that_trails_on_the_shared_posts_is_not_called_ahead(scoreboard, stored):
    margin = said(with_score(scoreboard, stored, "second", "factors", 1.5), "factors")["Margin"]
    assert margin.startswith(
        "second is significantly worse than the runner-up, good, on the 110 posts that both answered. "
        "The difference is -"
    )


def test_a_system_with_no_defined_score_has_no_rank(scoreboard, stored):
    changed = with_score(scoreboard, stored, "second", "risk", np.nan)
    assert said(changed, "risk")["Final"] == "The final system, second, has no defined score."
    assert "second" not in [place.name for place in short_ranking(TaskFindings(changed, "risk"))]


def test_misses_are_counted_and_unanswered_posts_are_not_hidden(study, scoreboard):
    gold, given = answers(study, "labelled")["risk"], answers(study, "second_labelled")["risk"]
    found = said(scoreboard, "risk")["Missed"]
    levels = re.search(r"\((.*)\)", found)[1].split(" or ")
    assert levels[-1] == "High"
    high, flagged = gold[given.index].isin(levels), given.isin(levels)
    assert f"second misses {sum(high & ~flagged)} of {sum(high)} high-risk posts" in found
    assert f"flags {sum(flagged & ~high)} of the other {sum(~high)} posts" in found
    assert f"leaves {gold[110:].isin(levels).sum()} more high-risk post" in found


@pytest.mark.parametrize(("task", "system"), [("risk", "second"), ("factors", "first")])
def test_the_weakest_label_is_scikit_learn_s(study, scoreboard, task, system):
    given = answers(study, f"{system}_labelled")[task]
    sides = answers(study, "labelled")[task][given.index], given
    as_list = ast.literal_eval if task == "factors" else str.split
    scores = []
    for label in study.codebook.tasks[task].labels:
        has, gets = ([label in as_list(cell) for cell in side] for side in sides)
        scores.append((f1_score(has, gets), label, sum(has)))
    f1, label, posts = min(scores)
    assert (
        said(scoreboard, task)["Weakest"]
        == f"{system} does worst on the label {label} (F1 {f1:.4f}, {posts} posts)."
    )


def test_warnings_name_a_leak_and_a_final_system_at_the_floor(scoreboard, stored):
    def warned(board):
        return findings.warnings(board, [TaskFindings(board, "risk")], []).main

    assert warned(scoreboard) == []
    changed = with_score(scoreboard, stored, "second", "risk", 0.01)
    changed.notes = [*changed.notes, "The posts leak."]
    assert warned(changed) == [
        "The posts leak.",
        "On risk, second scores no higher than the trivial baseline.",
    ]


def test_a_system_that_skips_many_posts_is_warned_of_and_marked_in_every_finding(scoreboard, stored):
    changed = stored.copy()
    changed.loc[(changed["system"] == "second") & (changed["task"] == "risk"), "n"] = 38
    board = Scoreboard(scoreboard.heldout, changed, [], scoreboard.further)
    task = TaskFindings(board, "risk")
    (warning,) = findings.warnings(board, [task], []).main
    assert "second was scored on only 38 of 120 posts" in warning
    assert "§" in next(plain(found.sentence) for found in task.findings() if found.topic == "Screening")
    assert "we scored second on 38" in " ".join(main_tables.systems_by_tasks(board).notes)


def test_the_model_card_takes_its_purpose_from_the_codebook(scoreboard):
    card = pages.model_card(scoreboard, {}, [])
    assert "- risk: Systems predict one of 3 ordered labels for each post." in card
    assert "  - Low\n  - Middle\n  - High\n" in card
    assert r"  - a_b \& 5% \$x\$ \<b\>" in card
    assert "suicide" not in card
    assert "Evidence is text" not in card
    assert "No system here was trained" in card
    assert "truncated" not in card


def test_every_metric_is_explained_and_no_name_is_taken_for_a_term():
    assert [name for name, metric in METRICS.items() if not metric.explanation] == []
    terms = Terms(["support", "social support"])
    assert terms.anchors("support") == terms.anchors("social support") == terms.anchors("mixed") == ""
    assert terms.anchors("Post hoc out-of-fold macro F1") == "term-post-hoc term-out-of-fold term-macro-f1"


def test_ordinals():
    assert (
        " ".join(map(ordinal, (1, 2, 3, 4, 11, 12, 13, 21, 112)))
        == "1st 2nd 3rd 4th 11th 12th 13th 21st 112th"
    )


def test_the_margin_s_table_holds_the_difference_of_the_scores_on_the_shared_posts(study):
    gold = answers(study, "labelled")["risk"]
    good, second = (answers(study, name)["risk"] for name in ("good", "second_labelled"))
    scores = [
        f1_score(gold[second.index], given[second.index], average="weighted") for given in (good, second)
    ]
    row = table(study, "margin/risk")["good vs second"]
    assert (row["posts"], row["difference"]) == ("110", f"{scores[0] - scores[1]:.4f}")
