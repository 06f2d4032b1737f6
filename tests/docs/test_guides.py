"""The guides' marked examples, with all their additions to the demo's config made before the first run."""

import json
import re

import pandas as pd
import pytest
import yaml
from dumps import write_dump
from manual import BLOCK, Reader, page_text

import riskfold

pytestmark = pytest.mark.xdist_group("guides")
GUIDES = ["data", "formats", "annotation", "systems", "decisions", "publishing", "cluster", "new-posts"]
TEXT = "\n".join(page_text(f"{name}.md") for name in GUIDES)
MARKER = "<!-- tested -->\n"
MARKED = re.compile(MARKER + BLOCK.pattern, BLOCK.flags)
LEVELS = ["Indicator", "Ideation", "Behavior", "Attempt"]
RISK, EVIDENCE = "suicide risk", "evidence for suicide risk level"
POSTS = 120


def label_studio_task(post):
    def choices(name, labels):
        return {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": labels}}

    answers = [choices("risk", [post[RISK]]), choices("factors", ["hopelessness"])]
    phrase = {"start": 0, "end": post["post"].index(" "), "labels": ["evidence"]}
    answers.append({"from_name": "evidence", "to_name": "text", "type": "labels", "value": phrase})
    annotations = [{"completed_by": annotator, "result": answers} for annotator in (1, 2, 3)]
    return {"id": post.name, "data": {"text": post["post"]}, "annotations": annotations}


def write_readers_files(folder):
    """The files that the guides call the reader's own, made of the demo's invented posts."""
    demo = pd.read_csv(folder / "workflow/demo/labelled.csv", keep_default_na=False)
    posts, others = demo[:POSTS], demo[POSTS:].assign(age_group=lambda rest: rest.index // 20 % 2)
    levels = demo[RISK].map(LEVELS.index).rename("level")
    posts.to_csv(folder / "workflow/demo/labelled.csv", index=False)
    tasks = [label_studio_task(post) for _, post in posts[:10].iterrows()]
    (folder / "export.json").write_text(json.dumps(tasks))
    posts[:60].to_csv(folder / "first.csv", index=False)
    posts[20:80][::-1].to_csv(folder / "second.csv", index=False)
    posts[["row_id", "anon_user_id", "post"]].to_csv(folder / "posts.csv", index=False)
    posts[["row_id"]].join(levels)[::-1].to_excel(folder / "levels.xlsx", index=False)
    for number, name in enumerate(["train.csv", "dev.csv", "test.csv"]):
        others[60 * number : 60 * (number + 1)].to_csv(folder / name, index=False)
    forum = others[180:][["post"]].join(levels).rename(columns={"post": "body"})
    forum.to_csv(folder / "forum.csv", index=False)
    is_lonely = posts["factors"].str.contains("poor social support")
    posts[["row_id", "anon_user_id", "post"]].assign(
        loneliness=is_lonely.map({True: "lonely", False: "absent"})
    )[:50].to_csv(folder / "fifty.csv", index=False)
    (folder / "dumps").mkdir()
    write_dump(folder / "dumps/RS_2021.zst", others[:40], ["2021-01", "2021-02"] * 20)


def shrink_study(folder):
    """No example names the 24 factors, which take most of a run's time."""
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["mixes"] = {"all": ["risk", "evidence"], "labels": ["risk"]}
    del config["final"]["factors"]
    config["folds"]["count"] = 2
    config["intervals"] = {"resamples": 100}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


@pytest.fixture(scope="module")
def reader(tmp_path_factory, tiny_model):
    reader = Reader(tmp_path_factory.mktemp("guides"), tiny_model())
    blocks = MARKED.findall(TEXT)
    assert len(blocks) == TEXT.count(MARKER)
    reader.enter("riskfold init practice")
    reader.enter("cd practice")
    write_readers_files(reader.folder)
    shrink_study(reader.folder)
    for language, block in blocks:
        if language == "yaml":
            reader.save(block)
    reader.enter("snakemake --cores 2")
    for language, block in blocks:
        if language != "yaml":
            reader.follow(language, block)
    return reader


def test_the_examples_write_the_files_that_they_name(reader):
    assert reader.lacks(TEXT) == []


def test_the_joined_levels_are_the_demos(reader):
    demo, joined = (riskfold.load_results(reader.folder / "results" / name) for name in ("demo", "joined"))
    assert len(joined.posts) == POSTS
    assert joined.posts["risk"].to_dict() == demo.posts["risk"].to_dict()


def test_the_bundle_answers_as_its_study_does_and_defers(reader):
    study, bundle = (pd.read_csv(reader.folder / name) for name in ("predicted.csv", "answers.csv"))
    assert "risk deferred" in study
    pd.testing.assert_frame_equal(study, bundle)


def test_one_fold_is_trained_again_and_no_other(reader):
    printed = reader.printed["snakemake --cores 2 --forcerun results/demo/folds/1.parquet --dry-run"]
    assert "fold=1" in printed
    assert "fold=0" not in printed
