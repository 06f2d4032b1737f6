"""The docs' tables of keys, against the models."""

import re
from typing import get_args

import yaml
from pydantic import BaseModel
from studies import REPOSITORY

from riskfold.combine.rules.base import RuleOptions
from riskfold.combine.rules.registry import RULE_TYPES
from riskfold.core.codebook import Codebook
from riskfold.study.config import Study
from riskfold.systems.base import Entry
from riskfold.systems.registry import SYSTEM_TYPES


def models_in(annotation):
    if annotation is Entry:
        yield from (system.entry_type() for system in SYSTEM_TYPES)
    elif annotation is RuleOptions:
        yield from (rule.options_type() for rule in RULE_TYPES)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from models_in(part)


def fields_of(model, path=()):
    """Every key under a model, as its path without the names that users choose."""
    for name, field in model.model_fields.items():
        yield (*path, name), field
        for inner in models_in(field.annotation):
            yield from fields_of(inner, (*path, name))


FIELDS = [*fields_of(Study), *fields_of(Codebook)]


def documented():
    """Each key in the first column of a table of keys, with its default if it has the row to itself."""
    for page in sorted(REPOSITORY.glob("docs/*.md")):
        text = page.read_text()
        for table in re.findall(r"^\| key\b.*\n(?:\|.*\n)+", text, re.MULTILINE):
            header, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines())
            for row in rows:
                keys = re.findall(r"`([\w.]+)`", row[0])
                default = row[header.index("default")] if "default" in header and len(keys) == 1 else None
                yield from ((tuple(key.split(".")), default) for key in keys)


def test_every_key_is_documented():
    keys = {key for key, _ in documented()}
    leaves = [(path, field) for path, field in FIELDS if not any(models_in(field.annotation))]
    in_one_row = {("columns",), ("download",), ("hosted_prompts",)} & keys
    # A table may give a key by its last parts. One that occurs in several places is explained once.
    covered = {
        id(field)
        for path, field in leaves
        if path[-2:-1] in in_one_row or any(path[start:] in keys for start in range(len(path)))
    }
    assert [path for path, field in leaves if id(field) not in covered] == []


def test_every_documented_key_exists_with_its_default():
    compared = 0
    for key, text in documented():
        fields = [field for path, field in FIELDS if path[-len(key) :] == key]
        assert fields, key
        defaults = [field.default for field in fields]
        if text == "required":
            assert any(field.is_required() or field.default is None for field in fields), key
        elif re.fullmatch(r"[\d.]+(e-\d+)?", text or ""):
            assert float(text) in defaults, key
            compared += 1
        elif re.fullmatch(r"`\w+`", text or ""):
            assert text.strip("`") in defaults or yaml.safe_load(text.strip("`")) in defaults, key
            compared += 1
    assert compared > 40
