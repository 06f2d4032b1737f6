"""`riskfold clean`: what a results folder holds that its study no longer uses."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from riskfold.core import storage
from riskfold.core.errors import refuse_if_any
from riskfold.plan.faithfulness import faithfulness_inputs, faithfulness_problems
from riskfold.plan.plan import Plan
from riskfold.plan.quantised import copies_folder, quantise_job_of
from riskfold.store.checkpoints import checkpoints, parts_of
from riskfold.store.edits import keep_edits
from riskfold.store.locks import is_locked
from riskfold.store.migrations.migrate import plans_of_earlier_releases
from riskfold.store.result import Result
from riskfold.store.store import Store

DIGEST = re.compile(r"[0-9a-f]{24}")
CHECKSUMS = "the checksums of an unused result"
SCRATCH_NAME = re.compile(r"\..*\.[0-9a-f]{32}\.part")


@dataclass(frozen=True)
class Unused:
    """A file or folder that can go. Bytes that several of them share count for the first."""

    path: Path
    what: str
    bytes: int


def unused(plan: Plan) -> list[Unused]:
    counted: set[int] = set()
    items = []
    found = dict(_unused_paths(plan))
    # What stays frees nothing, though a removed path may be a link to it.
    for path in plan.folder.store.glob("*/"):
        if path not in found:
            counted.update(file.stat().st_ino for file in path.rglob("*"))
    for path, what in found.items():
        files = [file.stat() for file in [path, *path.rglob("*")] if file.is_file()]
        items.append(Unused(path, what, sum(file.st_size for file in files if file.st_ino not in counted)))
        counted.update(file.st_ino for file in files)
    return items


def _unused_paths(plan: Plan) -> Iterator[tuple[Path, str]]:
    folder, store = plan.folder, Store(plan.folder)
    lineup = plan.lineup
    off = lineup.all_systems.keys() - lineup.systems.keys()
    jobs = [job for name in plan.lineup.systems for job in plan.system_jobs(name)]
    if not any(faithfulness_problems(plan)):
        jobs += faithfulness_inputs(plan)
    used = {job.digest for job in jobs} | plan.batches_by_digest.keys()
    # Which states such a system needs is not planned, so all are kept.
    off_reading = any(lineup.all_systems[name].traits.reads_once for name in off)
    # Systems that are switched off keep their results.
    used |= {
        storage.read_record(note).get("digest", "")
        for name in off
        for note in folder.notes.glob(f"*/{name}/*")
    }
    # Until a run has kept and shown it, a renamed system's result may lie only under its former name.
    sources = [source.home for job in jobs if (source := store.status(job).source)]
    former = [
        path
        for path in sorted(folder.root.glob("systems/*/"))
        if path.name not in lineup.all_systems and not any(home.is_relative_to(path) for home in sources)
    ]
    used |= {result.digest for result in store.shown if not any(map(result.home.is_relative_to, former))}

    for path in sorted(folder.store.glob("*")):
        if (digest_of := DIGEST.match(path.name)) and digest_of[0] not in used:
            yield path, _describe(Result.found_in(path, folder.store)) if path.is_dir() else CHECKSUMS
    for path in sorted(folder.states.glob("*/")):
        if path.name not in plan.batches_by_digest and not off_reading:
            yield path, "encoded posts from earlier data or settings"
    for path in former:
        yield path, "a system that the study no longer has"
    for path in sorted(folder.root.glob("predictions/*/")):
        if path.name not in lineup.all_tasks_of:
            yield path, "predictions of a system or ensemble that the study no longer has"
    for path, name, digest in checkpoints(folder, plan.checkpoint_folder):
        if digest and digest not in used and off.isdisjoint(name.split("/")):
            yield from (
                (part, "a training or scoring checkpoint from earlier settings") for part in parts_of(path)
            )
    yield from _unused_copies(plan, store)
    in_use = plan.model_dump_json(include={"data", "state_batches"})
    # `predict` may still need the posts of the last run.
    posts = set(DIGEST.findall(f"{in_use} {storage.read_record(folder.predictor)}"))
    for path in sorted(folder.posts("*").parent.glob("*.parquet")):
        if DIGEST.fullmatch(path.stem) and path.stem not in posts:
            yield path, "an earlier copy of the posts"
    fits = {
        plan.kept_fit(name, fold, task)
        for name, system in lineup.systems.items()
        for fold in plan.learning_folds(name)
        for task in system.tasks
        if system.traits.per_fold
    }
    for path in sorted(set(folder.posts("*").parent.glob("*.fit")) - fits):
        if DIGEST.fullmatch(path.stem):
            yield path, "a model that was fitted with earlier data or settings"
    plans = set(folder.plans.glob("*.json"))
    # Until the study has run as it is now, such as after a move, its results are read by the last plan.
    last = (
        plan.path if plan.path in plans else max(plans, key=lambda path: path.stat().st_mtime, default=None)
    )
    for path in sorted(plans - {last, *plans_of_earlier_releases(folder)}):
        yield path, "an earlier run's settings"
    if folder.stale.exists():
        yield folder.stale, "outdated tables and reports"
    for path in sorted({*folder.root.rglob(".*.part"), *plan.checkpoint_folder.rglob(".*.part")}):
        if SCRATCH_NAME.fullmatch(path.name):
            yield path, "a temporary file of an interrupted job"


def _unused_copies(plan: Plan, store: Store) -> Iterator[tuple[Path, str]]:
    """Yield the quantised backbones that no due job loads. They are quickly made again."""
    needed = set()
    for name, system in plan.lineup.systems.items():
        first = quantise_job_of(plan, system)
        if first and any(store.status(job).is_due for job in plan.system_jobs(name)) and first.is_done():
            needed |= {first.output, first.files[0].parent}
    paths = {*plan.folder.quantised.glob("*.json"), *plan.folder.quantised.glob("weights/*")}
    for path in sorted({*paths, *copies_folder(plan).glob("*")} - needed):
        yield path, "a quantised backbone that no remaining job needs" if path.is_dir() else CHECKSUMS


def _describe(result: Result | None) -> str:
    if not result:
        return "a damaged result"
    kind = "a model" if result.is_training else "predictions"
    return f"{kind} from earlier data or settings" + (
        f" (job {name})" if (name := result.record.get("job")) else ""
    )


def remove(plan: Plan, items: Sequence[Unused]) -> None:
    locks = sorted(plan.folder.lock("*").parent.rglob("*.lock"))
    refuse_if_any(
        "Nothing was removed, because a run or a job is still going. Wait for it, or cancel it. Its locks",
        [str(path) for path in locks if is_locked(path)],
    )
    for item in items:
        if item.path == plan.folder.stale:
            keep_edits(plan.folder, sorted(item.path.rglob("*")))
        if item.path.is_dir() and not item.path.is_symlink():
            shutil.rmtree(item.path)
        else:
            item.path.unlink(missing_ok=True)
