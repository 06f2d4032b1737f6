"""No command writes over what it must not."""

import inspect
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from in_process import run, write_study

from riskfold.api.files import Options, predict_file
from riskfold.api.guard import check_output
from riskfold.cli.init.scaffold import init_study
from riskfold.core.errors import Refusal
from riskfold.core.recipes import BackboneSettings
from riskfold.core.sources import Download
from riskfold.data.files.download import download, download_path
from riskfold.plan.prepare import prepare
from riskfold.store.folder import ResultsFolder
from riskfold.store.reserved import is_reserved
from riskfold.study.backbone_files import hub_record

INPUTS = ["labelled.csv", "unlabelled.csv", "test.csv", "folds.csv", "first_labelled.csv", "first_test.csv"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    config = write_study(root, results="results", final={"risk": "majority"}, ensembles={}, comparisons=[])
    config["systems"] = {name: config["systems"][name] for name in ("majority", "first")}
    config["folds"] = {"table": "folds.csv"}
    ids = pd.read_csv(root / "labelled.csv")[["row_id"]]
    ids.assign(fold=ids.index // 60).to_csv(root / "folds.csv", index=False)
    (root / "config.yaml").write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        run(root, config, pages=False)
    return root


@pytest.fixture
def root(original, tmp_path, monkeypatch):
    """A moved study, seen from another folder."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    Path("new.csv").write_text("post\nso pebble\n")
    return shutil.copytree(original, tmp_path / "study")


def predict(results, out, **options):
    predict_file(results, Path("new.csv"), Path(out), Options(**options))


def test_inputs_and_results_are_never_replaced_by_any_route(root):
    results = [path for path in (root / "results").rglob("*") if path.is_file()]
    kinds = {path.relative_to(root).parts[1]: path for path in results}
    for number, path in enumerate([*(root / name for name in INPUTS), *kinds.values()]):
        Path(f"soft{number}.csv").symlink_to(path)
        Path(f"hard{number}.csv").hardlink_to(path)
        for out in (path, f"soft{number}.csv", f"hard{number}.csv"):
            with pytest.raises(Refusal, match=r"an input of the study|riskfold's own files|ends in"):
                predict(root / "results", out, overwrite=True)
    for name in ("codebook", "config"):
        Path(f"{name}.csv").symlink_to(root / f"{name}.yaml")
        with pytest.raises(Refusal, match=rf"an input of the study \({name}\)"):
            predict(root / "results", f"{name}.csv", overwrite=True)


def test_a_copy_of_the_results_still_guards_the_study_and_its_results(original, root):
    copy = shutil.copytree(root / "results", Path("copy"))
    for out in ("labelled.csv", "results/folds/0.parquet", "results/tables/new.csv"):
        with pytest.raises(Refusal, match=r"an input of the study|riskfold's own files"):
            check_output(
                original / out,
                Path("new.csv"),
                copy,
                overwrite=True,
                suffixes=[".csv", ".yaml", ".parquet", ".jsonl"],
            )


def test_an_earlier_output_that_a_later_run_reads_is_an_input(root, monkeypatch):
    predict(root / "results", root / "earlier.csv")
    config = json.loads((root / "config.yaml").read_text())
    config["systems"]["later"] = {"kind": "imported", "mix": "all", "file": "earlier.csv"}
    with monkeypatch.context() as patch:
        patch.chdir(root)
        prepare(config | {"not_run": ["later"]}, may_download=False).store()
    with pytest.raises(Refusal, match=r"systems\.later\.file"):
        predict(root / "results", root / "earlier.csv")


@pytest.mark.parametrize("name", ["test.csv", "out.jsonl", "../study/results/predicted.parquet"])
def test_only_an_earlier_output_is_replaced_unasked(root, name):
    predict(root / "results", name)
    written = Path(name).read_bytes()
    predict(root / "results", name)
    for content in (b"", b"row_id,risk\n1,Low\n", b"\xff\x00", b"row_id,risk,risk p(Low),my notes\n"):
        Path(name).write_bytes(content)
        with pytest.raises(Refusal, match="add --overwrite"):
            predict(root / "results", name)
        assert Path(name).read_bytes() == content
    predict(root / "results", name, overwrite=True)
    assert Path(name).read_bytes() == written


def test_every_path_of_a_results_folder_is_reserved(tmp_path):
    folder = ResultsFolder(tmp_path)
    assert is_reserved(hub_record(folder.models, BackboneSettings(model="lab/model")), tmp_path)
    for name in filter(lambda name: name[0] != "_" and name not in ("root", "of", "models"), dir(folder)):
        if callable(found := getattr(folder, name)):
            found = found(*["0" * 24] * len(inspect.signature(found).parameters))
        assert all(is_reserved(path, tmp_path) for path in (found if isinstance(found, list) else [found]))


@pytest.mark.parametrize(
    ("place", "changes", "refused"),
    [
        ("submission.csv", {"results": "."}, True),
        ("out/tables/risk.csv", {"results": "out/../out"}, True),
        ("big/checkpoints/posts.csv", {"scratch": "big"}, True),
        ("data/posts.csv", {"results": ".", "scratch": "."}, False),
    ],
)
def test_the_workflow_refuses_an_input_where_it_writes(root, monkeypatch, place, changes, refused):
    monkeypatch.chdir(root)
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    Path("labelled.csv").rename(place)
    Path("labelled.csv").symlink_to(place)
    config = json.loads(Path("config.yaml").read_text()) | changes
    for labelled in (place, "labelled.csv"):
        if refused:
            with pytest.raises(Refusal, match=f"labelled: {labelled} is among"):
                prepare(config | {"labelled": labelled}, may_download=False)
        else:
            prepare(config | {"labelled": labelled}, may_download=False)


def test_init_and_downloads_write_neither_through_nor_over_a_link(root, monkeypatch):
    Path(".gitignore").symlink_to("new.csv")
    with pytest.raises(Refusal, match="not a plain file"):
        init_study(Path())
    monkeypatch.setattr("urllib.request.urlopen", None)
    source = Download(url="https://example.invalid/posts.csv", sha256="0" * 64)
    Path("data").mkdir()
    download_path(source).symlink_to("unmounted")
    with pytest.raises(Refusal, match="in the way"):
        download(source)
