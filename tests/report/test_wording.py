"""Captions, notes and methods of a study that has neither folds nor a user column."""

import re

import pytest
from in_process import methods_text, posts, run, write_study

from riskfold.report import catalogue, wording
from riskfold.report.render.formats import markdown
from riskfold.report.text.checklist import checklist
from riskfold.report.text.methods import rules
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("wording")


@pytest.fixture(scope="module")
def scoreboard(tmp_path_factory):
    root = tmp_path_factory.mktemp("wording")
    config = write_study(root, unlabelled=None, intervals={"resamples": 100})
    for seed, (name, count) in enumerate({"labelled": 48, "dev": 42, "test": 30}.items()):
        frame = posts(count, seed, name[0].upper()).drop(columns="anon_user_id")
        frame.assign(forum=["north", "south"] * (count // 2)).to_csv(root / f"{name}.csv", index=False)
    words = {"kind": "tfidf", "mix": "labels"}
    config |= {
        "validation": "dev.csv",
        "folds": {"count": 2},
        "systems": {
            "words": words,
            "half": words | {"user_share": 0.5},
            "floor": {"kind": "majority", "mix": "all"},
        },
        "ensembles": {"both": {"members": ["words", "half"], "method": "stack", "tasks": ["risk"]}},
        "final": {"risk": ["words", "half"], "factors": "words", "evidence": "floor"},
        "decisions": {
            "tasks": {
                "risk": {"rule": "max_missed", "share": 0.01, "confidence": 0.9},
                "evidence": {"rule": "votes"},
            }
        },
        "comparisons": [["words", "floor"]],
        "tables": {"by": ["forum"]},
    }
    plan = run(root, config, pages=False)
    return read_scoreboard(plan, _read_further(plan))


@pytest.fixture(scope="module")
def tables(scoreboard):
    builders = catalogue.heldout_tables(scoreboard) | catalogue.further_tables(scoreboard)
    return catalogue.build_tables(builders, scoreboard)


def test_nothing_speaks_of_folds_or_users(scoreboard, tables):
    texts = {name: markdown(table) for name, table in tables.items()}
    texts |= {"methods": methods_text(scoreboard), "checklist": markdown(checklist(scoreboard))}
    assert {"selection/risk", "subgroups/risk", "learning_curve/risk", "rules/factors", "study/test"} <= set(
        texts
    )
    # Only the warnings that the column is missing, a rule's name and a model's users may have these words.
    allowed = r"no user column(, so each post counts as a user)?|fold_votes|intended users|users need"
    found = {
        name: re.findall(r".{0,30}\b(?:fold|user)s?\b.{0,20}", re.sub(allowed, "", text), re.IGNORECASE)
        for name, text in texts.items()
    }
    assert {name: places for name, places in found.items() if places} == {}


def test_they_say_what_the_study_has_in_their_place(scoreboard, tables):
    said = " ".join(tables["risk"].notes)
    assert "was tuned by cross-validation within the validation set" in said
    assert "assumes that posts are independent." in said
    assert "The validation posts were split into 2 slices" in said
    assert "100 bootstrap samples of the 42 posts" in said
    assert re.search(r"Warning: for words on risk, in 2 slices, .* needs at least 230 such posts\.", said)
    assert "samples of the 30 test posts" in " ".join(tables["study/test"].notes)
    assert tables["learning_curve/risk"].header[1] == "share of posts"
    assert tables["subgroups/risk"].rows[0][:2] == ["forum: north", 21]
    assert {len(row) for row in tables["subgroups/risk"].rows} == {len(tables["subgroups/risk"].header)}
    assert "The training set comprised 48 posts, and the validation set 42 posts." in methods_text(scoreboard)


def test_a_study_with_no_backbone_lists_systems(tables):
    assert tables["factors"].header[0] == "system"
    assert "backbone" not in tables["factors"].caption


def test_weighted_recall_is_named_as_such(tables):
    for table in (tables["details/risk"], tables["test_details/risk"]):
        assert {"weighted recall", "weighted precision"} <= set(table.header)
        assert "equals accuracy" in " ".join(table.notes)


def test_the_best_of_a_test_set_is_the_highest_there(tables):
    scores = [row[3] for row in tables["test/factors"].rows]
    highest = max(score.value for score in scores)
    assert [score.is_highest for score in scores] == [score.value == highest for score in scores]
    assert not all(score.is_highest for score in scores)


def test_names_with_such_words_are_left_alone():
    sentence = "Scored: five-fold, fold_model. It misses at most 5% of posts with drug users."
    for phrases in (wording.WITH_A_VALIDATION_PART, wording.WITHOUT_USERS):
        assert wording.reworded(sentence, phrases) == sentence


def test_the_methods_say_whose_answers_a_fitted_rule_left_alone(tmp_path):
    config = write_study(tmp_path, unlabelled=None, test=None, comparisons=[], intervals={"resamples": 100})
    config |= {
        "preset": "strong",
        "mixes": {"all": ["risk"], "labels": ["risk"]},
        "final": {"risk": "both"},
        "systems": {name: config["systems"][name] for name in ("tf_idf", "majority", "first")},
    }
    config["systems"]["first"]["columns"] = {"risk": "risk"}
    del config["systems"]["first"]["unlabelled_file"], config["systems"]["first"]["test_file"]
    said = " ".join(rules(read_scoreboard(run(tmp_path, config, pages=False))))
    assert "This rule changed none of the predictions of “majority” and “first”." in said
