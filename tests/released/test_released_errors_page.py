"""The page of errors of studies that released versions left. Their TF-IDF models must be fitted again."""

import json
import re
from pathlib import Path

import pytest
from released.test_released_study import upgrade
from studies import StudyFolder


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_the_page_shows_the_words_of_every_post(tmp_path, tmp_path_factory, release):
    archives = Path(__file__).parent
    study = StudyFolder.unpacked(tmp_path, archives if release == "0.1" else archives / release)
    if release == "0.1":
        upgrade(study, tmp_path_factory.mktemp("init"))
    study.snakemake("errors")
    page = (study.results / "private/errors.html").read_text()
    data = json.loads(re.search(r'application/json"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    [words] = (dict(task["words"])["tfidf"] for task in data["tasks"] if task["name"] == "risk")
    assert len(words) == len(data["ids"]) and all(words)
