"""docs/config.md, against its generator, and then, without the generator, against the settings themselves."""

import re

import pytest
import yaml
from manual import page_text
from studies import REPOSITORY

from riskfold.combine.rules.registry import RULES
from riskfold.core.codebook import Codebook, load_codebook
from riskfold.core.schema import Settings
from riskfold.study.config import Study
from riskfold.study.presets import PRESETS
from riskfold.systems.registry import KINDS, build_system
from tools import config_reference

# A key that begins a line of a list, or that follows "As in ...:" or "Nested keys:", with any link.
KEY = re.compile(r"(?:^- |[:,] )\[?`(\w+)`(?:\]\(#([\w-]+)\))?")


def read_sections():
    """The lines of each section, by its anchor."""
    _, *parts = re.split(r"^##+ (.+)$", page_text("config.md"), flags=re.MULTILINE)
    anchors = [re.sub(r"[^\w ]", "", title.lower()).replace(" ", "-") for title in parts[::2]]
    assert len(set(anchors)) == len(anchors)
    return {anchor: text.splitlines() for anchor, text in zip(anchors, parts[1::2], strict=True)}


SECTIONS = read_sections()


def keys_of(anchor, kind=None):
    """The keys of a section and of one of its kinds or rules, each with the anchor of its nested keys."""
    keys = {}
    if kind:
        selector = "rule" if anchor == "decisionstasksname" else "kind"
        keys = {selector: ""} | keys_of(f"{selector}-{kind}")
    for line in SECTIONS.get(anchor, []):
        if line.startswith("- "):
            keys |= dict(KEY.findall(line)[:1])
        elif line.startswith(("As in", "Nested keys")):
            keys |= dict(KEY.findall(line))
    return keys


def stated_default(anchor, key, condition):
    (line,) = [line for line in SECTIONS[anchor] if line.startswith(f"- `{key}` (")]
    usual, _, exceptions = re.search(r"\((.*?)[;)]", line)[1].partition(", but ")
    by_condition = dict(reversed(part.split(" with ")) for part in exceptions.split(", ") if part)
    text = next((by_condition[name] for name in condition if name in by_condition), usual)
    return None if text == "unset" else yaml.safe_load(text.strip("`"))


def test_the_page_is_current():
    assert page_text("config.md") == config_reference.page(), "Run `make docs`."


class Undescribed(Settings):
    """A group with a key that nobody described."""

    described: int = 1
    """A number."""
    forgotten: int = 2


def test_a_key_with_no_description_stops_the_generator():
    with pytest.raises(ValueError, match=r"Describe Undescribed\.forgotten"):
        list(config_reference.Reference().sections(Undescribed, "Undescribed"))


def test_every_key_and_kind_is_described_in_a_sentence():
    for anchor, lines in SECTIONS.items():
        text = [line for line in lines if line]
        if anchor != "limits":
            assert [line for line in text if not line.endswith(".")] == []
        if not anchor.startswith(("limits", "rule-")):
            assert not text[0].startswith(("- ", "As in", "Nested keys")), anchor


def assert_schema_is_listed(schema, definitions, anchor, kind=None):
    keys = keys_of(anchor, kind)
    assert set(keys) == set(schema["properties"]), (anchor, kind)
    for key, value in schema["properties"].items():
        for name in set(re.findall(r"#/\$defs/(\w+)", str(value))) - {"JsonValue"}:
            nested = definitions[name]
            nested_kind = nested["properties"].get("kind", {}).get("const")
            assert_schema_is_listed(nested, definitions, keys[key], nested_kind)


@pytest.mark.parametrize(
    ("model", "anchor", "kind"),
    [
        (Study, "study", None),
        (Codebook, "codebook", None),
        *((system.entry_type(), "systemsname", kind) for kind, system in KINDS.items()),
        *((rule.options_type(), "decisionstasksname", name) for name, rule in RULES.items()),
    ],
)
def test_each_section_lists_the_properties_of_its_json_schema(model, anchor, kind):
    schema = model.model_json_schema()
    assert_schema_is_listed(schema, schema.get("$defs"), anchor, kind)


def unlisted_keys(settings, anchor, usual_kind):
    """Follow the page's links down a YAML file, as its reader would."""
    if isinstance(settings, list):
        return [key for entry in settings for key in unlisted_keys(entry, anchor, usual_kind)]
    if not isinstance(settings, dict):
        return []
    kinds = {
        "systemsname": settings.get("kind", usual_kind),
        "tasksname": settings.get("kind"),
        "decisionstasksname": settings.get("rule"),
    }
    keys = keys_of(anchor, kinds.get(anchor))
    unlisted = [(anchor, key) for key in settings if key not in keys]
    for key, value in settings.items():
        if (nested := keys.get(key)) and value:
            is_by_name = nested.endswith("name") or key in ("tests", "variants")
            unlisted += unlisted_keys(list(value.values()) if is_by_name else value, nested, usual_kind)
    return unlisted


@pytest.mark.parametrize(
    ("pattern", "anchor"),
    [
        ("config.yaml", "study"),
        ("workflow/studies/*.yaml", "study"),
        ("workflow/codebooks/*.yaml", "codebook"),
        ("src/riskfold/codebooks/*.yaml", "codebook"),
    ],
)
def test_every_key_of_the_shipped_files_is_listed(pattern, anchor):
    files = [yaml.safe_load(path.read_text()) for path in REPOSITORY.glob(pattern)]
    assert files
    for settings in files:
        assert unlisted_keys(settings, anchor, PRESETS[settings.get("preset", "paper")].kind) == []


def study_with(**keys):
    usual = {"labelled": "posts.csv", "backbones": {"small": {"model": "m"}}, "mixes": {"all": ["severity"]}}
    return Study.parse({"study": "s", "codebook": "cssrs"} | usual | keys, "The study")


@pytest.mark.parametrize("preset", PRESETS)
def test_the_stated_defaults_are_those_of_each_preset(preset):
    study = study_with(
        preset=preset,
        grid={"backbones": ["small"], "mixes": ["all"]},
        systems={"one": {"backbone": "small", "mix": "all"}},
        ensembles={"pair": {"members": ["one", "small_all"]}},
    )
    groups = [
        ("grid", study.grid[0], ["kind"]),
        ("systemsname", study.systems["one"], ["kind", "user_share"]),
        ("ensemblesname", study.ensembles["pair"], ["method", "consensus", "tolerance", "min_votes"]),
        ("decisions", study.decisions, ["rule", "choice_rule", "spans_rule", "ties", "min_votes"]),
    ]
    for anchor, settings, keys in groups:
        for key in keys:
            assert stated_default(anchor, key, [f"`{preset}`"]) == getattr(settings, key), (anchor, key)


@pytest.mark.parametrize("unit", ["post", "user"])
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if keys_of(f"kind-{kind}").get("training") == "training"]
)
def test_the_stated_training_defaults_are_those_of_each_kind(kind, unit):
    study = study_with(systems={"one": {"kind": kind, "backbone": "small", "mix": "all"}})
    codebook = load_codebook("cssrs")
    tasks = {"severity": codebook.tasks["severity"].model_copy(update={"unit": unit})}
    system = build_system("one", study.systems["one"], study, codebook.model_copy(update={"tasks": tasks}))
    for key, value in system.training:
        stated = stated_default("training", key, [f"`{kind}` and `unit: {unit}`", f"`{kind}`"])
        assert (sorted(stated) if isinstance(stated, list) else stated) == value, key
