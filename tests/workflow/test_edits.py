"""Nothing that a person edited in a results folder is lost."""

import preloaded
import pytest
from studies import StudyFolder, finish, tiny_config, write_inputs

pytestmark = pytest.mark.xdist_group("edits")

LABELS, TABLE = "private/labels.csv", "tables/risk.md"
# Saves a table as the run's first job starts, as an editor that had it open would.
SAVE_DURING_THE_RUN = f"""
import pathlib, sys

if sys.argv[1:] == ["job", "metrics"]:
    pathlib.Path("results/tiny/{TABLE}").write_text("saved late")
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    study = StudyFolder.of_workflow(tmp_path_factory.mktemp("edits"))
    write_inputs(study.root, 40)
    systems = {"words": {"kind": "tfidf", "mix": "risk"}}
    config = tiny_config(backbones={}, grid=[], systems=systems, ensembles={}, final={"risk": "words"})
    study.write("config.yaml", config | {"mixes": {"risk": ["risk"]}, "intervals": {"resamples": 100}})
    study.snakemake("results", "errors")
    return study


@pytest.fixture
def study(original, tmp_path):
    return original.copy(tmp_path)


def edit(study, name, words):
    path = study.results / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(words)
    return path.read_bytes()


def kept(study):
    home = study.results / "kept_edits"
    return {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_verdicts_stay_in_place_until_the_list_changes_and_are_then_kept(study):
    verdicts = edit(study, LABELS, "my verdict")
    for arguments in (["fetch"], ["errors"], ["errors", "--forcerun", "errors"]):
        study.snakemake(*arguments)
        assert (study.results / LABELS).read_bytes() == verdicts
    assert kept(study) == {}

    study.edit("labelled.csv", lambda posts: posts.update({"risk": posts["risk"][::-1].to_numpy()}))
    study.snakemake("errors")
    assert kept(study) == {"private/labels.1.csv": verdicts}
    assert b"my verdict" not in (study.results / LABELS).read_bytes()

    (study.results / LABELS).unlink()
    assert study.planned("errors") == [("errors",)]


def test_edited_tables_and_texts_are_kept_as_they_are_written_again(original, study):
    names = [TABLE, "for_paper/methods.md", "submission.csv"]
    first = [edit(study, name, "my words") for name in names]
    assert "kept_edits/tables/risk.1.md" in study.snakemake()
    for name in names:
        assert (study.results / name).read_bytes() == (original.results / name).read_bytes()
    second = edit(study, TABLE, "other words")
    study.snakemake("partial")
    study.snakemake("fetch", "--config", "notice=Draft")
    places = ["tables/risk.1.md", "for_paper/methods.1.md", "submission.1.csv", "tables/risk.2.md"]
    assert kept(study) == dict(zip(places, [*first, second], strict=True))


def test_a_table_that_is_saved_during_a_run_is_kept(study):
    targets = [f"results/tiny/{TABLE}", "--forcerun", "metrics"]
    study.snakemake(*targets, environment=study.preloaded_with(SAVE_DURING_THE_RUN))
    assert kept(study) == {"tables/risk.1.md": b"saved late"}


def test_edits_in_stale_outlast_later_runs_and_clean(study):
    # Where an earlier riskfold moved a list with verdicts.
    verdicts = edit(study, f"stale/{LABELS}", "my verdict")
    study.edit("config.yaml", lambda config: config.update(notice="Draft", decisions={"rule": "half"}))
    study.snakemake("fetch")
    assert kept(study) == {"private/labels.1.csv": verdicts}
    table = edit(study, f"stale/{TABLE}", "my words")
    for _ in range(2):
        finish(study.start("riskfold", "clean", "--delete", environment=preloaded.environment()))
    assert not (study.results / "stale").exists()
    assert kept(study) == {"private/labels.1.csv": verdicts, "tables/risk.1.md": table}
