import json
import os
import subprocess
import sys

import pandas as pd
import preloaded
import pytest
from published import PUBLISHED
from simulated import population
from sklearn.metrics import f1_score
from studies import SAMPLES

from riskfold.analysis.commands.evaluate import evaluate_files
from riskfold.core.codebook import load_codebook
from riskfold.core.errors import Refusal

FILE = SAMPLES / "labelled.csv"
GOLD = "row_id,risk_level,evidence,factors\na,Ideation,no way out,['hopelessness']\nb,Attempt,none,[]\n"


def riskfold(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "riskfold", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | preloaded.environment(),
    )
    assert done.returncode == status, done.stderr
    if status:
        assert not done.stdout
        assert "Traceback" not in done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def evaluate(tmp_path):
    def against_gold(predicted, *options, status=0):
        files = {tmp_path / "gold.csv": GOLD, tmp_path / "predicted.csv": predicted}
        for path, text in files.items():
            path.write_text(text)
        return riskfold("evaluate", *files, "--codebook", "cup2026", *options, status=status)

    return against_gold


def test_check_counts_what_pandas_counts():
    report, plain = json.loads(riskfold("check", FILE, "--codebook", "cup2026", "--json")), pd.read_csv(FILE)
    assert (report["posts"], report["users"]) == (len(plain), plain["anon_user_id"].nunique())
    assert report["tasks"]["risk"]["labels"] == plain["suicide risk"].value_counts().to_dict()
    assert riskfold("check", FILE, "--codebook", "cup2026").startswith("25 posts from 12 users")


def test_refusals_name_their_cause():
    assert "did you mean 'cup2026'" in riskfold("check", FILE, "--codebook", "cup", status=2)
    assert "no column 'severity'" in riskfold("check", FILE, "--codebook", "cssrs", status=2)
    assert "'pst' is no role" in riskfold(
        "check", FILE, "--codebook", "cup2026", "--column", "pst=x", status=2
    )


def test_evaluate_pairs_rows_by_id(evaluate):
    predicted = (
        "row_id,risk_level,evidence,factors\nb,ideation,,[]\na,Ideation,no way; way out,['hopelessness']\n"
    )
    report = json.loads(evaluate(predicted, "--json"))
    main = [
        report["tasks"][task][metric]
        for task, metric in [("risk", "weighted_f1"), ("evidence", "phrase_f1"), ("factors", "macro_f1")]
    ]
    assert main == pytest.approx([1 / 3, 5 / 6, 1 / 24])
    assert report["composite"] == pytest.approx(0.4 / 3 + 0.3 * 5 / 6 + 0.3 / 24)
    assert report["tasks"]["risk"]["spearman"] is None
    assert "composite  0.3958" in evaluate(predicted)


def test_evaluate_says_what_it_did_not_score(evaluate):
    report = json.loads(evaluate("row_id,risk\na,Ideation\nb,\n", "--json"))
    assert (report["scored"], report["composite"], len(report["warnings"])) == ({"risk": 1}, None, 3)
    message = evaluate("row_id,risk\na,Ideation\nc,Attempt\n", status=2)
    assert "predicted.csv lacks the id 'b'" in message
    assert "gold.csv lacks the id 'c'" in message


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("postId,risk\n2,Attempt\n1,Ideation", "but has 'postId'"),
        ("row_id,risk\n2,Attempt\n1,Attempt", "no id"),
    ],
)
def test_evaluate_never_pairs_by_position_what_may_be_in_another_order(tmp_path, cup, predicted, message):
    (tmp_path / "gold.csv").write_text("risk\nIdeation\nAttempt")
    (tmp_path / "predicted.csv").write_text(predicted)
    with pytest.raises(Refusal, match=message):
        evaluate_files(tmp_path / "gold.csv", tmp_path / "predicted.csv", cup, {}, {})


@pytest.mark.parametrize("model", PUBLISHED)
def test_evaluate_gives_the_published_cssrs_table(real_data, model):
    path = real_data / f"patil/labeled_posts_{model}.csv"
    report = evaluate_files(path, path, load_codebook("cssrs"), {}, {"severity": f"{model}_label"})
    scores = [
        report["tasks"]["severity"][name]
        for name in ("accuracy", "weighted_f1", "qwk", "spearman", "mae", "mse")
    ]
    assert (report["scored"]["severity"], *(round(score, 4) for score in scores)) == PUBLISHED[model]


def test_evaluate_gives_intervals_a_paired_comparison_and_groups(tmp_path):
    gold, first, second = (
        frame.assign(row_id=frame.index)[["row_id", "user", "risk"]] for frame in population(40)
    )
    gold["Site"] = ["Forum ", "forum", "chat"] * (len(gold) // 3) + ["chat"] * (len(gold) % 3)
    second.loc[:9, "risk"] = ""
    for name, frame in {"gold": gold, "first": first, "second": second}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = ["evaluate", tmp_path / "gold.csv", tmp_path / "first.csv", "--codebook", "cup2026"]
    arguments += ["--against", tmp_path / "second.csv", "--by", "site"]
    report = json.loads(riskfold(*arguments, "--json"))

    def score(said, rows):
        return f1_score(gold["risk"][rows], said["risk"][rows], average="weighted")

    low, high = report["intervals"]["risk"]["weighted_f1"]
    assert (report["users"], (low + high) / 2) == (40, pytest.approx(score(first, gold.index)))
    (test,) = report["comparison"]
    assert test["difference"] == pytest.approx(score(first, gold.index[10:]) - score(second, gold.index[10:]))
    assert test["interval"][0] < test["difference"] < test["interval"][1]
    forum = report["by"]["site"]["Forum"]["tasks"]["risk"]["weighted_f1"]
    assert forum == pytest.approx(score(first, gold["Site"] != "chat"))
    assert f"{forum:.4f}" in riskfold(*arguments).split("site = 'Forum'")[1]
    assert "Its columns are" in riskfold(*arguments, "--by", "age", status=2)


def test_check_warns_of_users_that_the_unlabelled_file_shares():
    output = riskfold("check", FILE, "--codebook", "cup2026", "--unlabelled", FILE)
    assert "12 user(s) are in both the labelled and the unlabelled file" in output
