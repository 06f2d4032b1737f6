"""The preset `strong`, from its defaults to `predict`."""

import contextlib
import copy
import json

import in_process
import pandas as pd
import pytest
import yaml
from planted import CODEBOOK
from studies import tiny_config, write_inputs

from riskfold.api.files import Options, predict_file
from riskfold.combine.settings import Decisions
from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.plan.plan import Plan
from riskfold.plan.prepare import prepare
from riskfold.run.export import export_bundle
from riskfold.run.jobs.systems import run_system_smoke, run_train
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup

pytestmark = pytest.mark.xdist_group("strong")

EXPLAINED = copy.deepcopy(CODEBOOK)
EXPLAINED["tasks"]["evidence"]["explains"] = "risk"


def lineup(**changes):
    return Lineup(Study.parse(tiny_config(**changes), "It"), Codebook(**EXPLAINED))


def choices(systems):
    rules = [systems.rule("tiny_all", task).name for task in CODEBOOK["tasks"]]
    return [systems.systems["tiny_all"].entry.kind, *rules]


def test_a_config_that_names_no_preset_is_the_papers():
    assert (
        choices(lineup())
        == choices(lineup(preset="paper"))
        == ["qlora", "likeliest", "votes", "rate_matched"]
    )
    assert choices(lineup(preset="strong")) == ["heads", "rebalanced", "scored", "shrunk"]


def test_any_key_that_a_study_sets_wins_even_at_the_papers_value():
    grid = {"backbones": ["tiny"], "mixes": ["risk", "all"], "kind": "qlora"}
    systems = lineup(
        preset="strong",
        grid=grid,
        decisions={"rule": "rate_matched"},
        training={"learning_rate": 1e-4},
        systems={"plain": {"backbone": "tiny", "mix": "all"}},
    )
    assert choices(systems) == ["qlora", "rebalanced", "scored", "rate_matched"]
    recipe = systems.systems["plain"].training
    assert (systems.systems["plain"].entry.kind, recipe.learning_rate, recipe.max_grad_norm) == (
        "heads",
        1e-4,
        1,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"preset": "Strong"}, "preset: there is no preset 'Strong'; did you mean 'strong'"),
        (
            {"grid": {"backbones": ["tiny"], "mixes": ["all"], "kind": "tfidf"}},
            "cannot have the kind 'tfidf'",
        ),
        ({"decisions": {"spans_rule": "shrunk"}}, "there is no spans rule 'shrunk'"),
        ({"tables": {"ablation": {"row": {"system": "tiny_al"}}}}, "tables.ablation.row.system"),
    ],
)
def test_a_wrong_key_is_named(changes, message):
    with pytest.raises(Refusal, match=message):
        lineup(**changes)


def test_a_row_of_the_ablation_wins_over_the_studys_rule_for_a_task_and_leaves_the_others():
    study = Decisions(tasks={"evidence": {"rule": "scored"}, "factors": {"rule": "half"}})
    tasks = Codebook(**EXPLAINED).tasks
    row = study.overridden(Decisions(spans_rule="votes", tasks={"risk": {"rule": "rebalanced"}}), tasks)
    assert [row.rule_for(*task).name for task in tasks.items()] == ["rebalanced", "votes", "half"]


def test_evidence_can_explain_only_a_choice():
    book = copy.deepcopy(CODEBOOK)
    book["tasks"]["evidence"]["explains"] = "factors"
    with pytest.raises(Refusal, match=r"tasks\.evidence\.explains: 'factors' is no choice task"):
        Codebook.parse(book, "It")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_model):
    """Only the middle level has no evidence. The final level comes from a system that has learnt nothing."""
    root = tmp_path_factory.mktemp("strong")
    write_inputs(root, 150)
    (root / "codebook.yaml").write_text(yaml.safe_dump(EXPLAINED, sort_keys=False))
    posts = pd.read_csv(root / "labelled.csv")
    posts["evidence"] = posts["risk"].map({"Low": "pebble", "Middle": "none", "High": "harbour"})
    posts.to_csv(root / "labelled.csv", index=False)
    guesses = {}
    for key, name in {"file": "labelled", "unlabelled_file": "unlabelled"}.items():
        rows = pd.read_csv(root / f"{name}.csv")[["row_id"]]
        guesses[key] = f"guessed_{name}.csv"
        rows.assign(risk=["Low", "Middle"] * (len(rows) // 2)).to_csv(root / guesses[key], index=False)
    config = tiny_config(
        tiny_model(),
        preset="strong",
        results=str(root / "results"),
        grid={"backbones": ["tiny"], "mixes": ["all"], "seeds": [42, 1]},
        training={"epochs": 1},
        systems={"guess": {"kind": "imported", "mix": "risk", "columns": {"risk": "risk"}, **guesses}},
        ensembles={"both": {"members": ["tiny_all", "tiny_all_seed1"]}},
        final={"risk": "guess", "evidence": "both", "factors": "both"},
        tables={
            "ablation": {
                "whole": {"system": "tiny_all"},
                "votes": {"system": "both", "decisions": {"spans_rule": "votes"}},
                "guess": {"system": "guess"},
            }
        },
    )
    with contextlib.chdir(root):
        prepared = prepare(config, may_download=False)
    prepared.store()
    for name in ("tiny_all", "tiny_all_seed1"):
        for fold in prepared.plan.folds:
            prepared.plan.folder.loss_log(name, fold).parent.mkdir(parents=True, exist_ok=True)
            run_train(prepared.plan, name, fold)
    return root, config, in_process.run(root, config)


def main_scores(plan, name):
    metrics = storage.read_table(plan.folder.metrics, plan.metrics_job().digest).query("system == @name")
    values = metrics.set_index(["task", "metric"])["value"]
    return {task: values[task, plan.codebook.tasks[task].metric] for task in plan.lineup.tasks_of[name]}


def test_all_three_tasks_are_learnt_in_one_epoch(finished):
    # On one random layer. No constant answer reaches 0.6.
    assert min(main_scores(finished[2], "tiny_all").values()) > 0.75


def test_the_stored_plan_keeps_the_presets_choices(finished):
    plan = finished[2]
    stored = Plan.parse(json.loads(plan.path.read_text())["resolved_plan"], "It")
    assert (stored.study, stored.tables_job().digest) == (plan.study, plan.tables_job().digest)


def test_the_final_evidence_follows_the_final_level_out_of_fold_and_in_the_submission(finished):
    plan = finished[2]
    row = in_process.table(plan, "by_level/evidence")["both"]
    assert [row[key] for key in ("level from", "Low", "Middle", "High")] == [
        "guess",
        "75 of 75",
        "0 of 75",
        "0 of 0",
    ]
    submission = pd.read_csv(plan.folder.submission)
    assert list(submission["evidence"] == "none") == list(submission["risk"] == "Middle")


def test_the_ablation_has_each_variants_score_and_its_change(finished):
    plan = finished[2]
    rows, whole, guess = (
        in_process.table(plan, "study/ablation"),
        *(main_scores(plan, one) for one in ("tiny_all", "guess")),
    )
    assert float(rows["whole"]["evidence, Phrase F1"]) == pytest.approx(whole["evidence"], abs=1e-4)
    assert float(rows["guess"]["risk, change"]) == pytest.approx(guess["risk"] - whole["risk"], abs=1e-4)
    assert rows["guess"]["evidence, Phrase F1"] == ""
    # It is no longer tied to the guessed level.
    assert float(rows["votes"]["evidence, Phrase F1"]) > main_scores(plan, "both")["evidence"] + 0.2


def test_spelling_out_a_default_in_the_ablation_makes_the_tables_again(finished):
    root, config, plan = finished
    changed = copy.deepcopy(config)
    changed["tables"]["ablation"]["whole"]["decisions"] = {"choice_rule": "likeliest"}
    with contextlib.chdir(root):
        assert prepare(changed, may_download=False).plan.tables_job().digest != plan.tables_job().digest


def test_the_table_of_labels_shows_the_thresholds_that_are_used(finished):
    plan = finished[2]
    shown = [float(row["threshold"]) for row in in_process.table(plan, "labels/factors").values()]
    assert shown == pytest.approx(list(pd.read_parquet(plan.folder.thresholds)["threshold"]), abs=1e-4)


def test_smoke_passes_and_predict_gives_the_submission(finished):
    root, config, _ = finished
    plan = in_process.run(root, config | {"final": dict.fromkeys(CODEBOOK["tasks"], "both")}, pages=False)
    run_system_smoke(plan, "tiny_all")
    predict_file(plan.folder.root, root / "unlabelled.csv", root / "out.csv", Options())
    export_bundle(plan.folder.root, root / "bundle", {})
    predict_file(root / "bundle", root / "unlabelled.csv", root / "bundled.csv", Options())
    assert (root / "bundled.csv").read_bytes() == (root / "out.csv").read_bytes()
    submission = pd.read_csv(plan.folder.submission)
    pd.testing.assert_frame_equal(pd.read_csv(root / "out.csv")[list(submission)], submission)
