"""Lets an unfinished job find its checkpoint again, after an edit is undone or a system or folder renamed.

A checkpoint lies under its job's name. While that name means another job, it is parked under its digest.
"""

import glob
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from riskfold.core import storage
from riskfold.store.folder import ResultsFolder
from riskfold.store.job import Job
from riskfold.store.keeping import link_or_copy
from riskfold.store.locks import is_locked

PARKED = "parked"


def checkpoint_path(root: Path, job: Job) -> Path:
    """Return where a job saves its progress. `root` is the results folder's own, or one under `scratch`."""
    return root / f"{job.name}.pt"


def parts_of(checkpoint: Path) -> list[Path]:
    """List a checkpoint's files: a sharded job's parts first, and the checkpoint itself last."""
    beside = sorted(checkpoint.parent.glob(f"{glob.escape(checkpoint.name)}.*"))
    return [*beside, checkpoint] if checkpoint.exists() else beside


def checkpoints(folder: ResultsFolder, root: Path) -> Iterator[tuple[Path, str, str | None]]:
    """Yield each checkpoint with its job's name and, if that is known, its digest."""
    for path in sorted(root.rglob("*.pt")):
        name = path.relative_to(root).with_suffix("").as_posix()
        if path.parent == root / PARKED:
            yield path, name, path.stem
        else:
            # 0.1 wrote only the second.
            record = storage.read_record(folder.note(name)) or storage.read_record(folder.attempt(name))
            yield path, name, record.get("digest")


def _parked(root: Path, digest: str) -> Path:
    return root / PARKED / f"{digest}.pt"


def _renamed(part: Path, source: Path, target: Path) -> Path:
    return target.with_name(target.name + part.name.removeprefix(source.name))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for part in parts_of(target):
        shutil.rmtree(part) if part.is_dir() else part.unlink()
    for part in parts_of(source):
        part.rename(_renamed(part, source, target))


def arrange_checkpoints(
    folder: ResultsFolder, root: Path, current: Sequence[Job], due: Sequence[Job]
) -> None:
    """Park each checkpoint whose name now means another job, and bring back those of due jobs."""
    # Linked and not moved, since the folder that this one is a copy of may still use them.
    for digest_before, path in _at_former_places(folder, root).items() if root != folder.checkpoints else ():
        if not (parked := _parked(root, digest_before)).exists():
            _link(path, parked)
    digests, idle = {job.name: job.digest for job in current}, {}
    for path, name, digest in list(checkpoints(folder, root)):
        if not digest or digests.get(name) == digest or is_locked(folder.lock(name)):
            continue
        idle[digest] = _parked(root, digest) if name in digests else path
        if name in digests:
            _move(path, idle[digest])
    for job in due:
        target = checkpoint_path(root, job)
        if not target.exists() and (source := idle.pop(job.digest, None)):
            _move(source, target)


def _at_former_places(folder: ResultsFolder, root: Path) -> dict[str, Path]:
    """Find, by digest, the checkpoints that the folder had under `scratch` before it was moved."""
    notes, found = folder.notes, dict[str, Path]()
    for path in notes.rglob("*.json"):
        record = storage.read_record(path)
        if (former := Path(record.get("checkpoints", root))) != root:
            found |= {parked.stem: parked for parked in former.glob(f"{PARKED}/*.pt")}
            if (named := former / path.relative_to(notes).with_suffix(".pt")).exists():
                found[record["digest"]] = named
    return found


def _link(source: Path, target: Path) -> None:
    for part in parts_of(source):
        if part.is_dir():
            shutil.copytree(part, _renamed(part, source, target), copy_function=link_or_copy)
        else:
            link_or_copy(part, _renamed(part, source, target))
