"""What `riskfold predict` and `riskfold sample` must not write over."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from riskfold.core import storage
from riskfold.core.checksums import file_checksum
from riskfold.core.errors import Refusal
from riskfold.predict.bundle import is_bundle
from riskfold.store import locks
from riskfold.store.folder import PLAN_KEY, ResultsFolder
from riskfold.store.reserved import is_reserved, same_file
from riskfold.study.config import Study
from riskfold.study.inputs import input_paths

# In a study's folder.
CONFIG_PATTERNS = ("*.yaml", "*.yml", "workflow/studies/*.yaml")


def check_output(
    out: Path, posts: Path, results: Path, *, overwrite: bool, suffixes: Collection[str]
) -> None:
    """Refuse all but a new file or an unedited output. `overwrite` also allows a file of no study."""
    if out.suffix.lower() not in suffixes:
        raise Refusal(f"--out: give a file that ends in {', '.join(suffixes)}.")
    if out.is_dir() or same_file(out, posts):
        raise Refusal(f"--out: {out} is a folder, or the file of posts itself.")
    nearest = next(filter(Path.exists, out.absolute().parents))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise Refusal(f"--out: {nearest} is no folder that can be written to.")
    if bundle := next(filter(is_bundle, _folders_above(out)), None):
        raise Refusal(
            f"--out: {out} is in the bundle {bundle}, which is for sharing. This file can quote posts."
        )
    for folder in [results, *filter(_is_results_folder, _folders_above(out))]:
        if is_reserved(out, folder) or _is_hard_link_into(out, folder):
            raise Refusal(f"--out: {out} is among riskfold's own files in {folder}. Give another name.")
    if not os.path.lexists(out):
        return
    for key, path in _inputs(results, out):
        if same_file(out, path):
            raise Refusal(f"--out: {out} is an input of the study ({key}). Give another name.")
    _refuse_other_content(out, overwrite)


@contextmanager
def hold_output(out: Path) -> Iterator[None]:
    """Lock the output. Two runs would share its saved batches, and mix their rows."""
    out.parent.mkdir(parents=True, exist_ok=True)
    # The file stays. If it were removed, two runs could each lock a file of that name.
    if not (lock := locks.acquire(out.with_name(f".{out.name}.lock"))):
        raise Refusal(
            f"--out: another `riskfold predict` is writing {out}. Wait for it, or give another name."
        )
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing_output(out: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes `out`, and record its checksum so that an edit shows."""
    with storage.atomic(out) as scratch:
        yield scratch
        checksum = file_checksum(scratch)
        # Hours may have passed since `check_output`.
        _refuse_other_content(out, overwrite)
    storage.write_text(_checksum_path(out), checksum)


def _checksum_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.sha256")


def _refuse_other_content(out: Path, overwrite: bool) -> None:
    if overwrite or not os.path.lexists(out):
        return
    with suppress(OSError):
        if out.is_file() and _checksum_path(out).read_text(errors="replace") == file_checksum(out):
            return
    raise Refusal(
        f"--out: {out} exists, and is not known as an unedited output of riskfold. "
        "Give another name, or add --overwrite to replace it."
    )


def _folders_above(path: Path) -> list[Path]:
    """List a path's parents, both as it is written and once links are followed."""
    return list(dict.fromkeys([*path.absolute().parents, *Path(os.path.realpath(path)).parents]))


def _stored_plans(results: Path) -> list[Path]:
    return sorted(results.glob(str(ResultsFolder(Path()).plan("?" * 24))))


def _is_results_folder(folder: Path) -> bool:
    return os.access(ResultsFolder(folder).predictor, os.F_OK) or bool(_stored_plans(folder))


def _is_hard_link_into(out: Path, results: Path) -> bool:
    if not out.is_file() or out.stat().st_nlink == 1:
        return False
    return any(same_file(out, path) and is_reserved(path, results) for path in results.rglob("*"))


def _inputs(results: Path, out: Path) -> Iterator[tuple[str, Path]]:
    """Yield each place where an input of any run of this study may be now, after its key."""
    studies, recorded_folder = _recorded_studies(results)
    # A study may have been moved since, and riskfold 0.1 recorded no folder.
    nearby = [Path.cwd(), *_folders_above(results), *_folders_above(out)]
    folders = {recorded_folder or Path.cwd()}
    folders.update(folder for folder in nearby if os.access(folder / "Snakefile", os.F_OK))
    for setting in {ResultsFolder.of(study).root for study in studies}:
        if not setting.is_absolute():
            folders.update(folder for folder in [results, *nearby] if same_file(folder / setting, results))
    paths = dict.fromkeys(pair for study in studies for pair in input_paths(study))
    for folder in folders:
        yield from ((key, folder / path) for key, path in paths)
        yield from (("config", path) for pattern in CONFIG_PATTERNS for path in folder.glob(pattern))


def _recorded_studies(results: Path) -> tuple[list[Study], Path | None]:
    """Read the config of each run, as one can name files that another lacks, and where they ran."""
    studies, folder = [], None
    # A predictor that cannot be read is refused when it is loaded, before anything is written.
    unreadable = (OSError, ValueError, LookupError, TypeError, Refusal)
    with suppress(*unreadable):
        record = json.loads(ResultsFolder(results).predictor.read_bytes())
        studies.append(Study.parse(record["plan"]["study"], "The predictor"))
        folder = Path(record["study_folder"])
    for path in _stored_plans(results):
        with suppress(*unreadable):
            studies.append(Study.parse(json.loads(path.read_bytes())[PLAN_KEY]["study"], "The stored plan"))
    return studies, folder
