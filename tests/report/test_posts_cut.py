import contextlib

from in_process import run, table
from planted import planted_posts
from studies import tiny_config, write_inputs

from riskfold.plan.prepare import prepare
from riskfold.run.jobs.systems import run_train


def test_the_report_counts_each_post_that_was_cut_once(tmp_path, tiny_model, blank_figures):
    write_inputs(tmp_path, 24)
    for name, posts, long in [
        ("labelled", planted_posts(24), 5),
        ("unlabelled", planted_posts(6, 1, "Q"), 2),
    ]:
        posts.loc[: long - 1, "post"] += " and again" * 100
        posts.to_csv(tmp_path / f"{name}.csv", index=False)
    on_cpu = {"dtype": "float32", "device": "cpu", "quantisation": "none"}
    config = tiny_config(
        results=str(tmp_path / "results"),
        folds={"count": 3},
        backbones={name: on_cpu | {"model": str(tiny_model(name))} for name in ("qwen2", "roberta")},
        mixes={"risk": ["risk"]},
        training={"max_post_tokens": 80},
        systems={
            "prompted": {"kind": "zero_shot", "backbone": "qwen2", "mix": "risk"},
            "trained": {
                "kind": "encoder",
                "backbone": "roberta",
                "mix": "risk",
                "training": {"epochs": 1, "max_tokens": 64},
            },
            "words": {"kind": "tfidf", "mix": "risk"},
        },
        **{"grid": [], "ensembles": {}, "final": {"risk": "trained"}},
    )
    with contextlib.chdir(tmp_path):
        prepared = prepare(config, may_download=False)
    prepared.store()
    for fold in prepared.plan.folds:
        run_train(prepared.plan, "trained", fold)
    plan = run(tmp_path, config)
    columns = ["limit in tokens", "of 24 labelled", "of 6 unlabelled"]
    shown = {
        name: [row[column] for column in columns] for name, row in table(plan, "study/posts_cut").items()
    }
    assert shown == {"prompted": ["80", "5", ""], "trained": ["64", "5", "2"]}
    assert "posts that were truncated" in plan.folder.report.read_text()
