"""The places that the workflow writes to, and that nothing else may therefore lie in."""

import os
import re
from pathlib import Path

from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.store.folder import ResultsFolder
from riskfold.study.config import Study
from riskfold.study.inputs import input_paths

# At the top of a results folder. A test holds these against `ResultsFolder`.
RESERVED_NAMES = (
    "attempts", "checkpoints", "faithfulness", "figures", "folds", "logs", "plans", "predictions", "private",
    "quantised", "replies", "scored_corpus", "smoke", "stale", "store", "systems", "tables", "for_paper",
    "audit.json", "folds.parquet", "macros.tex", "metrics.parquet", "model_card.md", "predictor.json",
    "report.html", "submission.csv", "test_metrics.parquet", "test_metrics_alone.parquet",
    "thresholds.parquet", "kept_edits", "states", "drawn_samples",
)  # fmt: skip
# With `results: .`, users keep their files here too. Ours are those that are named by a digest.
SHARED_FOLDERS = ("data", "models")
NAMED_BY_DIGEST = re.compile(r"(folds\.)?[0-9a-f]{24}\.\w+")


def same_file(first: Path, second: Path) -> bool:
    """Return whether both paths exist and are one file, by whatever links or spelling."""
    try:
        return first.samefile(second)
    except OSError:
        return False


def lies_in(path: Path, place: Path) -> bool:
    """Return whether `path` is `place` or under it, with or without links. Neither need exist."""
    real_place = Path(os.path.realpath(place))
    target, link = Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)
    steps = {target, *target.parents, link, *link.parents}
    return real_place in steps or any(same_file(step, place) for step in steps)


def is_reserved(path: Path, results: Path) -> bool:
    """Return whether the workflow may write, move or remove this path within that results folder."""
    names = list(RESERVED_NAMES)
    if NAMED_BY_DIGEST.fullmatch(Path(os.path.realpath(path)).name):
        names += SHARED_FOLDERS
    return any(lies_in(path, results / name) for name in names)


def our_paths(results: Path) -> list[Path]:
    """List riskfold's own paths: the whole folder, unless it also holds files of the user's."""
    inner = [path for name in SHARED_FOLDERS for path in (results / name).glob("*")]
    ours = [
        path for path in inner if NAMED_BY_DIGEST.fullmatch(path.name) or path == results / "models/local"
    ]
    names = {path.name for path in results.iterdir()}
    if len(ours) == len(inner) and names <= {*RESERVED_NAMES, *SHARED_FOLDERS}:
        return [results]
    return ours + [results / name for name in RESERVED_NAMES if name in names]


def refuse_writing_over_inputs(study: Study, results: Path) -> None:
    scratch = Path(study.scratch).expanduser() if study.scratch else None
    if scratch and scratch.is_file():
        raise Refusal(f"scratch: {scratch} is a file, not a folder.")
    problems = []
    for key, path in input_paths(study):
        # The study's own folds are written back as they were read.
        if not os.path.lexists(path) or (
            key == "folds.table" and same_file(path, ResultsFolder(results).fold_table)
        ):
            continue
        if is_reserved(path, results):
            problems.append(f"{key}: {path} is among the results. Copy it elsewhere, or change `results`")
        elif scratch and lies_in(path, scratch / "checkpoints"):
            problems.append(f"{key}: {path} is among the checkpoints. Copy it elsewhere, or change `scratch`")
        elif scratch and lies_in(path, scratch / "quantised"):
            problems.append(f"{key}: {path} is among the quantised copies. Move it, or change `scratch`")
    refuse_if_any("The workflow could write over the study's own inputs", problems)
