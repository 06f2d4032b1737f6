"""One post in fifty carries the signal. Each kind must find it, name it, and read nothing later."""

import warnings

import in_process
import numpy as np
import pandas as pd
import pytest
import torch
from planted_users import SIGNAL, TASKS, many_words, timelines, write_study
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression

from riskfold import Predictor
from riskfold.combine.histories import by_post
from riskfold.core.codebook import Codebook
from riskfold.core.recipes import BackboneSettings, Training
from riskfold.core.timelines import timelines_of
from riskfold.plan.pooling import read_pooled
from riskfold.run.export import export_bundle
from riskfold.run.jobs.systems import run_system_smoke
from riskfold.run.jobs.workspaces import job_workspace
from riskfold.systems.heads.model import HeadsModel
from riskfold.systems.heads.recipe import HeadsEntry
from riskfold.systems.heads.users import LabelledUser, add_user_gradients
from riskfold.systems.pooling import Pooled, Users, fit_pooled, histories
from riskfold.systems.probe import users as probe_users
from riskfold.systems.probe.model import LinearProbe
from riskfold.systems.probe.questions import TaskStatements
from riskfold.systems.states import States

pytestmark = pytest.mark.xdist_group("pooling")


@pytest.fixture(scope="module", params=["tfidf", "probe", "heads"])
def planted(request, tmp_path_factory, tiny_model):
    root, keys = tmp_path_factory.mktemp(request.param), {"kind": request.param, "mix": "all"}
    frame, changes = timelines(90, 50, words=many_words()), {}
    if request.param != "tfidf":
        # A tiny random model knows few words.
        frame = timelines(90, 50)
        model = tiny_model("qwen2" if request.param == "heads" else "bert-nli")
        keys |= {"backbone": "tiny"} | ({"training": {"epochs": 1}} if request.param == "heads" else {})
        changes = {
            "backbones": {
                "tiny": {
                    "model": str(model),
                    "dtype": "float32",
                    "device": "cpu",
                    "quantisation": "none",
                    "gradient_checkpointing": False,
                }
            }
        }
    config = write_study(root, frame, systems={"words": keys}, folds={"count": 2}, **changes)
    return in_process.run(root, config, pages=False), frame.set_index("row_id")


def test_the_one_post_is_found_and_weighs_most(planted):
    plan, frame = planted
    row = in_process.table(plan, "diagnostic/risk")["words"]
    assert (row["high risk"], row["others"]) == ("30", "60")
    assert float(row["AUROC"]) > 0.95 and float(row["positive F1"]) > 0.8
    posts = by_post(read_pooled(plan, "words", "heldout", "risk")).query("label == 'at risk'")
    assert posts.groupby("user")["weight"].sum().to_numpy() == pytest.approx(1)
    weightiest = frame.loc[posts.loc[posts.groupby("user")["weight"].idxmax(), "row_id"]]
    assert weightiest.query("risk == 'at risk'")["has_signal"].mean() >= 0.9


def test_changing_a_later_post_changes_no_earlier_score(planted):
    plan, _ = planted
    system, posts = plan.lineup.systems["words"], plan.posts("heldout")
    scorer = system.open(job_workspace(plan, system, 0, "heldout"))
    timeline = next(ids for ids in timelines_of(posts) if posts["risk"][ids[-1]] == "control")

    def history(texts):
        table = scorer.score(["risk"], texts, "unlabelled", [list(texts)])["risk"]
        return table.set_index("label")["history"]["at risk"]

    texts = posts["post"][timeline].to_dict()
    before, after = history(texts), history(texts | {timeline[30]: f"{SIGNAL} again"})
    # A backbone's last digits depend on the batch.
    assert after[:30] == pytest.approx(before[:30], abs=1e-3 if system.backbone else 0, rel=0)
    assert history(dict(list(texts.items())[:30])) == pytest.approx(before[:30], abs=1e-3)
    assert after[30] > before[30] + 0.2 and after[-1] > before[-1] + 0.2


@pytest.mark.parametrize("kind", ["probe", "heads", "probe with no labels"])
def test_a_backbone_answers_both_units_from_a_bundle(tmp_path, tiny_model, kind):
    frame, tasks = timelines(60, 4), ["risk", "topics", "weather"]
    backbone = {
        "model": str(tiny_model("roberta")),
        "dtype": "float32",
        "device": "cpu",
        "quantisation": "none",
    }
    system = {"kind": kind.split()[0], "mix": "all", "backbone": "tiny"}
    changes = {"systems": {"words": system}, "backbones": {"tiny": backbone}, "folds": {"count": 2}}
    changes |= {"labelled": None, "unlabelled": str(tmp_path / "labelled.csv")} if "no labels" in kind else {}
    plan = in_process.run(tmp_path, write_study(tmp_path, frame, tasks, **changes), pages=False)
    export_bundle(plan.folder.root, tmp_path / "bundle", {})
    with warnings.catch_warnings(action="ignore"):
        bundled, stored = (
            Predictor.load(folder, {"tiny": backbone["model"]}).predict(frame["post"], users=frame["user"])
            for folder in (tmp_path / "bundle", plan.folder.root)
        )
    pd.testing.assert_frame_equal(bundled, stored, atol=1e-3)
    distinct = (
        bundled.groupby(frame["user"])[["risk p(at risk)", "topics p(food)", "weather p(wet)"]]
        .nunique()
        .max()
    )
    assert list(distinct) == [1, 1, 4]
    if plan.study.has_labels:
        assert ((bundled["topics p(food)"] > 0.5) == (frame["topics"] == "food")).mean() > 0.8


def test_the_smoke_test_runs(planted):
    plan, _ = planted
    run_system_smoke(plan, "words")
    assert plan.system_smoke_job("words").is_done()


@pytest.mark.parametrize("seed", range(5))
def test_pooling_and_its_gradients_are_those_of_torch(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 9, size=6)
    logits, sharpness = (
        torch.tensor(rng.normal(size=shape) * 2, requires_grad=True) for shape in ((sizes.sum(), 3), (1, 3))
    )
    expected = torch.stack(
        [((part * sharpness).softmax(0) * part).sum(0) for part in logits.split(sizes.tolist())]
    )
    expected.backward(torch.tensor(of_users := rng.normal(size=(6, 3))))
    values = logits.detach().numpy(), sharpness.detach().numpy()
    pooled = Pooled(values[0], sizes, values[1])
    assert pooled.logits == pytest.approx(expected.detach().numpy())
    for ours, theirs in zip(pooled.gradients(of_users), (logits.grad, sharpness.grad), strict=True):
        assert ours == pytest.approx(theirs.numpy())
    ids = list(map(str, range(sizes.sum())))
    found = histories(values[0], ids, np.split(ids, sizes.cumsum()[:-1]), values[1][0], is_choice=True)
    assert np.array([user.probabilities[-1] for user in found]) == pytest.approx(
        expected.softmax(1).detach().numpy()
    )


def test_with_no_sharpness_it_is_scikit_learns_regression_on_the_mean():
    rng = np.random.default_rng(0)
    features, sizes = rng.normal(size=(600, 4)), np.full(200, 3)
    means = features.reshape(200, 3, 4).mean(axis=1)
    labels = (means[:, :3] + rng.normal(size=(200, 3)) / 2 + [0.4, 0, 0]).argmax(axis=1)
    ours = fit_pooled(Users(features, sizes, np.eye(3)[labels], True, is_balanced=True), 0.5, 0)
    theirs = LogisticRegression(C=0.5, class_weight="balanced").fit(means, labels)
    assert pytest.approx(theirs.coef_, abs=0.02) == ours.weights.T


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_probe_finds_from_a_few_users_the_post_that_its_statement_fits(has_labels):
    """The states are noise, and the reader's own answer is high on one post of each user at risk."""
    rng, sizes, at_risk = np.random.default_rng(0), np.full(24, 100), np.arange(24) % 2 == 1
    answers = rng.normal(-4, 1, (24, 100))
    answers[at_risk, 60] = 4
    states = States(answers.ravel(), rng.normal(size=(2400, 3, 8)).astype(np.float16), np.zeros(2400, bool))
    statements = TaskStatements(
        Codebook(tasks={"risk": TASKS["risk"]}).tasks["risk"], ["", "It has a harbour."]
    )
    model = LinearProbe(statements, {})
    if has_labels:
        targets = np.eye(2)[at_risk[:12].astype(int)][None]
        model, tuning = probe_users.fit_to_users(
            statements, [lambda _: states[:1200]], targets, np.arange(12), sizes[:12]
        )
        assert tuning.attention != 0
    ids = list(map(str, range(1200)))
    found = list(probe_users.histories(model, [lambda _: states[1200:]], ids, np.split(np.array(ids), 12)))
    risk = np.array([user.probabilities[:, 1] for user in found])
    assert (risk[:, 59] < 0.5).all() and list(risk[:, -1] > 0.5) == list(at_risk[12:])
    assert {user.weights[:, 1].argmax() for user in found[1::2]} == {60}
    if not has_labels:
        assert logit(risk[:, -1]) == pytest.approx(
            (softmax(answers, axis=1) * answers).sum(axis=1)[12:], abs=1e-4
        )


def test_a_user_in_several_passes_gets_the_gradient_of_one_graph_with_the_same_dropout(tiny_model):
    tasks = Codebook(tasks={name: TASKS[name] for name in ("risk", "topics")}).tasks
    settings = BackboneSettings(
        model="tiny", dtype="float32", device="cpu", quantisation="none", token_budget=12
    )
    entry = HeadsEntry(backbone="tiny", mix="all")
    model = HeadsModel.from_folder(
        tiny_model("qwen2"), settings, tasks, entry, Training(lora_dropout=0.3)
    ).train()
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.05)
    posts = list(map(model.reader.tokenise, timelines(1, 12)["post"]))
    user = LabelledUser(posts[0], {"risk": torch.tensor(1), "topics": torch.tensor([1.0, 0.0])}, posts=posts)
    batches = model.batches_of(user)
    assert len(batches) > 2

    def gradients(backward):
        model.zero_grad()
        torch.manual_seed(0)
        backward()
        return torch.cat([weight.grad.ravel() for weight in model.parameters() if weight.requires_grad])

    def in_one_graph():
        logits = {task: [] for task in tasks}
        for states in map(model.states, batches):
            for task, head in model.heads.items():
                logits[task] += map(head, states)
        heads = model.heads.items()
        sum(
            head.loss_of(head.pooled(torch.stack(logits[task])), user.targets[task]) for task, head in heads
        ).backward()

    ours = gradients(lambda: add_user_gradients(user, model.user_heads, batches, model.states, 1, []))
    torch.testing.assert_close(ours, gradients(in_one_graph), rtol=1e-3, atol=1e-5)
