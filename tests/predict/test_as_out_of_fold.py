"""On real replies that a study never saw, its rules flag and defer as many as they do out of fold."""

import math

import pandas as pd
import pytest
from in_process import run
from studies import REPOSITORY

from riskfold import Predictor, load_results
from riskfold.predict.export import export_bundle

pytestmark = [pytest.mark.xdist_group("as_out_of_fold"), pytest.mark.filterwarnings("ignore:on reaction")]

LABELLED, HELD_BACK, DEFERRED = 600, 900, 0.1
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
    posts = pd.read_csv(real_data / "epitome/emotional-reactions-reddit.csv").drop_duplicates("sp_id")
    posts = posts.assign(
        post=posts["response_post"], reaction=posts["level"].map({0: "none", 1: "weak", 2: "strong"})
    )
    posts = posts[["post", "reaction"]].sample(LABELLED + HELD_BACK, random_state=0)
    posts[:LABELLED].to_csv(root / "labelled.csv", index=False)
    return root, posts[LABELLED:]


def assert_within_sampling_error(new, out_of_fold):
    share = (new + out_of_fold) / 2
    assert abs(new - out_of_fold) <= 3 * math.sqrt(share * (1 - share) * (1 / LABELLED + 1 / HELD_BACK))


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("kind", SYSTEMS)
def test_held_back_posts_are_flagged_and_deferred_as_often(replies, tiny_model, kind, refit, tmp_path):
    (root, held_back), (architecture, keys) = replies, SYSTEMS[kind]
    backbone = {"dtype": "float32", "device": "cpu", "quantisation": "none", "gradient_checkpointing": False}
    config = {
        "study": kind,
        "codebook": str(REPOSITORY / "workflow/codebooks/epitome.yaml"),
        "labelled": "labelled.csv",
        "results": str(root / kind),
        "folds": {"count": 3},
        "backbones": {"tiny": {"model": str(tiny_model(architecture)), **backbone}},
        "mixes": {"level": ["reaction"]},
        "systems": {kind: {"kind": kind, "backbone": "tiny", "mix": "level", **keys}},
        "final": {"reaction": kind},
        "refit": refit,
        "decisions": {"tasks": {"reaction": {"rule": "max_missed", "share": 0.2}}},
        "predict": {"defer": DEFERRED},
        "intervals": {"resamples": 100},
    }
    plan = run(root, config, pages=False)
    out_of_fold = load_results(plan.folder.root).posts[f"{kind} reaction"] != "none"
    export_bundle(plan.folder.root, tmp_path / "bundle", {})
    predicted = Predictor.load(tmp_path / "bundle", {"tiny": tiny_model(architecture)}).predict(
        held_back["post"]
    )
    flagged, deferred = predicted["reaction"] != "none", predicted["reaction deferred"].mean()
    missed = 1 - flagged[held_back["reaction"] != "none"].mean()
    print(kind, refit, out_of_fold.mean(), flagged.mean(), deferred, missed)
    assert_within_sampling_error(flagged.mean(), out_of_fold.mean())
    assert_within_sampling_error(deferred, DEFERRED)
    assert 0.05 < missed < 0.25
