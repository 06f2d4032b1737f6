"""The probe's regression, against scikit-learn and on states with a planted signal."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from riskfold.core.codebook import SHIPPED, Codebook, load_codebook
from riskfold.systems.probe import regression
from riskfold.systems.probe.components import VARIANCE_FLOOR, Components
from riskfold.systems.probe.model import LinearProbe
from riskfold.systems.probe.questions import TaskStatements, missing_statements
from riskfold.systems.probe.regression import Problem, Tuning, drawn_order, fit, probabilities
from riskfold.systems.probe.sentences import sentence_texts
from riskfold.systems.states import States


def statements_of(kind, **keys):
    task = {"kind": kind, "prompt": "{post}", "labels": {label: f"It is {label}." for label in "abc"}} | keys
    return TaskStatements.of(Codebook(tasks={"task": task}), "task")


def alone(features, targets, **keys):
    """One regression on one layer, with no answer to start from."""
    own = features[None, None]
    return Problem(own, own[..., :0], np.zeros((1, 1, *targets.shape)), targets[None], **keys)


def fitted_probabilities(problem, variance):
    found = fit(problem, Tuning((0,), variance))
    return found, probabilities(found.logits(problem.own[0], problem.shared[0], problem.own_answers))


@pytest.mark.parametrize("logits", [1, 4])
def test_with_no_answer_to_start_from_it_is_scikit_learns_regression(monkeypatch, logits):
    monkeypatch.setattr(regression, "INTERCEPT_VARIANCE", 1e9)
    rng = np.random.default_rng(logits)
    features = rng.normal(size=(200, 6))
    gold = (features[:, : max(2, logits)] + rng.normal(size=(200, max(2, logits)))).argmax(axis=1)
    targets = gold[:, None] if logits == 1 else np.eye(logits)[gold]
    _, [found] = fitted_probabilities(alone(features, targets), 0.3)
    expected = LogisticRegression(C=0.3, tol=1e-8).fit(features, gold).predict_proba(features)
    np.testing.assert_allclose(found, expected[:, -logits:], atol=3e-3)


def test_on_a_scale_it_is_a_regression_whose_levels_share_their_weights(monkeypatch):
    monkeypatch.setattr(regression, "INTERCEPT_VARIANCE", 1e9)
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(60, 5)), np.eye(4)[rng.integers(4, size=60)]
    found, [answers] = fitted_probabilities(alone(features, targets, is_ordered=True), 2)
    errors = answers - targets
    covariance = 2 * np.array([[0.5 ** abs(row - column) for column in range(4)] for row in range(4)])
    # At the mode of a normal prior, the weights are the covariance times the likelihood's gradient.
    np.testing.assert_allclose(found.own[0], -features.T @ errors @ covariance, atol=0.05)


def test_a_checklist_is_one_regression_on_its_labels_stacked(monkeypatch):
    monkeypatch.setattr(regression, "COMMON_INTERCEPT_VARIANCE", 1e9)
    rng, variance = np.random.default_rng(0), regression.INTERCEPT_VARIANCE
    own, shared, answers = rng.normal(size=(3, 80, 4)), rng.normal(size=(3, 80, 2)), np.zeros((1, 3, 80, 1))
    targets = (own[..., :1] + shared[..., :1] + rng.normal(size=(3, 80, 1)) > 1) * 1.0
    _, found = fitted_probabilities(Problem(own[None], shared[None], answers, targets), variance)
    stacked = np.hstack([block_diag(*own), np.vstack(shared), block_diag(*np.ones((3, 80, 1)))])
    expected = LogisticRegression(C=variance, tol=1e-8).fit(stacked, targets.ravel()).predict_proba(stacked)
    np.testing.assert_allclose(found.ravel(), expected[:, 1], atol=5e-3)


def test_a_label_with_no_example_learns_from_the_others_what_a_true_statement_looks_like():
    def reader(gold, seed):
        rng, states = np.random.default_rng(seed), {}
        for number, label in enumerate("abc"):
            vectors = rng.normal(size=(len(gold), 3, 24)) + 10 * number
            vectors[:, :, :4] += 1.5 * gold[:, number, None, None]
            states[f"It is {label}."] = States(np.zeros(len(gold), "f"), vectors.astype("f2"), None)
        return states.__getitem__

    gold, new = np.eye(3)[[0, 1] * 50], np.eye(3)[[0, 1, 2] * 50]
    model, _ = LinearProbe.fitted(
        statements_of("checklist"), [reader(gold, 0)], gold.T[..., None], np.arange(100)
    )
    assert roc_auc_score(new[:, 2], model.probabilities([reader(new, 1)])[:, 2]) > 0.95


def test_the_components_are_scikit_learns_and_lead_back_to_the_states():
    rng = np.random.default_rng(0)
    block = rng.normal(size=(50, 8)) @ rng.normal(size=(8, 8)) + 3
    components = Components([block])
    variance = block.var(axis=0)
    expected = PCA().fit_transform(block / np.sqrt(8 * (variance + VARIANCE_FLOOR * variance.mean())))
    features = components.features(centred := components.centred([block]))
    np.testing.assert_allclose(abs(features[:, :-9:-1]), abs(expected), atol=1e-3)
    weights = rng.normal(size=(50, 2))
    np.testing.assert_allclose(centred[0] @ components.on_blocks(weights)[0], features @ weights, atol=1e-3)


def planted(gold, seed, layer=1, own=0.0):
    """A reader whose states say in one layer, and whose answers say as clearly as `own`, if a label holds."""
    rng, states = np.random.default_rng(seed), {}
    for number, label in enumerate("abc"):
        vectors = rng.normal(size=(len(gold), 3, 24))
        vectors[:, layer, 4 * number : 4 * number + 4] += 1.5 * gold[:, [number]]
        answers = own * (2 * gold[:, number] - 1) + rng.normal(size=len(gold))
        states[f"It is {label}."] = States(
            answers.astype("f"), vectors.astype("f2"), np.zeros(len(gold), bool)
        )
    return states.__getitem__


@pytest.mark.parametrize("layer", range(3))
@pytest.mark.parametrize("kind", ["choice", "checklist"])
def test_it_finds_the_layer_and_the_reader_that_hold_the_signal(kind, layer):
    rng = np.random.default_rng(layer)
    gold, new = (np.eye(3)[rng.integers(3, size=200)] for _ in range(2))
    targets = gold[None] if kind == "choice" else gold.T[..., None]
    model, tuning = LinearProbe.fitted(
        statements_of(kind), [planted(0 * gold, 0), planted(gold, 1, layer)], targets, np.arange(200)
    )
    assert tuning.layers == (layer,)
    found = model.probabilities([planted(0 * new, 2), planted(new, 3, layer)])
    assert (found.argmax(axis=1) == new.argmax(axis=1)).mean() > 0.9
    np.testing.assert_allclose(found.mean(axis=0), new.mean(axis=0), atol=0.07)


@pytest.mark.parametrize("examples", [0, 3])
@pytest.mark.parametrize("kind", ["choice", "checklist"])
def test_a_label_with_three_examples_or_none_is_ranked_by_the_readers_answer(kind, examples):
    rng = np.random.default_rng(examples)
    gold, new = np.eye(3)[[2] * examples + [0, 1] * 20], np.eye(3)[rng.integers(3, size=300)]
    targets = gold[None] if kind == "choice" else gold.T[..., None]
    model, _ = LinearProbe.fitted(
        statements_of(kind), [planted(gold, 0, own=1.5)], targets, np.arange(len(gold))
    )
    assert roc_auc_score(new[:, 2], model.probabilities([planted(new, 1, own=1.5)])[:, 2]) > 0.95


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_it_fits_the_fewest_rows(rows):
    gold = np.eye(3)[:rows]
    model, _ = LinearProbe.fitted(statements_of("choice"), [planted(gold, 0)], gold[None], np.arange(rows))
    assert model.probabilities([planted(np.eye(3), 1)]).sum(axis=1) == pytest.approx([1, 1, 1])


def test_a_users_repeated_posts_do_not_loosen_the_penalty():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(40), 6)
    features, targets = rng.normal(size=(40, 60))[users] / 8, rng.integers(2, size=(40, 1))[users]
    problem = alone(features, targets)
    by_user, by_post = (regression.tune(problem, drawn_order(key, 0)) for key in (users, np.arange(240)))
    assert by_user.variance <= 3 < 100 <= by_post.variance


def test_with_no_labels_it_gives_the_readers_own_answer():
    reader = planted(np.eye(3), 0)
    odds = np.exp(np.stack([reader(f"It is {label}.").answers for label in "abc"], axis=1))
    found = LinearProbe(statements_of("checklist"), {}).probabilities([reader])
    np.testing.assert_allclose(found, odds / (1 + odds), rtol=1e-5)
    odds[:, 0] = 1
    found = LinearProbe(statements_of("choice", statements={"a": ""}), {}).probabilities([reader, reader])
    np.testing.assert_allclose(found, odds / odds.sum(axis=1, keepdims=True), rtol=1e-5)


def test_a_definition_is_the_statement_unless_the_codebook_gives_one():
    assert statements_of("choice", statements={"b": " Other\nwords. "}).texts == [
        "It is a.",
        "Other words.",
        "It is c.",
    ]


def test_a_sentence_ends_at_no_decimal_point_title_or_wrapped_line():
    expected = [
        "I slept 2.5 hours.",
        'Dr. Lee said "rest."',
        "i did not want to\nget up",
        "Why?!",
        "好。",
        "so",
    ]
    assert sentence_texts([" {} {}  {}\n{} 😀\n\n{}{}".format(*expected)]) == expected


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_codebook_has_its_statements(path):
    codebook = load_codebook(str(path))
    assert [problem for task in codebook.tasks for problem in missing_statements(codebook, task)] == []
    assert "statement" not in codebook.without_statements().model_dump_json()
