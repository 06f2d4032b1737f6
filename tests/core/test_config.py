import pytest
import yaml
from planted import CODEBOOK
from studies import REPOSITORY, tiny_config

from riskfold.core.codebook import Codebook, load_codebook
from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


def lineup(**changes):
    return Lineup(Study.parse(tiny_config(**changes), "The study config"), Codebook(**CODEBOOK))


def pair(**keys):
    return {"ensembles": {"e": {"members": ["tiny_all", "tiny_risk"], **keys}}}


def hosted(**host):
    system = {"kind": "hosted", "host": "lab", "mix": "risk"}
    return {"hosts": {"lab": {"model": "m", **host}}, "systems": {"s": system}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training": {"epoch": 1}}, "training.epoch: unknown key; did you mean 'epochs'"),
        ({"training": {"epochs": 0}}, "training.epochs: Input should be greater"),
        ({"backbones": {"tiny": {"model": "m", "quantization": "nf4"}}}, "did you mean 'quantisation'"),
        ({"backbones": {"../up": {"model": "m"}}}, "a name holds letters"),
        ({"mixes": {"risk": ["rsk"], "all": ["risk"]}}, "mixes.risk: there is no task 'rsk'"),
        ({"grid": {"backbones": ["tin"], "mixes": ["all"]}}, "grid.0.backbones: there is no backbone 'tin'"),
        (
            {"ensembles": {"e": {"members": ["tiny_all", "ghost"]}}},
            "ensembles.e.members: there is no system 'ghost'",
        ),
        ({"ensembles": {"e": {"members": ["tiny_all", "tiny_all"]}}}, "listed twice"),
        (
            {"ensembles": {"e": {"members": ["tiny_all", "tiny_risk"], "tasks": ["factors"]}}},
            "ensembles.e.tasks: the mix of 'tiny_risk' lacks",
        ),
        (pair(method="stack", select="nested"), "ensembles.e.select: it takes the place of a method"),
        (pair(method="best", select="nested"), "ensembles.e.select: it takes the place of a method"),
        (pair(min_answers=1, select="nested"), "ensembles.e.select: it takes the place of a method"),
        (pair(select="nested"), "ensembles.e.select: 'risk' is no checklist"),
        (pair(method="best", min_votes=1), "ensembles.e: method best combines nothing"),
        (pair(min_votes=3), "ensembles.e.min_votes: 3 is more than its 2 members"),
        (pair(min_answers=3), "ensembles.e.min_answers: 3 is more than its 2 members"),
        ({"final": {"evidence": "tiny_risk"}}, "final.evidence: 'tiny_risk' lacks the task"),
        ({"final": {}}, "final: unlabelled posts are given"),
        ({"systems": {"Tiny_All": {"backbone": "tiny", "mix": "risk"}}}, "already taken"),
        ({"folds": {"stratify": "factors"}}, "folds.stratify: there is no choice task"),
        ({"labelled": None}, "labelled: give the file"),
        ({"systems": {"s": {"kind": "tf-idf", "mix": "risk"}}}, "did you mean 'tfidf'"),
        (
            {"systems": {"s": {"kind": "tfidf", "mix": "all"}}},
            "systems.s.mix: the kind tfidf cannot answer a spans task",
        ),
        ({"systems": {"s": {"kind": "encoder", "backbone": "tiny", "mix": "all"}}}, "learns one task"),
        ({"not_run": ["tiny_al"]}, "not_run: there is no system, ensemble, backbone or host 'tiny_al'"),
        ({"not_run": ["tiny_all"]}, "final.risk: 'tiny_all' is switched off"),
        (hosted(), "hosts.lab.url: give the address"),
        (hosted(url="https://models.example/v1"), "hosts.lab.allow_sending_posts: posts would leave"),
        (hosted(url="http://localhost.example/v1"), "hosts.lab.allow_sending_posts: posts would leave"),
        (hosted(url="http://127.0.0.1@models.example/v1"), "may hold no key"),
    ],
)
def test_a_mistake_names_its_key(changes, message):
    with pytest.raises(Refusal) as refusal:
        lineup(**changes)
    assert message in str(refusal.value)


def test_the_key_test_is_short_for_a_test_set_that_only_the_final_system_answers():
    short, named = lineup(test="test.csv"), lineup(tests={"test": {"file": "test.csv", "systems": []}})
    assert short.study.test_sets == named.study.test_sets
    assert short.tested_pairs("test") == [(name, task) for task, name in short.study.final.items()]
    everyone = lineup(tests={"test": "test.csv"})
    assert {name for name, _ in everyone.tested_pairs("test")} == set(everyone.tasks_of)
    assert lineup(test="test.csv", validation="dev.csv").tested_pairs("test") == everyone.tested_pairs("test")


def test_seeds_and_variants_add_systems_without_renaming_any():
    grid = {"backbones": ["tiny"], "mixes": ["all"], "seeds": [42, 7], "variants": {"r4": {"lora_rank": 4}}}
    systems = lineup(grid=grid, ensembles={}).systems
    assert {name: (system.training.seed, system.training.lora_rank) for name, system in systems.items()} == {
        "tiny_all": (42, 16),
        "tiny_all_seed7": (7, 16),
        "tiny_all_r4": (42, 4),
        "tiny_all_r4_seed7": (7, 4),
    }
    assert {system.training.epochs for system in systems.values()} == {20}


def test_the_paper_study_follows_the_published_recipe(cup):
    study = Study(**yaml.safe_load((REPOSITORY / "workflow/studies/paper.yaml").read_text()))
    systems = {
        name: system for name, system in Lineup(study, cup).systems.items() if system.entry.kind == "qlora"
    }
    assert len(systems) == 12
    for system in systems.values():
        recipe = system.training
        assert (recipe.learning_rate, recipe.epochs, recipe.examples_per_step, recipe.seed) == (
            1e-4,
            2,
            8,
            42,
        )
        assert recipe.max_grad_norm == (1.0 if system.tasks == ["factors"] else None)
    assert {(backbone.quantisation, backbone.dtype) for backbone in study.backbones.values()} == {
        ("nf4", "bfloat16")
    }


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{kind: choice, labels: [a, b], prompt: Rate it}", "exactly once"),
        ("{kind: choice, labels: [a, b], prompt: '{post} {lables}'}", "did you mean 'labels'"),
        ("{kind: choice, labels: [a, A], prompt: '{post}'}", "differ in more than case"),
        ("{labels: [a, b], prompt: '{post}'}", "tasks.mine: the key 'kind' is missing"),
        ("{kind: choice, labels: [a, b], metric: qwk, prompt: '{post}'}", "needs 'ordered: true'"),
        ("{kind: choice, labels: {a: x, a: y}, prompt: '{post}'}", "given twice"),
    ],
)
def test_a_users_codebook_is_checked(tmp_path, task, message):
    (tmp_path / "book.yaml").write_text(f"tasks:\n  mine: {task}")
    with pytest.raises(Refusal, match=message):
        load_codebook(str(tmp_path / "book.yaml"))


@pytest.mark.parametrize("labels", ["[1.1, 1.10, 010, yes]", "{1.1: a, 1.10: b, 010: c, yes: 4}"])
def test_labels_stay_as_typed(tmp_path, labels):
    task = f"{{kind: choice, ordered: yes, weight: 0.5, labels: {labels}, prompt: '{{post}}'}}"
    (tmp_path / "book.yaml").write_text(f"tasks:\n  mine: {task}")
    task = load_codebook(str(tmp_path / "book.yaml")).tasks["mine"]
    assert (list(task.labels), task.ordered, task.weight) == (["1.1", "1.10", "010", "yes"], True, 0.5)


def test_a_key_pasted_into_the_config_is_not_repeated():
    with pytest.raises(Refusal, match=r"hosts\.lab\.key_variable") as refusal:
        lineup(**hosted(url="http://127.0.0.1:8000/v1", key_variable="invented-key-123"))
    assert "invented" not in str(refusal.value)


@pytest.mark.parametrize("text", ["{1.1: a, 1.10: b}", "{1: a, yes: b}", "{1: a, '1': b}"])
def test_keys_that_yaml_would_merge_are_refused(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(Refusal, match="given twice"):
        read_yaml(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("decisions", "message"),
    [
        ({"rule": "likeliest"}, "decisions.rule: there is no checklist rule 'likeliest'"),
        ({"tasks": {"risk": {"rule": "half"}}}, "decisions.tasks.risk.rule: there is no choice rule 'half'"),
        ({"tasks": {"factors": {"rule": "treshold"}}}, "did you mean 'threshold'"),
        ({"tasks": {"factor": {"rule": "half"}}}, "decisions.tasks: there is no task 'factor'"),
        ({"tasks": {"factors": {"rule": "half", "share": 1}}}, "decisions.tasks.factors.share: unknown key"),
    ],
)
def test_a_rule_must_suit_its_task(decisions, message):
    with pytest.raises(Refusal, match=message):
        lineup(decisions=decisions)


def test_a_tasks_rule_wins_except_over_a_systems_own_yes_or_no():
    decisions = {"rule": "half", "tasks": {"factors": {"rule": "threshold"}}}
    systems = lineup(decisions=decisions, systems={"floor": {"kind": "majority", "mix": "all"}})
    assert [systems.rule(name, "factors").name for name in ("tiny_all", "floor")] == ["threshold", "half"]


@pytest.mark.parametrize(
    "values", [{"risk": {"low": "High", "0": "Middle"}}, {"factors.food": {"1": "absent"}}]
)
def test_a_value_that_the_test_file_would_read_otherwise_is_refused(values):
    labelled = {"file": "labelled.csv", "values": values}
    lineup(labelled=labelled)
    lineup(labelled=labelled | {"values": {"risk": {"0": "Low", "high": "High"}}}, test="test.csv")
    with pytest.raises(Refusal, match=r"labelled\.0\.values.*in the test file"):
        lineup(labelled=labelled, test="test.csv")
