import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskfold.core.phrases import locate_all

POST = "Straße 🙂 I know that I can’t  go on,\nno hope. Everything feels completely pointless now"


@pytest.mark.parametrize(
    ("phrase", "found"),
    [
        ("no hope", ["no hope"]),
        ("NO HOPE!", ["no hope"]),
        ("i can't go on", ["I can’t  go on"]),
        ("cant go on no hope", ["can’t  go on,\nno hope"]),
        ("I know ... no hope", ["I know", "no hope"]),
        ("every thing feels", ["Everything feels"]),
        ("feels completly pointless", ["feels completely pointless"]),
        ("hop", []),
        ("nothing like this", []),
        ("...", []),
    ],
)
def test_loosely_copied_phrases_are_found(phrase, found):
    assert [POST[start:end] for start, end in locate_all(POST, [phrase], fuzzy=True)] == found


def test_a_short_phrase_is_not_found_inside_another_word():
    assert locate_all("I know, no", ["no"], fuzzy=False) == [(8, 10)]


@given(st.text(max_size=40), st.lists(st.text(max_size=15), max_size=3), st.booleans())
def test_spans_always_lie_in_the_post(post, phrases, fuzzy):
    spans = locate_all(post, [*phrases, post[3:20].upper()], fuzzy=fuzzy)
    assert spans == sorted(spans)
    assert all(0 <= start < end <= len(post) for start, end in spans)


@pytest.mark.parametrize(
    ("phrase", "found"),
    [
        ("want to die", []),
        ("I ... made this up", []),
        ("I want ... made this up", []),
        ("I ... next week", ["next week"]),
        ("I want ... next week", ["I want", "next week"]),
    ],
)
def test_a_generated_phrase_never_becomes_words_that_it_did_not_mean(phrase, found):
    post = "I want to diet next week"
    assert [post[start:end] for start, end in locate_all(post, [phrase], fuzzy=False)] == found
