"""Rules for the source that no linter of ours holds."""

import ast
from collections import Counter

from studies import REPOSITORY

from riskfold.combine.combiners import Combiner
from riskfold.combine.rules.base import Rule, RuleOptions
from riskfold.combine.rules.registry import RULES
from riskfold.combine.settings import METHODS
from riskfold.systems.registry import KINDS

PACKAGE = REPOSITORY / "src/riskfold"


def nodes(*folders):
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.relative_to(REPOSITORY).as_posix(), node


def test_code_outside_systems_asks_for_traits_not_for_kinds():
    modules = {system.__module__ for system in KINDS.values()}
    naming = {
        path
        for path, node in nodes(PACKAGE)
        if (isinstance(node, ast.Constant) and node.value in KINDS)
        or (isinstance(node, ast.ImportFrom) and node.module in modules)
    }
    assert "src/riskfold/systems/registry.py" in naming
    # The GPU check runs a job of each kind.
    naming = {path for path in naming if "/gpu_check/" not in path}
    # Released names: a key of stored plans, and the table that compares adapters with their backbone.
    outside = {path.removeprefix("src/riskfold/") for path in naming if "/systems/" not in path}
    # The same words with other meanings: the annotators' majority, and a key of `riskfold plan --json`.
    assert outside == {
        "store/migrations/v0_1/plans.py",
        "report/catalogue.py",
        "core/reading.py",
        "cli/forecast.py",
    }


def test_no_folder_is_a_heap():
    files = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in files.items() if count > 22} == {}


def subclasses(base):
    return {kind for child in base.__subclasses__() for kind in (child, *subclasses(child))}


def test_code_outside_combine_asks_for_traits_not_for_rules_or_combiners():
    kinds = subclasses(Rule) | subclasses(RuleOptions) | subclasses(Combiner)
    classes = {kind.__name__ for kind in kinds}
    assert {*METHODS.values(), *RULES.values()} <= kinds
    # These two are also plain words: the name of a column, and a count of posts.
    names = RULES.keys() - {"threshold", "scored"}
    naming = set()
    for path, node in nodes(PACKAGE):
        is_import = isinstance(node, ast.ImportFrom) and node.module.startswith("riskfold.combine")
        if (is_import and classes & {alias.name for alias in node.names}) or (
            isinstance(node, ast.Constant) and node.value in names
        ):
            naming.add(path.removeprefix("src/riskfold/"))
    assert "combine/settings.py" in naming
    # A preset chooses rules as a user does, and a stored plan gets the defaults of its release.
    allowed = ("combine/", "study/presets.py", "study/releases.py")
    assert [path for path in naming if not path.startswith(allowed)] == []


def test_every_public_class_says_what_it_is():
    classes = [(path, node) for path, node in nodes(PACKAGE) if isinstance(node, ast.ClassDef)]
    assert len(classes) > 100
    assert [
        (path, node.name) for path, node in classes if node.name[0] != "_" and not ast.get_docstring(node)
    ] == []
