"""A study whose final system has all that needs no backbone, and its bundle."""

import pandas as pd
from in_process import run, write_study

from riskfold.run.export import export_bundle

# One post holds the first, every post of four users the second, and twelve users' equal posts the third.
PLANTED, OF_FOUR_USERS, COPIED = "zyxwvutsr", "qjkxzq", "vwxqjz"
SHARED = {"mix": "labels", "min_users": 5}


def exportable_study(root, **changes):
    config = write_study(root)
    posts = pd.read_csv(root / "labelled.csv", keep_default_na=False)
    posts.loc[7, "post"] += f" {PLANTED}"
    posts.loc[posts["anon_user_id"].isin(posts["anon_user_id"].unique()[-4:]), "post"] += f" {OF_FOUR_USERS}"
    posts.loc[30:65:3, ["post", "evidence"]] = [f"so {COPIED}", "none"]
    # So that no system is perfect.
    posts.loc[::5, "risk"] = "Middle"
    posts.assign(forum=["north", "south"] * 60).to_csv(root / "labelled.csv", index=False)
    pd.read_csv(root / "test.csv").assign(forum="east").to_csv(root / "test.csv", index=False)
    imported = config["systems"]["first"] | {"file": str(root / "first_labelled.csv")}
    return config | {
        "data": {"keep": ["forum"]},
        "systems": {
            "tfidf": {"kind": "tfidf", **SHARED},
            "svm": {"kind": "tfidf_svm", **SHARED},
            "majority": config["systems"]["majority"],
            "first": imported,
        },
        "ensembles": {
            "stack": {"members": ["tfidf", "svm", "majority"], "method": "stack"},
            "noisy": {"members": ["first", "majority"], "method": "stack", "tasks": ["risk"]},
        },
        "final": {"risk": ["noisy", "stack"], "evidence": "majority", "factors": "tfidf"},
        "decisions": {"tasks": {"risk": {"rule": "max_missed", "share": 0.1, "confidence": None}}},
        "predict": {"calibrate": True, "defer": 0.2, "min_posts": 10},
        "comparisons": [],
        "intervals": {"resamples": 100},
        **changes,
    }


def export_study(root):
    run(root, exportable_study(root))
    export_bundle(root / "results", root / "bundle", {})
    return root
