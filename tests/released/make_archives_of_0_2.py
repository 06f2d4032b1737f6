"""Made the archives in `0.2/`, with the released code: `python tests/released/make_archives_of_0_2.py`.

Do not make them anew to pass a test: users' folders do not change.
"""

import tempfile
from pathlib import Path

from make_archives import HERE, ON_CPU, TASKS, init, pack, use_code_of, write_inputs, write_model

RELEASED = "6fe2a53"
ROOT = Path("/tmp/study-0.2")
ARCHIVES = {
    "results": ["results", ".snakemake/metadata"],
    "bundle": ["bundle", "expected", "Snakefile", "workflow/rules", "envs", "models", "*.yaml", "*.csv"],
}
COMMON = {"codebook": "codebook.yaml", "intervals": {"resamples": 100}}
# As `riskfold init` wrote it.
FOLDS = {"count": 3, "keep_near_duplicates_together": True}
FINISHED = COMMON | {
    "study": "tiny",
    "preset": "strong",
    "labelled": "labelled.csv",
    "unlabelled": "unlabelled.csv",
    "tests": {"other": "test.csv"},
    "corpus": "new.csv",
    "folds": FOLDS,
    "backbones": {"qwen2": {"model": "models/qwen2", "quantisation": "none", **ON_CPU}},
    "mixes": {"all": TASKS, "labels": ["risk", "factors", "times"]},
    "grid": {"backbones": ["qwen2"], "mixes": ["all"]},
    "training": {"epochs": 2, "lora_rank": 2},
    "systems": {
        "adapter": {"kind": "qlora", "backbone": "qwen2", "mix": "labels"},
        "tfidf": {"kind": "tfidf", "mix": "labels", "min_users": 5},
    },
    "ensembles": {"stack": {"members": ["qwen2_all", "adapter", "tfidf"], "method": "stack"}},
    "decisions": {"tasks": {"risk": {"rule": "max_missed", "share": 0.2}, "times": {"rule": "rate_matched"}}},
    "final": {"risk": "stack", "evidence": "qwen2_all", "factors": "qwen2_all", "times": "adapter"},
    "predict": {"min_posts": 20, "calibrate": True, "defer": 0.1},
}


def faulty_files(posts):
    """By name: labelled files whose folds that release drew in another way."""
    users, texts = posts["anon_user_id"].copy(), posts["post"].copy()
    users[:15:3] = users[:15:3].str.swapcase()
    # The last post of most users is the first of the next.
    for row in range(2, 72, 3):
        texts[[row, row + 1]] = f"yes {row}"
    return {"spelled": posts.assign(anon_user_id=users), "collapsed": posts.assign(post=texts)}


def main(scratch):
    use_code_of(RELEASED, scratch)
    import pandas as pd
    from studies import StudyFolder, finish

    from riskfold import load_results

    ROOT.mkdir()
    study = StudyFolder(ROOT)
    init(study, "0.2.0")
    write_inputs(study)
    write_model(ROOT, "qwen2", {"hidden_size": 16, "intermediate_size": 32, "head_dim": 8})
    study.write("config.yaml", FINISHED)
    for target in ("all", "corpus"):
        study.snakemake(target, environment={})
    for name, posts in faulty_files(pd.read_csv(ROOT / "labelled.csv", keep_default_na=False)).items():
        posts.to_csv(ROOT / f"{name}.csv", index=False)
        floor = {"mixes": {"risk": ["risk"]}, "systems": {"floor": {"kind": "majority", "mix": "risk"}}}
        config = COMMON | floor | {"study": name, "labelled": f"{name}.csv", "folds": FOLDS}
        study.write(f"{name}.yaml", config)
        study.snakemake("--configfile", f"{name}.yaml", environment={})
    finish(study.start("riskfold", "export", "results/tiny", "--out", "bundle"))
    finish(study.start("riskfold", "predict", "results/tiny", "new.csv", "--out", "expected/new.parquet"))
    load_results(study.results).posts.to_parquet(ROOT / "expected/posts.parquet")
    pack(ROOT, ARCHIVES, HERE / "0.2")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
