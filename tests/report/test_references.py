"""The works that the methods cite."""

import ast
import re

from studies import REPOSITORY

from riskfold.report.text.references import REFERENCES

CITATION = re.compile(r"[A-Z]\w+(?: et al\.| and [A-Z]\w+)?, (?:19|20)\d\d")


def citations_in_the_source():
    """Those of strings, without the docstrings."""
    for path in (REPOSITORY / "src").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield from CITATION.findall(node.value)


def test_each_citation_has_a_reference_and_each_reference_is_cited():
    assert set(citations_in_the_source()) == {reference.citation for reference in REFERENCES}
