"""The kinds of error that the browser tests' studies do not have."""

import pytest

from riskfold.analysis.error_kinds import error_kinds, errors_in
from riskfold.core.codebook import ChecklistTask, ChoiceTask, SpansTask
from riskfold.core.evidence import Evidence

POST = "a red kite and a blue lamp"
CHOICE = ChoiceTask(kind="choice", prompt="{post}", labels=["a", "b", "c"])
CHECKLIST = ChecklistTask(kind="checklist", prompt="{post}", labels=["a", "b", "c"])
PHRASES = SpansTask(kind="spans", prompt="{post}")
CHARACTERS = SpansTask(kind="spans", prompt="{post}", metric="char_f1")


@pytest.mark.parametrize(
    ("task", "high_risk", "gold", "said", "expected"),
    [
        (CHOICE, [], "a", "a", []),
        (CHOICE, ["b", "c"], "c", "b", ["wrong label"]),
        (CHOICE, ["b", "c"], "c", "a", ["wrong label", "high risk missed"]),
        (CHECKLIST, ["c"], ["a", "c"], ["b", "c"], ["missed label", "extra label"]),
        (CHECKLIST, ["b", "c"], ["b", "c"], ["b"], ["missed label", "high risk missed"]),
        (PHRASES, [], ["red kite"], ["a red kite"], []),
        (PHRASES, [], ["red kite"], ["red", "kite"], ["extra phrase"]),
        (PHRASES, [], ["red kite"], [POST], ["missed phrase", "extra phrase"]),
        (CHARACTERS, [], Evidence.at(POST, [(2, 10)]), Evidence.at(POST, [(0, 10)]), ["extra characters"]),
        (CHARACTERS, [], Evidence.at(POST, [(2, 10)]), Evidence.at(POST, [(2, 5)]), ["missed characters"]),
    ],
)
def test_an_answer_has_these_kinds_of_error(task, high_risk, gold, said, expected):
    found = zip(error_kinds(task, high_risk), errors_in(task, high_risk, gold, said), strict=True)
    assert [kind for kind, has_it in found if has_it] == expected
