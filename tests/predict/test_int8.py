"""A bundle scores in int8 only if its study's held-out posts show that this keeps the scores."""

import in_process
import numpy as np
import pandas as pd
import pytest
from planted import LEVELS
from sklearn.metrics import f1_score
from studies import tiny_config, write_inputs

from riskfold import Predictor
from riskfold.combine.average import average_folds
from riskfold.combine.combiners import stack_members
from riskfold.core.errors import Refusal
from riskfold.core.storage import read_record
from riskfold.llm.fast import int8
from riskfold.plan.pooling import read_folds
from riskfold.predict.bundle import MANIFEST
from riskfold.run import int8_trial
from riskfold.run.export import export_bundle
from riskfold.run.final_system import StoredFinalSystem

pytestmark = pytest.mark.xdist_group("int8")

LIMIT = {"risk": {"rule": "max_missed", "share": 0.2, "confidence": None, "labels": ["High"]}}


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_model):
    """Gives the plan of the one study, with these changes. Its folds are trained once."""
    root = tmp_path_factory.mktemp("int8")
    write_inputs(root, 120)
    config = tiny_config(
        tiny_model(),
        preset="strong",
        results=str(root / "results"),
        unlabelled=None,
        grid={"backbones": ["tiny"], "mixes": ["all"]},
        training={"epochs": 1},
        systems={"words": {"kind": "tfidf", "mix": "risk", "min_users": 5}},
        ensembles={name: {"members": ["tiny_all", "words"], "method": "stack"} for name in ("both", "twin")},
        intervals={"resamples": 100},
    )
    return lambda **changes: in_process.run(root, config | changes, pages=False)


@pytest.fixture
def any_score_passes(monkeypatch):
    """Of 120 posts, one other answer moves a score by more than is allowed."""
    monkeypatch.setattr(int8_trial, "TOLERANCE", 1)


@pytest.fixture
def coarse_weights(monkeypatch):
    monkeypatch.setattr(int8, "LARGEST_WEIGHT", 1)


def scored_in_int8(plan):
    final = StoredFinalSystem.load(plan.folder.root, {})
    table = int8_trial._score_again(final, "tiny_all", {("tiny_all", "risk"): None})["tiny_all", "risk"]
    return average_folds(table, LEVELS).join(plan.posts("heldout")["risk"])


def test_the_bundle_answers_nearly_as_its_study_does_and_says_so(study, tmp_path, any_score_passes):
    plan = study(final={"risk": "both", "evidence": "tiny_all", "factors": "tiny_all"})
    export_bundle(plan.folder.root, tmp_path / "bundle", {}, int8=True)
    texts = plan.posts("heldout")["post"][:15]
    exact, quick = (
        Predictor.load(folder).predict(texts).filter(like="p(")
        for folder in (plan.folder.root, tmp_path / "bundle")
    )
    assert 1e-4 < np.abs(exact - quick).max(axis=None) < 0.05
    guide = (tmp_path / "bundle/riskfold_bundle.md").read_text()
    assert "computes tiny_all in 8-bit integers" in guide
    assert all(f"| {task} | " in guide for task in plan.study.final)


def test_the_scores_are_scikit_learns_and_a_fall_is_refused(study, tmp_path, coarse_weights):
    plan = study(final={"risk": "tiny_all"}, decisions={"choice_rule": "likeliest"})
    quick = scored_in_int8(plan)
    exact = average_folds(read_folds(plan, "tiny_all", "heldout", "risk"), LEVELS).loc[quick.index]
    before, after = (
        f1_score(quick["risk"], table[list(LEVELS)].idxmax(axis=1), average="weighted")
        for table in (exact, quick)
    )
    with pytest.raises(Refusal, match=rf"(?s)more than 0\.005.*of risk, from {before:.4f} to {after:.4f}"):
        export_bundle(plan.folder.root, tmp_path / "bundle", {}, int8=True)
    assert not list(tmp_path.iterdir())


def test_the_limit_on_misses_holds_in_int8(study, tmp_path, coarse_weights, any_score_passes):
    plan = study(final={"risk": "tiny_all"}, decisions={"tasks": LIMIT})
    export_bundle(plan.folder.root, tmp_path / "bundle", {}, int8=True)
    high_risk = scored_in_int8(plan).query("risk == 'High'")["High"]
    of_study, of_bundle = (
        (high_risk <= read_record(path)["rules"]["risk"]["threshold"]).mean()
        for path in (plan.folder.predictor, tmp_path / "bundle" / MANIFEST)
    )
    assert of_bundle <= 0.2 < of_study


@pytest.mark.parametrize("final", ["both", ["both", "twin"]])
def test_a_limit_after_a_stack_comes_with_the_stack_that_it_was_set_on(
    study, tmp_path, coarse_weights, any_score_passes, final
):
    plan = study(final={"risk": final}, decisions={"tasks": LIMIT})
    export_bundle(plan.folder.root, tmp_path / "bundle", {}, int8=True)
    stored, key = StoredFinalSystem.load(plan.folder.root, {}), ("tiny_all", "risk")
    in_int8 = int8_trial._score_again(stored, "tiny_all", {key: None})[key]
    table = stack_members({"tiny_all": in_int8, "words": read_folds(plan, "words", "heldout", "risk")})
    stack = plan.lineup.combiner("both", "risk").fit(table, plan.posts("heldout")["risk"])
    of_study, of_bundle = stored.combiners["risk"], read_record(tmp_path / "bundle" / MANIFEST)["combiners"]
    pd.testing.assert_frame_equal(of_study.with_fitted(of_bundle["risk"]).apply(table), stack.apply(table))
    assert of_bundle["risk"] != of_study.fitted


def test_a_rule_that_the_bundle_keeps_is_not_fitted_again_for_the_trial(study):
    """Fitted again, thresholds would make up for probabilities that have all shrunk."""
    plan = study(final={"factors": "tiny_all"})
    exact = read_folds(plan, "tiny_all", "heldout", "factors")
    shrunk = exact.assign(probability=exact["probability"] / 100)
    shipped = int8_trial._AsShipped(
        plan, *({("tiny_all", "factors"): table} for table in (exact, shrunk)), []
    )
    answers = shipped.answers("tiny_all", "factors")
    assert (len(answers), sum(map(len, answers))) == (120, 0)


def test_a_final_system_without_heads_is_refused(study, tmp_path):
    with pytest.raises(Refusal, match="needs a final system of the kind `heads`"):
        export_bundle(study(final={"risk": "words"}).folder.root, tmp_path / "bundle", {}, int8=True)
