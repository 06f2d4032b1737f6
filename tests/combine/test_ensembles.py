import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskfold.combine.combiners import Consensus, Mean, stack_members
from riskfold.combine.quoting import quote
from riskfold.core.codebook import ChoiceTask, load_codebook
from riskfold.core.predictions import probability_table, span_table

EVIDENCE = load_codebook("cup2026").tasks["evidence"]
POST = "No hope, no hope, so tired, alone"
SPANS = [(0, 7), (9, 16), (18, 26), (28, 33)]
BALLOTS = st.lists(st.lists(st.sampled_from(SPANS), unique=True), min_size=2, max_size=5)


def table(answer, fold=0):
    return span_table({"a": answer, "quiet": "none"}, {"a": POST}, fold, "unlabelled")


def combined(combiner_type, task, tables, *options):
    members = {f"member{number}": member for number, member in enumerate(tables)}
    return combiner_type(task, list(members), *options).apply(stack_members(members))


def system_consensus(tables, min_votes):
    return combined(Consensus, EVIDENCE, tables, min_votes)


def test_systems_are_averaged_by_post_and_label_not_by_position():
    first = probability_table({"a": [0.2, 0.8], "b": [1.0, 0.0]}, ["x", "y"], 0, "heldout")
    second = probability_table({"b": [0.5, 0.5], "a": [0.6, 0.4]}, ["y", "x"], 0, "heldout")
    task = ChoiceTask(kind="choice", labels=["x", "y"], prompt="{post}")
    mean = combined(Mean, task, [first, second]).set_index(["row_id", "label"])["probability"].to_dict()
    assert mean == pytest.approx({("a", "x"): 0.3, ("a", "y"): 0.7, ("b", "x"): 0.75, ("b", "y"): 0.25})


@given(BALLOTS, st.integers(1, 5))
def test_consensus_counts_each_voter_once_ignoring_case(ballots, votes):
    said = [{POST[start:end].lower() for start, end in ballot} for ballot in ballots]
    expected = [
        text for text in ("no hope", "so tired", "alone") if sum(text in voter for voter in said) >= votes
    ]
    by_folds = quote(pd.concat(table(ballot, fold) for fold, ballot in enumerate(ballots)), EVIDENCE, votes)
    by_systems = quote(system_consensus([table(ballot) for ballot in ballots], votes), EVIDENCE, 1)
    for answers in (by_folds, by_systems):
        assert [phrase.lower() for phrase in answers["a"]] == expected
        assert all(phrase in POST for phrase in answers["a"])
        assert answers["quiet"] == []


def test_an_ensemble_takes_a_majority_and_no_answer_is_not_no_evidence():
    merged = system_consensus([table(SPANS[2:]), table(SPANS[3:]), table("unlocated")], None)
    assert merged["text"].dropna().tolist() == ["alone"]
    answers = quote(system_consensus([table(SPANS[:1]), table("missing")], None), EVIDENCE, 1)
    assert answers.dropna().to_dict() == {"quiet": []}
    answers = quote(
        system_consensus([table(SPANS[:1]), table(SPANS[:1]), table("missing")], None), EVIDENCE, 1
    )
    assert answers.dropna().to_dict() == {"quiet": []}
