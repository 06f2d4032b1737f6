"""On real replies that a study never saw, its rules flag and defer as many as they do out of fold."""

import math

import pytest
from in_process import run
from real_studies import EMPATHY, epitome
from studies import REPOSITORY

from riskfold import Predictor, load_results
from riskfold.run.export import export_bundle

pytestmark = [pytest.mark.xdist_group("as_out_of_fold"), pytest.mark.filterwarnings("ignore:on reaction")]

LABELLED, HIGH_RISK, HELD_BACK, DEFERRED = 600, 198, 900, 0.1
# The encoder barely learns, so its folds differ far more than its posts do.
SYSTEMS = {
    "encoder": ("roberta", {"training": {"epochs": 1, "learning_rate": 1e-4, "max_tokens": 32}}),
    "heads": (
        "qwen2",
        {"max_windows": 1, "training": {"epochs": 1, "max_post_tokens": 32, "examples_per_step": 32}},
    ),
}


@pytest.fixture(scope="module")
def replies(real_data, tmp_path_factory):
    """The study's folder, and the held-back replies."""
    root = tmp_path_factory.mktemp("epitome")
    posts = epitome(real_data)[0].drop_duplicates("user")
    posts = posts[["post", "reaction", "empathy"]].sample(LABELLED + HELD_BACK, random_state=0)
    posts[:LABELLED].to_csv(root / "labelled.csv", index=False)
    return root, posts[LABELLED:]


def assert_within_sampling_error(new, out_of_fold, cutoff_posts=math.inf):
    """Both shares are of samples, and a cutoff that is read off `cutoff_posts` has an error of its own."""
    share, per_post = (new + out_of_fold) / 2, 1 / LABELLED + 1 / HELD_BACK + 1 / cutoff_posts
    assert abs(new - out_of_fold) <= 3 * math.sqrt(share * (1 - share) * per_post)


def held_out_and_held_back(replies, tiny_model, kind, task, bundle, **changes):
    """A study's out-of-fold answers to the task, and its bundle's table of the held-back replies."""
    (root, held_back), (architecture, keys) = replies, SYSTEMS[kind]
    backbone = {"dtype": "float32", "device": "cpu", "quantisation": "none", "gradient_checkpointing": False}
    config = {
        "study": kind,
        "codebook": str(REPOSITORY / "workflow/codebooks/epitome.yaml"),
        "labelled": "labelled.csv",
        "results": str(root / kind / task),
        "folds": {"count": 3},
        "backbones": {"tiny": {"model": str(tiny_model(architecture)), **backbone}},
        "mixes": {"one": [task]},
        "systems": {kind: {"kind": kind, "backbone": "tiny", "mix": "one", **keys}},
        "final": {task: kind},
        "intervals": {"resamples": 100},
    }
    results = run(root, config | changes, pages=False).folder.root
    export_bundle(results, bundle, {})
    predictor = Predictor.load(bundle, {"tiny": tiny_model(architecture)})
    return load_results(results).posts[f"{kind} {task}"], predictor.predict(held_back["post"])


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("kind", SYSTEMS)
def test_held_back_posts_are_flagged_and_deferred_as_often(replies, tiny_model, kind, refit, tmp_path):
    keys = {"refit": refit, "predict": {"defer": DEFERRED}}
    keys["decisions"] = {"tasks": {"reaction": {"rule": "max_missed", "share": 0.2}}}
    out_of_fold, new = held_out_and_held_back(replies, tiny_model, kind, "reaction", tmp_path / "b", **keys)
    flagged = new["reaction"] != "none"
    assert_within_sampling_error(flagged.mean(), (out_of_fold != "none").mean(), HIGH_RISK)
    assert_within_sampling_error(new["reaction deferred"].mean(), DEFERRED)
    assert 0.05 < 1 - flagged[replies[1]["reaction"] != "none"].mean() < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_refitted_model_that_knows_its_posts_by_heart_flags_and_defers_as_many(replies, seed, tmp_path):
    root, held_back = replies
    config = {
        "study": "words",
        "codebook": str(REPOSITORY / "workflow/codebooks/epitome.yaml"),
        "labelled": "labelled.csv",
        "results": str(tmp_path),
        "folds": {"count": 3, "seed": seed},
        "mixes": {"one": ["reaction"]},
        "systems": {"tfidf": {"kind": "tfidf", "mix": "one"}},
        "final": {"reaction": "tfidf"},
        "refit": True,
        "decisions": {"tasks": {"reaction": {"rule": "max_missed", "share": 0.4}}},
        "predict": {"defer": DEFERRED},
        "intervals": {"resamples": 100},
    }
    run(root, config, pages=False)
    out_of_fold, new = load_results(tmp_path).posts, Predictor.load(tmp_path).predict(held_back["post"])
    flagged = (new["reaction"] != "none").mean(), (out_of_fold["tfidf reaction"] != "none").mean()
    assert_within_sampling_error(*flagged, HIGH_RISK)
    assert_within_sampling_error(new["reaction deferred"].mean(), DEFERRED)


def test_an_encoders_own_thresholds_give_each_label_as_often(replies, tiny_model, tmp_path):
    out_of_fold, new = held_out_and_held_back(replies, tiny_model, "encoder", "empathy", tmp_path / "b")
    for label in EMPATHY:
        shares = [(given.explode() == label).sum() / len(given) for given in (new["empathy"], out_of_fold)]
        assert_within_sampling_error(*shares)
