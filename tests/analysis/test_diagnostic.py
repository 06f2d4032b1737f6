"""The figures of a diagnostic study and of early alarms, against scikit-learn and eRisk's definitions."""

from pathlib import Path

import in_process
import numpy as np
import pandas as pd
import pytest
import yaml
from erisk import erde, latency_f1
from sklearn import metrics

from riskfold import load_results
from riskfold.analysis.bootstrap import Bootstrap
from riskfold.analysis.diagnostic import Cutoffs, predictive_values
from riskfold.core.codebook import ChoiceTask
from riskfold.run.jobs.tables import read_heldout
from riskfold.study.publishing import Intervals

ROOT = Path(__file__).parents[2]
SCALE = ChoiceTask(kind="choice", ordered=True, labels=list("abcd"))
BINARY = ChoiceTask(kind="choice", labels=["yes", "no"], positive="yes")


def expected_scores(gold, answers, risk, high):
    is_high, flagged = np.isin(gold, high), np.isin(answers, high)
    return {
        "balanced_accuracy": metrics.balanced_accuracy_score(gold, answers),
        "sensitivity": metrics.recall_score(is_high, flagged),
        "specificity": metrics.recall_score(~is_high, ~flagged),
        "ppv": metrics.precision_score(is_high, flagged),
        "npv": metrics.precision_score(~is_high, ~flagged),
        "positive_f1": metrics.f1_score(is_high, flagged),
        "auroc": metrics.roc_auc_score(is_high, risk),
        "auprc": metrics.average_precision_score(is_high, risk),
    }


def expected_of_alarms(is_high, alarms):
    truths, delays = list(map(bool, is_high)), [int(alarm) or None for alarm in alarms]
    erdes = {f"erde_{deadline}": erde(truths, delays, deadline) for deadline in (5, 50)}
    return erdes | {"latency_f1": latency_f1(truths, delays)}


@pytest.mark.parametrize("task", [SCALE, BINARY])
@pytest.mark.parametrize("seed", range(3))
def test_each_resample_scores_as_its_users_written_out(task, seed):
    rng, labels = np.random.default_rng(seed), list(task.labels)
    ids = pd.Index([f"{number:03}" for number in range(120)])
    gold, answers = (pd.Series(rng.choice(labels, 120), ids) for _ in range(2))
    # Eighths, so that many tie.
    stated = pd.DataFrame(rng.multinomial(8, [1 / len(labels)] * len(labels), 120) / 8, ids, labels)
    alarms, users = pd.Series(rng.integers(-40, 80, 120).clip(0), ids), np.arange(120) // 2
    bootstrap = Bootstrap(pd.Series(users, ids), Intervals(resamples=300))
    scores = bootstrap.scores(task, gold, answers, stated, alarms=alarms)
    copies = bootstrap.totals(ids, np.eye(120)).astype(int)
    for sample in (0, 1, 2, 299):
        rows = ids.repeat(copies[sample])
        expected = expected_scores(
            gold[rows], answers[rows], stated.loc[rows, task.high_risk].sum(axis=1), task.high_risk
        )
        expected |= expected_of_alarms(gold[rows].isin(task.high_risk), alarms[rows])
        assert {name: scores[name].values[sample] for name in expected} == pytest.approx(expected)


def test_a_perfect_score_on_a_rare_label_is_not_sure():
    gold = pd.Series(["yes"] * 3 + ["no"] * 97, list(map(str, range(100))))
    scores = Bootstrap(gold.index.to_series(), Intervals()).scores(BINARY, gold, gold)
    for metric in ("balanced_accuracy", "positive_f1", "sensitivity"):
        assert 0 < scores[metric].estimate().low < 0.85


def test_the_curves_are_scikit_learns_and_the_net_benefit_is_counted():
    rng = np.random.default_rng(0)
    scores = pd.Series(rng.integers(0, 21, 300) / 20)
    is_high = pd.Series(rng.random(300)) < scores
    curve = Cutoffs.of(is_high, scores)
    false_positive_rate, sensitivity, _ = metrics.roc_curve(is_high, scores, drop_intermediate=False)
    assert curve.false_positive_rate == pytest.approx(false_positive_rate)
    assert curve.sensitivity == pytest.approx(sensitivity)
    assert curve.ppv[1:] == pytest.approx(metrics.precision_recall_curve(is_high, scores)[0][-2::-1])
    for threshold in (0.01, 0.25, 0.5, 0.93):
        flagged = scores >= threshold
        benefit = (flagged & is_high).mean() - (flagged & ~is_high).mean() * threshold / (1 - threshold)
        assert curve.net_benefit(np.array([threshold])) == pytest.approx([benefit])


@pytest.mark.parametrize(("sensitivity", "false_positive_rate"), [(0.7, 0.2), (0.9, 0.01)])
def test_intervals_of_predictive_values_hold_even_with_no_false_positive(sensitivity, false_positive_rate):
    rng, ids, held = np.random.default_rng(0), pd.Index([f"{number:03}" for number in range(130)]), []
    bootstrap, is_high = Bootstrap(pd.Series(range(130), ids), Intervals(resamples=200)), np.arange(130) < 30
    true_ppv = 0.02 * sensitivity / (0.02 * sensitivity + 0.98 * false_positive_rate)
    true_npv = 1 / (1 + 0.02 * (1 - sensitivity) / (0.98 * (1 - false_positive_rate)))
    for _ in range(200):
        flagged = rng.random(130) < np.where(is_high, sensitivity, false_positive_rate)
        gold, answers = (pd.Series(np.where(side, "yes", "no"), ids) for side in (is_high, flagged))
        shares = bootstrap.scores(BINARY, gold, answers, only=["sensitivity", "specificity"])
        ppv, npv = predictive_values(*(share.estimate() for share in shares.values()), 0.02)
        held.append([ppv.low <= true_ppv <= ppv.high, npv.low <= true_npv <= npv.high])
    assert np.mean(held, axis=0).min() >= 0.92
    at_own_rate = predictive_values(*(share.estimate() for share in shares.values()), 30 / 130)
    own = expected_scores(gold, answers, flagged, ["yes"])
    assert [value.value for value in at_own_rate] == pytest.approx([own["ppv"], own["npv"]])


@pytest.fixture(scope="module")
def cssrs(real_data, tmp_path_factory):
    """TF-IDF on real posts, chosen by AUPRC, with the last 300 as a test set."""
    root = tmp_path_factory.mktemp("cssrs")
    posts = pd.read_csv(real_data / "patil/human_n_llm_labeled_rSuicidewatch_posts.csv")[:800]
    posts = posts.assign(post=posts["content"].str[:400], severity=posts["severity"].astype(int))
    posts[["post", "severity"]].assign(part=posts.index >= 500).to_csv(root / "posts.csv", index=False)
    task = {"kind": "choice", "ordered": True, "labels": list("0123456"), "metric": "auprc"}
    (root / "book.yaml").write_text(yaml.safe_dump({"tasks": {"severity": task}}))
    config = {
        "study": "cssrs",
        "preset": "strong",
        "codebook": "book.yaml",
        "labelled": "posts.csv",
        "results": str(root / "results"),
        "test": {"column": "part", "value": "True", "systems": ["words"]},
        "folds": {"count": 2},
        "mixes": {"all": ["severity"]},
        "systems": {"floor": {"kind": "majority", "mix": "all"}, "words": {"kind": "tfidf", "mix": "all"}},
        "final": {"severity": ["floor", "words"]},
        "comparisons": [["words", "floor"]],
        "tables": {"high_risk": {"severity": "2"}, "digits": 8, "ablation": {"all": {"system": "words"}}},
    }
    return in_process.run(root, config)


@pytest.mark.xdist_group("diagnostic")
@pytest.mark.parametrize("test", [None, "test"])
def test_a_studys_tables_on_real_posts(cssrs, test):
    results, high, labels = load_results(cssrs.folder.root, test), list("23456"), list("0123456")
    posts = results.posts.dropna(subset="severity")
    gold, answers = posts["severity"].astype(str), posts["words severity"].astype(str)
    stated = results.probabilities.query("system == 'words' and label in @high")
    expected = expected_scores(
        gold, answers, stated.groupby("row_id")["probability"].sum()[posts.index], high
    )
    scores = results.scores.query("system == 'words'").set_index("metric").loc[list(expected)]
    assert scores["value"].to_dict() == pytest.approx(expected)
    assert ((scores["low"] < scores["value"]) & (scores["value"] < scores["high"])).all()

    def table(name):
        rows = pd.read_csv(cssrs.folder.table(f"{'test_' * bool(test)}{name}/severity", "csv"))
        return rows[rows["test set: system"] == "test: words"] if test else rows

    by_label = metrics.precision_recall_fscore_support(gold, answers, labels=labels, zero_division=np.nan)
    shown = table("by_label")[["precision", "recall", "F1", "support"]].to_numpy().T
    assert shown == pytest.approx(np.array(by_label), abs=1e-7, nan_ok=True)
    assert (
        table("confusion")[labels].to_numpy() == metrics.confusion_matrix(gold, answers, labels=labels)
    ).all()
    assert expected["auprc"] == pytest.approx(table("diagnostic")["AUPRC"].max())


@pytest.mark.xdist_group("diagnostic")
def test_a_metric_of_probabilities_is_the_main_one_everywhere(cssrs):
    heldout = read_heldout(cssrs)
    score = heldout.main_score("words", "severity").values[0]
    assert heldout.chosen("best_of_severity", "severity") == "words"
    (compared,) = in_process.table(cssrs, "study/comparisons").values()
    shown = [compared["first"], in_process.table(cssrs, "study/ablation")["all"]["severity, AUPRC"]]
    assert list(map(float, shown)) == pytest.approx([score] * 2)
    # Each fold chose by the study's high-risk levels, and not by the codebook's.
    others = heldout.posts.index[heldout.posts["fold"] != 0]
    chosen_by = heldout.nested("best_of_severity", "severity")[0].combiner.fitted["scores"]["words"]
    assert chosen_by == pytest.approx(heldout.main_score("words", "severity", others).values[0])


def test_early_alarms_on_real_conversations(real_data, tmp_path):
    config = {
        "study": "annomi",
        "codebook": str(ROOT / "workflow/codebooks/annomi.yaml"),
        "labelled": str(real_data / "annomi/AnnoMI-simple.csv"),
        "results": str(tmp_path / "results"),
        "folds": {"count": 2},
        "mixes": {"all": ["quality"]},
        "systems": {"words": {"kind": "tfidf", "mix": "all"}},
        "final": {"quality": "words"},
    }
    heldout = read_heldout(in_process.run(tmp_path, config, pages=False))
    alarms, scores = heldout.alarms("words", "quality"), heldout.scores("words", "quality")
    expected = expected_of_alarms(heldout.posts["quality"][alarms.index] == "low", alarms)
    assert {name: scores[name].values[0] for name in expected} == pytest.approx(expected)
    assert scores["auroc"].n == 133 and scores["auroc"].values[0] > 0.7 and alarms.nunique() > 3
