"""Agreement between annotators, against scikit-learn and the krippendorff package."""

import json
import random
from itertools import combinations, permutations

import krippendorff
import numpy as np
import pandas as pd
import pytest
from planted import CODEBOOK, FACTORS, LEVELS, PHRASES, planted_posts
from sklearn.metrics import cohen_kappa_score, f1_score
from typer.testing import CliRunner

from riskfold.analysis import agreement
from riskfold.analysis.commands.agree import agreement_report
from riskfold.cli.agreement import annotator_files
from riskfold.cli.main import app
from riskfold.core.codebook import Codebook, PhraseMatching
from riskfold.core.errors import Refusal
from riskfold.core.phrase_f1 import phrase_f1

BOOK = Codebook.parse(CODEBOOK, "planted")
KAPPAS = {"kappa": None, "linear_kappa": "linear", "qwk": "quadratic"}
ALPHAS = {"alpha": "nominal", "ordinal_alpha": "ordinal", "interval_alpha": "interval"}


def annotator(seed, share=0.8, count=60):
    """A share of the planted posts, shuffled, with some answers changed and some left out."""
    rng = random.Random(seed)
    posts = planted_posts(count).sample(frac=share, random_state=seed)
    for row in posts.index:
        phrases = [phrase for phrase in ("so", *PHRASES) if phrase in posts.at[row, "post"]]
        other = {
            "risk": rng.choice([*LEVELS, ""]),
            "evidence": rng.choice(["none", "not annotated", phrases[-1].split()[0], "; ".join(phrases)]),
            "factors": rng.choice([repr(rng.sample(list(FACTORS), 2)), "not annotated"]),
        }
        for task, answer in other.items():
            if rng.random() < 0.35:
                posts.at[row, task] = answer
    return posts


@pytest.fixture
def agree(tmp_path):
    def report(*frames, columns=(), book=BOOK):
        paths = [tmp_path / f"{number}.csv" for number in range(len(frames))]
        for path, frame in zip(paths, frames, strict=True):
            frame.to_csv(path, index=False)
        return agreement_report(annotator_files(paths, columns), book)

    return report


def side_by_side(frames, task, read):
    """[posts, annotators], with NaN where there is no answer."""
    columns = [frame.set_index("row_id")[task] for frame in frames]
    answered = [column[~column.isin(["", "not annotated"])].map(read) for column in columns]
    return pd.concat(answered, axis=1, ignore_index=True)


def mean_kappa(table, **options):
    pairs = [table[list(pair)].dropna().astype(int) for pair in combinations(table, 2)]
    kappas = [cohen_kappa_score(pair.iloc[:, 0], pair.iloc[:, 1], **options) for pair in pairs]
    return np.average(kappas, weights=list(map(len, pairs)))


def mean_over_answers(table, score):
    """Each answer's mean score against the others of its post."""
    posts = [row.dropna().tolist() for _, row in table.iterrows() if row.count() > 1]
    total = sum(score(*pair) / (len(row) - 1) for row in posts for pair in permutations(row, 2))
    return total / sum(map(len, posts))


@pytest.mark.parametrize(("count", "seed"), [(2, 0), (2, 10), (3, 20), (4, 30)])
def test_every_statistic_equals_its_reference(agree, count, seed):
    frames = [annotator(seed + number) for number in range(count)]
    report = agree(*frames)

    levels, risk = side_by_side(frames, "risk", list(LEVELS).index), report["tasks"]["risk"]
    assert report["scored"]["risk"] == (levels.count(axis=1) > 1).sum()
    for name, weights in KAPPAS.items():
        assert risk[name] == pytest.approx(mean_kappa(levels, weights=weights, labels=range(len(LEVELS))))
    for name, level in ALPHAS.items():
        assert risk[name] == pytest.approx(
            krippendorff.alpha(levels.T.to_numpy(), level_of_measurement=level)
        )
    assert risk["accuracy"] == pytest.approx(mean_over_answers(levels, lambda answer, other: answer == other))
    assert len(report["pairs"]) == (count * (count - 1) // 2 if count > 2 else 0)
    first_two = levels[[0, 1]].dropna()
    of_first_two = (report["pairs"] or [report])[0]["tasks"]["risk"]
    both_ways = [f1_score(first_two[side], first_two[1 - side], average="weighted") for side in (0, 1)]
    assert of_first_two["weighted_f1"] == pytest.approx(np.mean(both_ways))

    by_label = report["labels"]["factors"]
    for label in FACTORS:
        present = side_by_side(frames, "factors", lambda cell, label=label: float(label in cell))
        alpha = krippendorff.alpha(present.T.to_numpy(), level_of_measurement="nominal")
        assert (by_label[label]["kappa"], by_label[label]["alpha"]) == pytest.approx(
            (mean_kappa(present), alpha)
        )
        assert by_label[label]["posts"] == (present[present.count(axis=1) > 1].max(axis=1) == 1).sum()
    assert report["tasks"]["factors"]["kappa"] == pytest.approx(
        np.mean([label["kappa"] for label in by_label.values()])
    )

    phrases = side_by_side(frames, "evidence", lambda cell: [] if cell == "none" else cell.split("; "))
    expected = mean_over_answers(phrases, lambda gold, said: phrase_f1(gold, said, PhraseMatching()))
    assert report["tasks"]["evidence"]["phrase_f1"] == pytest.approx(expected)


def test_the_order_of_files_and_rows_changes_nothing(agree):
    frames = [annotator(seed) for seed in range(3)]
    first, second = agree(*frames), agree(*(frame[::-1] for frame in frames[::-1]))
    for task, intervals in first["intervals"].items():
        assert first["tasks"][task] == pytest.approx(second["tasks"][task])
        assert np.array([*intervals.values()]) == pytest.approx(
            np.array([*second["intervals"][task].values()])
        )


def test_a_level_that_nobody_gave_still_counts_as_a_step(agree):
    book = {
        "tasks": {"level": {"kind": "choice", "ordered": True, "labels": list("abcd"), "prompt": "{post}"}}
    }
    ours, other = list("aabbddab"), list("abbdddda")
    report = agree(
        pd.DataFrame({"x": ours, "y": other}), columns=["level=x", "level=y"], book=Codebook(**book)
    )
    expected = cohen_kappa_score(ours, other, weights="quadratic", labels=list("abcd"))
    assert report["tasks"]["level"]["qwk"] == pytest.approx(expected)
    assert expected != pytest.approx(cohen_kappa_score(ours, other, weights="quadratic"))


def test_character_f1_counts_in_the_post_whichever_file_has_it(agree):
    posts = ["a red kite and a red door", "nothing here", "a blue lamp"]
    offsets = pd.DataFrame({"row_id": list("abc"), "evidence": ["[[17, 25]]", "[]", "[[2, 6]]"]})
    phrases = pd.DataFrame({"row_id": list("abc"), "post": posts, "evidence": ["door", "none", "green"]})
    report = agree(offsets, phrases)
    assert report["tasks"]["evidence"]["char_f1"] == pytest.approx((2 * 4 / (8 + 4) + 1) / 2)
    assert "evidence: Character F1 leaves out 1 answer(s)" in str(report["warnings"])
    assert list(agree(*[phrases.drop(columns="post")] * 2)["tasks"]["evidence"]) == ["phrase_f1"]


def test_intervals_resample_users(agree):
    frames = [annotator(seed, share=1, count=90) for seed in range(2)]
    frames = [frame.assign(anon_user_id=frame["row_id"]) for frame in frames]

    def widths(frames):
        return np.diff([agree(*frames)["intervals"]["risk"][name] for name in ("kappa", "alpha")]).ravel()

    # Four copies of a user's post say no more than one.
    copied = [pd.concat(frame.assign(row_id=frame["row_id"] + copy) for copy in "abcd") for frame in frames]
    assert widths(copied) == pytest.approx(widths(frames), rel=0.02)
    assert widths([frame.drop(columns="anon_user_id") for frame in copied]) == pytest.approx(
        widths(frames) / 2, rel=0.1
    )

    levels, rng = (
        side_by_side(frames, "risk", list(LEVELS).index).dropna().to_numpy(),
        np.random.default_rng(0),
    )
    resampled = [cohen_kappa_score(*rng.choice(levels, len(levels)).T) for _ in range(200)]
    assert widths(frames)[0] == pytest.approx(4 * np.std(resampled), rel=0.15)


def test_a_user_column_that_names_the_annotator_groups_nothing(agree):
    report = agree(annotator(0).assign(anon_user_id="ann"), annotator(1).assign(anon_user_id="bob"))
    assert report["users"] == report["posts"]
    assert "different users" in str(report["warnings"])


def test_files_without_ids_are_paired_by_text(agree):
    frames = [annotator(seed).drop_duplicates("post") for seed in range(2)]
    by_text = agree(frames[0].drop(columns="row_id"), frames[1].assign(post=frames[1]["post"] + " \n"))
    for task, statistics in agree(*frames)["tasks"].items():
        assert by_text["tasks"][task] == pytest.approx(statistics)
    twice = pd.DataFrame({"post": ["one", "one", "two", "two"], "risk": ["Low", "High", "Low", "Low"]})
    report = agree(twice, twice[1:])
    assert report["scored"] == {"risk": 1}
    assert "1 text(s) stand twice" in str(report["warnings"])


def test_short_texts_that_many_threads_repeat_are_never_paired_across_threads(agree):
    first, rng = planted_posts(60)[["post", "risk"]], random.Random(0)
    first.loc[::3, "post"] = "Yes."
    frames = [first, first.assign(risk=[rng.choice([level, *LEVELS]) for level in first["risk"]])]
    expected = cohen_kappa_score(*(frame["risk"] for frame in frames))
    assert agree(*frames)["tasks"]["risk"]["kappa"] == pytest.approx(expected)
    with pytest.raises(Refusal, match=r"row_id=thread\+turn"):
        agree(frames[0], frames[1][::-1])


@pytest.mark.parametrize("ids", [True, False])
def test_one_table_with_the_annotators_names_reads_as_their_files(agree, ids):
    frames = [
        annotator(seed).drop(columns=[] if ids else "row_id").drop_duplicates("post") for seed in range(3)
    ]
    stacked = pd.concat(frame.assign(annotator=name) for frame, name in zip(frames, "abc", strict=True))
    report = agree(stacked.sample(frac=1, random_state=0))
    assert report["annotators"] == list("abc")
    assert report["tasks"] == agree(*frames)["tasks"]


def test_a_label_studio_export_is_read_as_each_annotator(tmp_path):
    def annotation(person, level, **more):
        result = {"from_name": "risk", "type": "choices", "value": {"choices": [level]}}
        return {"completed_by": person, "result": [result], **more}

    ours, other = ["Low", "Low", "High", "Middle", "High"], ["Low", "High", "High", "Low", "High"]
    tasks = [
        {
            "id": number,
            "data": {"text": f"post {number}"},
            "annotations": [annotation(1, first), annotation(2, second)],
        }
        for number, (first, second) in enumerate(zip(ours, other, strict=True), start=1)
    ]
    tasks[0]["annotations"].append(annotation(3, "High", was_cancelled=True))
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    report = agreement_report(annotator_files([tmp_path / "export.json"], []), BOOK)
    assert report["annotators"] == ["1", "2"]
    assert report["tasks"]["risk"]["kappa"] == pytest.approx(cohen_kappa_score(ours, other))
    assert "cancelled" in str(report["warnings"])


def test_a_row_that_was_left_blank_is_not_annotated(agree):
    first, second = annotator(0, share=1), annotator(1, share=1)
    blank = second.copy()
    blank.loc[second.index[:20], ["risk", "evidence", "factors"]] = ""
    assert agree(first, blank)["tasks"] == agree(first, second[20:])["tasks"]


def test_what_is_undefined_is_null(agree):
    same = pd.DataFrame({"row_id": list("abc"), "risk": "Low", "factors": ["food", "none", "food"]})
    report = agree(*[same] * 4)
    assert [report["tasks"]["risk"][name] for name in [*KAPPAS, *ALPHAS]] == [None] * 6
    assert report["labels"]["factors"]["travel"]["alpha"] is None
    assert report["tasks"]["factors"]["kappa"] == pytest.approx(1)
    json.dumps(report, allow_nan=False)


def test_a_crowd_gets_alpha_alone(agree, monkeypatch):
    monkeypatch.setattr(agreement, "MAX_PAIRED", 2)
    report = agree(*map(annotator, range(3)))
    assert ("kappa" in report["tasks"]["risk"], "alpha" in report["tasks"]["risk"]) == (False, True)
    assert report["pairs"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(row_id=sorted(frame["row_id"])), "one id to different posts"),
        (lambda frame: frame.assign(row_id="x" + frame["row_id"]), "No post has two"),
        (lambda frame: frame[["risk"]], "never by their order"),
        (lambda frame: frame[["row_id", "post"]], "no column for any task"),
        (lambda frame: frame.assign(risk="Lwo"), "did you mean 'Low'"),
    ],
)
def test_what_cannot_be_paired_is_refused(agree, change, message):
    with pytest.raises(Refusal, match=message):
        agree(annotator(0), change(annotator(1)))


def test_a_file_is_not_compared_with_itself(agree, tmp_path):
    with pytest.raises(Refusal, match="two annotators or more"):
        agree(annotator(0))
    with pytest.raises(Refusal, match="agree with itself"):
        agreement_report(annotator_files([tmp_path / "0.csv", tmp_path / "." / "0.csv"], []), BOOK)
    # The one column of factors is nobody's second opinion.
    report = agree(annotator(0).assign(again="Low"), columns=["risk=risk", "risk=again"])
    assert list(report["tasks"]) == ["risk"]


def test_the_command_prints_its_json_for_people(agree, tmp_path):
    report = agree(*map(annotator, range(3)))
    (tmp_path / "book.yaml").write_text(json.dumps(CODEBOOK))
    arguments = ["agree", *report["annotators"], "--codebook", str(tmp_path / "book.yaml")]
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout) == report
    text = CliRunner().invoke(app, arguments).stdout
    shown = [
        report["tasks"]["risk"],
        report["labels"]["factors"]["food"],
        report["pairs"][2]["tasks"]["risk"],
    ]
    assert all(f"{scores['alpha']:.4f}" in text for scores in shown)
    assert f"resampling the {report['users']} users" in text
