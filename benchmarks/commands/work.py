"""The pieces of work that are timed. Each yields its rows of the benchmark's table."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits

import riskfold
from benchmarks.commands import posts as real
from benchmarks.commands.folder import StudyFolder, Timing
from riskfold.core.codebook import load_codebook
from riskfold.systems.words.models import FEWEST_USERS_TO_EXPORT

NEW_POSTS, REPORTED_POSTS, SINGLE_CALLS = 27_756, 20_000, 100
ENCODER = {
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
# Scores of the two sides may differ by this much, where both fit the same model.
SAME_SCORE = 0.002


@dataclass(frozen=True)
class Row:
    work: str
    posts: int
    riskfold: Timing
    peer: Timing | None = None
    note: str = ""


@dataclass(frozen=True)
class Setting:
    """The folder of data, a scratch folder, and the size. The small input is a tenth of the large one."""

    data: Path
    scratch: Path
    is_large: bool

    def count(self, large: int) -> int:
        return large if self.is_large else round(large / 10)

    def labelled(self) -> pd.DataFrame:
        return real.gaur(self.data) if self.is_large else real.cssrs(self.data)


def _one_system(root: Path, posts: pd.DataFrame, system: dict[str, Any], **keys: Any) -> StudyFolder:
    folder, labels = (
        StudyFolder(root),
        {name: f"The level is {name}." for name in sorted(set(posts["label"]))},
    )
    folder.write_study(
        posts,
        {"label": {"kind": "choice", "labels": labels, "ordered": True, "metric": "weighted_f1"}},
        mixes={"all": ["label"]},
        systems={"timed": system | {"mix": "all"}},
        **keys,
    )
    return folder


def _weighted_f1(folder: StudyFolder) -> float:
    from sklearn.metrics import f1_score

    table = pd.read_parquet(folder.results / "predictions/timed/heldout/label.parquet")
    answers = table.pivot(index="row_id", columns="label", values="probability").idxmax(axis=1)
    gold = pd.read_csv(folder.root / "posts.csv", dtype=str, index_col="row_id")["label"]
    return f1_score(gold[answers.index], answers, average="weighted")


def _scores(folder: StudyFolder, peer: Timing) -> tuple[float, float]:
    return _weighted_f1(folder), float(peer.output.split()[-1])


def study(setting: Setting) -> Iterator[Row]:
    """Five folds of TF-IDF to the report, and the commands around a study."""
    posts = setting.labelled()
    folder, row = _one_system(setting.scratch, posts, {"kind": "tfidf"}), partial(Row, posts=len(posts))
    yield row("check", riskfold=folder.run("riskfold", "check", "posts.csv", "--codebook", "codebook.yaml"))
    yield row("plan", riskfold=folder.run("riskfold", "plan"))
    ours = folder.snakemake()
    peer = folder.run(
        "tfidf.py", "cross_validate", "posts.csv", folder.results / "folds.parquet", 1, "peer.csv"
    )
    scores = _scores(folder, peer)
    if abs(scores[0] - scores[1]) > SAME_SCORE:
        raise SystemExit(f"The two sides did not do the same work: their weighted F1 is {scores}.")
    yield row("TF-IDF study", riskfold=ours, peer=peer, note="weighted F1 {:.4f} / {:.4f}".format(*scores))
    yield row("status", riskfold=folder.run("riskfold", "status"))
    yield row("a run with nothing to do", riskfold=folder.snakemake())


def _in_process(work: Callable[[], object]) -> Timing:
    with threadpool_limits(1):
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        return Timing(time.process_time() - cpu, time.perf_counter() - wall)


def predict(setting: Setting) -> Iterator[Row]:
    """A bundle of five TF-IDF folds on new posts, beside a single pipeline."""
    system = {"kind": "tfidf", "min_users": FEWEST_USERS_TO_EXPORT}
    folder = _one_system(setting.scratch, real.cssrs(setting.data), system, final={"label": "timed"})
    posts = real.new_posts(setting.data, setting.count(NEW_POSTS))
    new, row = folder.write_posts("new.csv", posts), partial(Row, posts=len(posts))
    folder.snakemake()
    folder.run("riskfold", "export", folder.results, "--out", "bundle")
    folder.run("tfidf.py", "fit", "posts.csv", FEWEST_USERS_TO_EXPORT, "pipeline.joblib")
    yield row(
        "predict",
        riskfold=folder.run("riskfold", "predict", "bundle", new, "--out", "answers.csv"),
        peer=folder.run("tfidf.py", "predict", "pipeline.joblib", new, "peer.csv"),
    )
    sample = folder.run("riskfold", "sample", folder.results, new, "--count", 100, "--out", "next.csv")
    yield row("sample", riskfold=sample)

    sides = (
        riskfold.Predictor.load(folder.root / "bundle").predict,
        joblib.load(folder.root / "pipeline.joblib").predict_proba,
    )
    texts = list(posts["post"])
    for answer in sides:
        answer(["A first call also loads."])
    ours, peer = (_in_process(partial(answer, texts)) for answer in sides)
    yield row("Predictor", riskfold=ours, peer=peer)
    if not setting.is_large:
        alone = [[text] for text in texts[:SINGLE_CALLS]]
        ours, peer = (_in_process(lambda answer=answer: list(map(answer, alone))) for answer in sides)
        yield Row("Predictor, one post a call", SINGLE_CALLS, ours, peer)


def report(setting: Setting) -> Iterator[Row]:
    """The run from the pooled predictions to the report: a choice of 8, a checklist of 28, and 3 systems."""
    posts = real.goemotions(setting.data).head(setting.count(REPORTED_POSTS))
    first = posts["emotions"].str[0]
    posts["label"] = first.where(first.isin(first.value_counts().index[:7]), "other")
    posts["emotions"] = posts["emotions"].map("; ".join)
    emotions = list(load_codebook(str(real.CODEBOOKS / "goemotions.yaml")).tasks["emotions"].labels)
    folder = StudyFolder(setting.scratch)
    # Invented answers, half of which are another post's labels.
    answers = posts[["label", "emotions"]].copy()
    answers.iloc[::2] = answers.iloc[::2].to_numpy()[::-1]
    imported = {"kind": "imported", "mix": "all", "file": folder.write_posts("answers.csv", answers)}
    folder.write_study(
        posts,
        {
            "label": {"kind": "choice", "labels": sorted(set(posts["label"]))},
            "emotions": {"kind": "checklist", "labels": emotions},
        },
        mixes={"label": ["label"], "all": ["label", "emotions"]},
        systems={
            "tfidf": {"kind": "tfidf", "mix": "label", "min_users": FEWEST_USERS_TO_EXPORT},
            "majority": {"kind": "majority", "mix": "all"},
            "imported": imported,
        },
        comparisons=[["tfidf", "imported"]],
    )
    names = ["tfidf", "majority", "imported"]
    folder.snakemake(*(f"results/timed/predictions/{name}/heldout/label.parquet" for name in names))
    yield Row("tables and report", len(posts), folder.snakemake())


def probe(setting: Setting) -> Iterator[Row]:
    """Five folds of a probe on a sentence encoder, to the report."""
    posts, backbone = (
        setting.labelled(),
        ENCODER | {"quantisation": "none", "dtype": "float32", "device": "cpu"},
    )
    folder = _one_system(
        setting.scratch, posts, {"kind": "probe", "backbone": "encoder"}, backbones={"encoder": backbone}
    )
    folder.snakemake("fetch")
    ours = folder.snakemake()
    peer = folder.run("embeddings.py", "posts.csv", folder.results / "folds.parquet", *ENCODER.values())
    yield Row(
        "probe study", len(posts), ours, peer, "weighted F1 {:.4f} / {:.4f}".format(*_scores(folder, peer))
    )


def demo(setting: Setting) -> Iterator[Row]:
    """What `make demo` runs, on all cores, once its model is downloaded."""
    if not setting.is_large:
        folder = StudyFolder(setting.scratch)
        folder.snakemake("fetch")
        timing = folder.run("snakemake", "--cores", "all", "--resources", "local_gpu=2", all_cores=True)
        yield Row("demo", len(pd.read_csv(folder.root / "workflow/demo/labelled.csv")), timing)


WORK = {work.__name__: work for work in (study, predict, report, probe, demo)}
