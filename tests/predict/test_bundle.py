"""A bundle answers as its study does, and holds nothing of its posts."""

import json
import re
import shutil
from collections import defaultdict
from itertools import pairwise

import pandas as pd
import pytest
from exported import COPIED, OF_FOUR_USERS, PLANTED, SHARED, exportable_study
from in_process import posts, run, write_study

import riskfold
from riskfold.api.files import Options, predict_file
from riskfold.core import storage
from riskfold.core.errors import Refusal
from riskfold.plan.prepare import prepare
from riskfold.predict.bundle import MANIFEST
from riskfold.run.export import export_bundle

pytestmark = pytest.mark.xdist_group("exported")


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("rate_match", [False, True])
def test_it_answers_byte_for_byte_as_its_study(exported, bundle, tmp_path, rate_match):
    # The training posts hold the rare words.
    for name, folder in {"study": exported / "results", "bundle": bundle}.items():
        predict_file(folder, exported / "labelled.csv", tmp_path / f"{name}.csv", Options(rate_match))
    assert (tmp_path / "bundle.csv").read_bytes() == (tmp_path / "study.csv").read_bytes()
    assert {"risk deferred", "risk calibrated p(High)", "evidence"} < set(
        pd.read_csv(tmp_path / "bundle.csv")
    )


def test_it_gives_the_submission(exported, bundle, tmp_path):
    predict_file(bundle, exported / "unlabelled.csv", tmp_path / "out.csv", Options(rate_match=True))
    assert (
        pd.read_csv(tmp_path / "out.csv").iloc[:, :4].equals(pd.read_csv(exported / "results/submission.csv"))
    )


def test_it_holds_no_post_id_user_path_or_pickle(exported, bundle):
    labelled, content = (
        pd.read_csv(exported / "labelled.csv"),
        b"".join(map(type(bundle).read_bytes, files(bundle))),
    )
    secrets = [
        *labelled["post"],
        *labelled["row_id"],
        *labelled["anon_user_id"],
        str(exported),
        "_labelled.csv",
    ]
    secrets += [word[start : start + 4] for word in (PLANTED, OF_FOUR_USERS, COPIED) for start in range(3)]
    assert [secret for secret in secrets if secret.encode() in content] == []
    assert b"harbour" in content
    assert {path.suffix for path in files(bundle)} == {".json", ".md", ".safetensors", ".yaml"}
    assert (bundle / "model_card.md").read_text() == (exported / "results/model_card.md").read_text()


def test_its_words_are_just_those_that_five_training_users_wrote(exported, bundle):
    labelled = pd.read_csv(exported / "labelled.csv", index_col="row_id")
    folds = riskfold.load_results(exported / "results").posts["fold"]
    writers, texts = defaultdict(set), defaultdict(set)
    for user, post in labelled.loc[folds.index[folds != 0], ["anon_user_id", "post"]].to_numpy():
        words = re.findall(r"\w+|[^\w\s]", post.lower())
        for term in [*words, *map(" ".join, pairwise(words))]:
            writers[term].add(user)
            texts[term].add(post)
    stored = json.loads((bundle / "systems/tfidf/fold0/risk.vocabulary.json").read_bytes())[0]
    assert stored == sorted(term for term in writers if min(len(writers[term]), len(texts[term])) >= 5)


def test_other_users_on_the_same_folds_rerun_only_a_system_that_counts_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_study(tmp_path, folds={"table": "folds.csv"})
    config["systems"]["shared"] = {"kind": "tfidf", **SHARED}
    labelled, digests = pd.read_csv("labelled.csv", keep_default_na=False), []
    labelled[["row_id"]].assign(fold=labelled.index // 60).to_csv("folds.csv", index=False)
    for posts_each in (3, 6):
        labelled.assign(anon_user_id=labelled.index // posts_each).to_csv("labelled.csv", index=False)
        plan = prepare(config, may_download=False).plan
        digests.append([plan.score_job(name, 0, "heldout").digest for name in ("tf_idf", "shared")])
    assert [before == after for before, after in zip(*digests, strict=True)] == [True, False]


def test_any_damaged_missing_or_added_file_is_refused(bundle):
    for path in files(bundle):
        content = path.read_bytes()
        middle = len(content) // 2
        for damaged in (content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :], None):
            path.write_bytes(damaged) if damaged else path.unlink()
            with pytest.raises(Refusal, match=f"{re.escape(path.name)} is missing or damaged"):
                riskfold.Predictor.load(bundle)
        path.write_bytes(content)
    (bundle / "systems/.DS_Store").touch()
    riskfold.Predictor.load(bundle)
    (bundle / "systems/tfidf/fold0/pytorch_model.bin").touch()
    with pytest.raises(Refusal, match="no part of the bundle"):
        riskfold.Predictor.load(bundle)


def test_a_later_format_is_refused(bundle):
    storage.write_record(bundle / MANIFEST, "", bundle_version=3, riskfold="9.0")
    with pytest.raises(Refusal, match=r"riskfold 9\.0\. Upgrade"):
        riskfold.Predictor.load(bundle)


def test_nothing_is_written_over_or_into_a_bundle(exported, bundle):
    with pytest.raises(Refusal, match="exists"):
        export_bundle(exported / "results", bundle, {})
    with pytest.raises(Refusal, match="riskfold's own files"):
        export_bundle(exported / "results", exported / "results/systems/new", {})
    with pytest.raises(Refusal, match="is in the bundle"):
        predict_file(bundle, exported / "test.csv", bundle / "out.csv", Options())


def test_rare_words_stop_an_export_and_a_validation_part_outlives_its_study(tmp_path):
    (root := tmp_path / "study").mkdir()
    posts(30, 3, "V").assign(forum="west").to_csv(root / "dev.csv", index=False)
    config = exportable_study(root, validation="dev.csv", test=None, unlabelled=None, ensembles={})
    config |= {"final": {"risk": "tfidf", "factors": "tfidf"}, "decisions": {}}
    run(
        root, config | {"systems": {"tfidf": {"kind": "tfidf", "mix": "labels", "min_users": 4}}}, pages=False
    )
    with pytest.raises(Refusal, match=r"Set systems\.tfidf\.min_users to 5"):
        export_bundle(root / "results", tmp_path / "bundle", {})
    assert list(tmp_path.iterdir()) == [root]

    run(root, config | {"systems": {"tfidf": {"kind": "tfidf", **SHARED}}}, pages=False)
    assert "no up-to-date model card" in export_bundle(root / "results", tmp_path / "bundle", {})[0]
    texts = pd.read_csv(root / "dev.csv", index_col="row_id")["post"]
    scored = riskfold.load_results(root / "results")
    expected = riskfold.Predictor.load(root / "results").predict(texts)
    shutil.rmtree(root)
    answers = riskfold.Predictor.load(tmp_path / "bundle").predict(texts)
    assert answers.equals(expected)
    stored = scored.probabilities.query("task == 'risk' and label == 'High'").set_index("row_id")
    assert answers["risk p(High)"].to_dict() == stored["probability"].to_dict()


def test_the_later_of_two_exports_to_one_folder_is_refused(exported, tmp_path, monkeypatch):
    def finish_another(*_):
        shutil.copytree(exported / "bundle", tmp_path / "out")

    monkeypatch.setattr("riskfold.run.export.Bundle.load", finish_another)
    with pytest.raises(Refusal, match="Give a new or an empty folder"):
        export_bundle(exported / "results", tmp_path / "out", {})
