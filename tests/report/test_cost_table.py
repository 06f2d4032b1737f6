from types import SimpleNamespace

import pytest
from in_process import run, table, write_study

from riskfold.report import catalogue
from riskfold.run.jobs import report as report_jobs
from riskfold.run.jobs import systems as system_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.systems.words import models as word_models
from riskfold.systems.words import tfidf
from riskfold.systems.words.task_model import TaskModel


def test_hours_count_each_model_that_answers_and_not_the_learning(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now

    def taking(seconds, function):
        def timed(*arguments):
            clock.now += seconds(*arguments)
            return function(*arguments)

        return timed

    for module in (system_jobs, word_models):
        monkeypatch.setattr(module, "time", clock)
    # 3.6 ms for a post are an hour for a million.
    monkeypatch.setattr(TaskModel, "margins", taking(lambda _, posts: 0.0036 * len(posts), TaskModel.margins))
    monkeypatch.setattr(tfidf.Tfidf, "classifiers", taking(lambda *_: 50, tfidf.Tfidf.classifiers))
    config = write_study(tmp_path, test=None, unlabelled=None, comparisons=[], intervals={"resamples": 100})
    words = {"kind": "tfidf", "mix": "risk"}
    config |= {
        "mixes": config["mixes"] | {"risk": ["risk"]},
        "systems": {
            "loose": words,
            "tight": words | {"inverse_penalty": 1},
            "first": config["systems"]["first"],
        },
        "ensembles": {"pair": {"members": ["loose", "tight"]}},
        "final": {"risk": "pair"},
    }
    for refit, folds in ((False, 3), (True, 1)):
        plan = run(tmp_path, config | {"refit": refit}, pages=False)
        builders = catalogue.further_tables(plan)
        assert [name for name in builders if name.startswith("cost")] == ["cost/risk"]
        cost = builders["cost/risk"](table_jobs.read_scoreboard(plan, report_jobs._read_further(plan)))
        assert [(row[0], row[2], row[3]) for row in cost.rows] == [
            (name, members * folds, pytest.approx(members * folds))
            for name, members in (("loose", 1), ("tight", 1), ("pair", 2))
        ]
        score = float(table(plan, "details/risk")["pair"]["weighted F1"])
        assert cost.rows[2][1].value == pytest.approx(score, abs=1e-4)
