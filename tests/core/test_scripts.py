"""Phrases in scripts without spaces, or with marks on their letters."""

import random
import unicodedata

import pytest

from riskfold.core.codebook import PhraseMatching
from riskfold.core.phrase_f1 import phrase_f1
from riskfold.core.phrases import PhraseFinder, words
from riskfold.store.migrations.v0_1.phrases import was_found_elsewhere


@pytest.mark.parametrize("containment", ["characters", "tokens"])
@pytest.mark.parametrize(
    ("before", "phrase", "after"),
    [
        ("这个星期的天气不错，可是我", "很累", "，事情也做不完"),
        ("今週は天気がよかったのに、どうしても", "眠れない", "日が続いています"),
        ("อาทิตย์นี้อากาศดีมากแต่ฉัน", "เหนื่อย", "และงานก็ยังไม่เสร็จเลย"),
    ],
)
def test_the_length_rule_counts_characters_where_there_are_no_spaces(before, phrase, after, containment):
    rule = PhraseMatching(containment=containment)
    assert phrase_f1([phrase], [before + phrase + after], rule) == 0
    assert phrase_f1([phrase], [before[-1] + phrase], rule) == 1


@pytest.mark.parametrize(
    "text", ["so tired ¯\\_(ツ)_/¯ – really", "잠을 못 자요", "बहुत थकान है", "khó ngủ 🙂"]
)
def test_scripts_with_spaces_keep_their_words(text):
    assert len(words(text)) == len(text.split())


@pytest.mark.parametrize(
    ("post", "phrase"),
    [
        ("आज काम की चिंता है", "काम का चिंत"),
        ("आज काम की चिंता है", "चिंत"),
        ("எனக்கு தூக்கம் இல்லை", "இல்லா"),
        ("tôi rất mệt", "rất m"),
        ("ძალიან დავიღალე", "დავიღ"),
        ("วันนี้ดีมาก", "วันนี้ด"),
    ],
)
def test_other_vowels_and_parts_of_words_are_not_found(post, phrase):
    assert PhraseFinder(post).find(phrase, fuzzy=False) == []
    assert was_found_elsewhere(post, [phrase])


@pytest.mark.parametrize("post", ["आज मुझे काम की बहुत चिंता है", "আজ আমার ঘুম আসছে না", "tôi rất mệt mỏi"])
def test_whole_words_end_at_spaces(post):
    draw = random.Random(0)
    for text in (post, unicodedata.normalize("NFD", post)):
        for _ in range(50):
            start, end = sorted(draw.sample([at for at, char in enumerate(text) if char != " "], 2))
            start, end = PhraseFinder(text).whole_words(start, end + 1)
            assert f" {text[start:end]} " in f" {text} "


def test_what_was_found_rightly_is_found_where_it_was():
    assert not was_found_elsewhere(
        "I can’t rest ❤️at the café. आज चिंता है", ["cant rest", "at the café", "चिंता"]
    )
    assert PhraseFinder("잠을 못 자요").find("잠", fuzzy=False) == [(0, 1)]
