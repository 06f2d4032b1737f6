"""Both TF-IDF kinds on invented posts in scripts without spaces, or with combining vowel signs."""

import json
import random
import re

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from in_process import run
from pandas.testing import assert_frame_equal
from studies import tiny_config

from riskfold import Predictor, load_results
from riskfold.plan import prepare as planning
from riskfold.run.export import export_bundle
from riskfold.systems.words.tokens import needs_script_tokens, words_and_character_pairs, words_and_symbols

KINDS = ["tfidf", "tfidf_svm"]
HAN = [chr(0x5000 + number) for number in range(400)]
THAI = [consonant + chr(vowel) for consonant in "กขคงจชดตนบปมยรลวสห" for vowel in range(0xE34, 0xE3A)]
# The fillers, what stands between two words, and the word that marks each label.
SCRIPTS = {
    "chinese": (HAN, "", {"low": "好", "high": "累"}),
    "thai": (THAI, "", {"low": "ฟ้", "high": "ฟั"}),
    "hindi": (["आज", "घर", "पर", "मन", "अब", "सब", "कल", "जल", "हम"], " ", {"low": "दिन", "high": "दीन"}),
    "mixed": (HAN, "", {"low": "fine", "high": "tired"}),
    "english": ([f"word{number}" for number in range(400)], " ", {"low": "fine", "high": "tired"}),
}


def invented(script, count=120, seed=0):
    (fillers, space, markers), rng = SCRIPTS[script], random.Random(seed)
    levels, posts = ["low", "high"] * (count // 2), []
    for level in levels:
        words = rng.choices(fillers, k=12)
        words.insert(rng.randrange(1, 12), markers[level])
        posts.append(space.join(words))
    return pd.DataFrame({"row_id": range(count), "post": posts, "level": levels})


def study(root, posts, final="tfidf", **entry):
    task = {"kind": "choice", "prompt": "{post}", "labels": ["low", "high"]}
    (root / "codebook.yaml").write_text(yaml.safe_dump({"tasks": {"level": task}}))
    posts.to_csv(root / "labelled.csv", index=False)
    return {
        "study": "scripts",
        "codebook": str(root / "codebook.yaml"),
        "labelled": str(root / "labelled.csv"),
        "results": str(root / "results"),
        "folds": {"count": 3},
        "mixes": {"all": ["level"]},
        "systems": {kind: {"kind": kind, "mix": "all", **entry} for kind in KINDS},
        "final": {"level": final},
        "intervals": {"resamples": 100},
    }


def as_released(monkeypatch):
    """Plans of 0.1 and 0.2 never ask for the scripts' tokens."""
    monkeypatch.setattr(planning, "needs_script_tokens", lambda posts: False)


@pytest.mark.parametrize("script", ["chinese", "thai", "hindi", "mixed"])
def test_both_kinds_find_the_word_that_marks_a_label(tmp_path, script):
    run(tmp_path, study(tmp_path, invented(script, 240)), pages=False)
    posts = load_results(tmp_path / "results").posts
    for kind in KINDS:
        assert (posts[f"{kind} level"] == posts["level"]).mean() > 0.9, kind


@pytest.mark.parametrize("word", ["चिंता", "नींद", "தூக்கம்", "ঘুমাতে", "ශ්\u200dරී", "مُتْعَب", "kho\u0301"])
def test_a_word_keeps_its_marks(word):
    assert words_and_symbols(f"{word}, {word}") == [word, ",", word]
    assert words_and_character_pairs(f"{word}, {word}") == [word, word]


def test_a_mixed_post_has_the_tokens_of_each_script():
    post = "今日はbad day、眠い"
    assert words_and_symbols(post) == ["今", "日", "は", "bad", "day", "、", "眠", "い"]
    assert words_and_character_pairs(post) == [
        *("bad", "day"),
        *("今", "日", "は", "今日", "日は"),
        *("眠", "い", "眠い"),
    ]


@given(st.text("abé_ж잠19²'’.-🙂\ufe0f\u200d \n"))
def test_other_text_keeps_scikit_learns_tokens(text):
    # A joiner between two letters is part of their word.
    text = re.sub(r"\u200d+(?=\w)", "", text)
    assert words_and_symbols(text) == re.findall(r"\w+|[^\w\s]", text)
    assert words_and_character_pairs(text) == re.findall(r"\b\w\w+\b", text)


def test_stray_characters_do_not_count():
    assert not needs_script_tokens(["oh well ¯\\_(ツ)_/¯ ❤\ufe0f", "café", "잠을 못 자요"] * 20)
    for english, chinese, expected in [(20, 4, False), (20, 5, True), (991, 9, False), (990, 10, True)]:
        assert needs_script_tokens(["so tired"] * english + ["so 很累"] * chinese) == expected


@pytest.mark.parametrize(("script", "rerun"), [("english", set()), ("chinese", {*KINDS, "student"})])
def test_an_upgrade_reruns_only_what_read_such_posts_by_tfidf(tmp_path, monkeypatch, script, rerun):
    posts = invented(script)
    posts.loc[0, "post"] += " 日本語"
    invented(script, 20, seed=1)[["row_id", "post"]].to_csv(tmp_path / "transfer.csv", index=False)
    config = study(tmp_path, posts) | {"transfer": str(tmp_path / "transfer.csv")}
    config["backbones"] = tiny_config("lab/tiny")["backbones"]
    heads = {"kind": "heads", "backbone": "tiny", "mix": "all"}
    config["systems"] |= {"heads": heads, "student": heads | {"teacher": "tfidf"}}
    config["systems"]["majority"] = {"kind": "majority", "mix": "all"}

    def digests():
        plan = planning.prepare(config, may_download=False).plan
        return {name: [job.digest for job in plan.system_jobs(name)] for name in plan.lineup.systems}

    now = digests()
    as_released(monkeypatch)
    assert {name for name, before in digests().items() if before != now[name]} == rerun


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_released", [False, True])
def test_stored_results_and_bundles_keep_the_tokens_that_made_them(tmp_path, monkeypatch, kind, is_released):
    config, new = study(tmp_path, invented("hindi"), kind, min_users=5), invented("hindi", 20, seed=1)["post"]
    with monkeypatch.context() as patched:
        if is_released:
            as_released(patched)
        run(tmp_path, config, pages=False)
    export_bundle(tmp_path / "results", tmp_path / "bundle", {})
    words = json.loads((tmp_path / f"bundle/systems/{kind}/fold0/level.vocabulary.json").read_text())[0]
    assert ("दिन" in words) != is_released
    assert_frame_equal(*(Predictor.load(tmp_path / name).predict(new) for name in ("bundle", "results")))


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_holds_no_characters_that_few_users_wrote(tmp_path, kind):
    posts = invented("chinese").assign(user=[f"user{row // 3}" for row in range(120)])
    # Twelve posts of four users.
    posts.loc[:11, "post"] += "龘靐"
    config = study(tmp_path, posts, kind, min_users=5) | {"data": {"columns": {"user": "user"}}}
    run(tmp_path, config, pages=False)
    export_bundle(tmp_path / "results", tmp_path / "bundle", {})
    for path in (tmp_path / f"bundle/systems/{kind}/fold{fold}/level.vocabulary.json" for fold in range(3)):
        terms = [term for of_vectoriser in json.loads(path.read_text()) for term in of_vectoriser]
        assert "累" in terms
        assert not set("龘靐") & set("".join(terms))
    assert Predictor.load(tmp_path / "bundle").predict(["好", "累"])["level"].tolist() == ["low", "high"]


@pytest.mark.parametrize("script", ["chinese", "english"])
def test_the_methods_name_the_tokens(tmp_path, script):
    plan = run(tmp_path, study(tmp_path, invented(script)))
    page = " ".join((plan.folder.root / "report.html").read_text().split())
    for words in ("a script without spaces counts as a word", "character 1-2-grams"):
        assert (words in page) == (script == "chinese")
