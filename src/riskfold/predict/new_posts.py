"""`riskfold predict`: a study's final system on new posts."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from rich.console import Console
from rich.progress import Progress

from riskfold.core.codebook import Columns
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD, Split
from riskfold.data.read import read_posts
from riskfold.predict.predictor import Predictor
from riskfold.report.predicted import WRITERS, PredictedPosts
from riskfold.run.local_jobs import floor_tables, hosted_tables
from riskfold.run.pooling import pool, read_pooled
from riskfold.systems.kinds import HostedEntry, ImportedEntry


@dataclass(frozen=True)
class Options:
    rate_match: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    moved_models: Mapping[str, Path] = field(default_factory=dict)
    device: str | None = None
    allow_sending_posts: bool = False


def predict_file(results: Path, path: Path, out: Path, options: Options) -> list[str]:
    """Returns what the user must know of the answers."""
    _check_output(out, path, results)
    predictor = Predictor.load(results, options.moved_models)
    plan = predictor.plan
    _check_systems(predictor, options)
    # The study's names of columns are looked for, but this file need not have its id column.
    usual = {role: name for role, name in plan.study.data.columns.items() if role in Columns.model_fields}
    codebook = plan.codebook.model_copy(update={"columns": plan.codebook.columns.model_copy(update=usual)})
    rows = read_posts(path, codebook, [], options.columns)
    posts = rows.frame["post"].sort_index().to_dict()
    tables = _system_tables(predictor, posts, options.device)

    def read_member(_: object, name: str, split: Split, task: str) -> pd.DataFrame:
        return read_pooled(plan, name, split, task) if split == "heldout" else tables[name, task]

    file_rows = [] if rows.has_ids else [rows.numbers[row_id] for row_id in rows.frame.index]
    predicted = PredictedPosts({row_id: rows.texts[row_id] for row_id in rows.frame.index}, file_rows)
    notes = []
    for name, task in plan.codebook.tasks.items():
        if system := plan.study.final.get(name):
            table = tables.get((system, name))
            table = pool(plan, system, "unlabelled", name, read_member)[0] if table is None else table
            rule = predictor.rules.get(name)
            notes += predicted.add(
                name, task, table, plan.study.decisions, rule, over_a_file=options.rate_match
            )
    WRITERS[out.suffix.lower()](predicted, out)
    if file_rows:
        notes.append("The file has no id column, so its posts are numbered from 1.")
        if empty := file_rows[-1] - file_rows[0] + 1 - len(file_rows):
            notes.append(
                f"{empty} empty row(s) between them have no answer. Pair the two files by 'row in file'."
            )
    written = (
        f"Wrote {len(posts)} post(s) to {out}. For research only: decide nothing about a person by them."
    )
    return [*plan.notes, *notes, written]


def _check_output(out: Path, posts: Path, results: Path) -> None:
    """Before hours of scoring, not after."""
    if out.suffix.lower() not in WRITERS:
        raise Refusal(f"--out: give a file that ends in {', '.join(WRITERS)}.")
    if out.exists() and (out.is_dir() or (posts.exists() and out.samefile(posts))):
        raise Refusal(f"--out: {out} is a folder, or the file of posts itself.")
    if out.resolve() == (results / "submission.csv").resolve():
        raise Refusal(f"--out: {out} is the study's own submission. Give another name.")
    nearest = next(filter(Path.exists, out.absolute().parents))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise Refusal(f"--out: {nearest} is no folder that can be written to.")


def _check_systems(predictor: Predictor, options: Options) -> None:
    predictor.require_trained()
    for name, system in predictor.systems.items():
        if isinstance(entry := system.entry, ImportedEntry):
            raise Refusal(
                f"The final system uses {name}, whose answers were imported. It cannot read new posts."
            )
        if isinstance(entry, HostedEntry):
            host = predictor.plan.study.hosts[entry.host]
            # The study's consent was given for the study's posts.
            if not host.is_local and not options.allow_sending_posts:
                raise Refusal(
                    f"{name} would send these posts to {host.url}. "
                    "Add --allow-sending-posts only if their terms allow that."
                )


def _system_tables(
    predictor: Predictor, posts: Mapping[str, str], device: str | None
) -> dict[tuple[str, str], pd.DataFrame]:
    """Per system and task: the answers of all folds."""
    folds, systems = predictor.plan.folds, predictor.systems
    backbones = dict.fromkeys(system.backbone for system in systems.values() if system.backbone)
    folders = {backbone: predictor.model_folder(backbone) for backbone in backbones}
    passes = sum(
        len(predictor.tasks_of(name)) * (len(folds) if own.entry.per_fold else 1)
        for name, own in systems.items()
    )
    parts: dict[tuple[str, str], list[pd.DataFrame]] = defaultdict(list)
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Predicting", total=passes * len(posts))
        for name, task, table in _answer(
            predictor, posts, folders, device, lambda done: progress.advance(bar, done)
        ):
            once = not systems[name].entry.per_fold
            parts[name, task] += [table.assign(fold=fold) for fold in folds] if once else [table]
    return {key: pd.concat(own, ignore_index=True) for key, own in parts.items()}


def _answer(
    predictor: Predictor,
    posts: Mapping[str, str],
    folders: Mapping[str, Path],
    device: str | None,
    advance: Callable[[int], None],
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    plan = predictor.plan
    for name, system in predictor.systems.items():
        tasks = predictor.tasks_of(name)
        for fold in [] if system.backbone else plan.folds if system.entry.per_fold else [NO_FOLD]:
            if isinstance(system.entry, HostedEntry):
                # Replies quote these posts, which are not the study's to keep.
                with TemporaryDirectory() as replies:
                    tables = hosted_tables(plan, name, tasks, posts, "unlabelled", Path(replies))
            else:
                tables = floor_tables(plan, name, tasks, posts, fold, "unlabelled")
            advance(len(tasks) * len(posts))
            yield from ((name, task, table) for task, table in tables.items())
    for backbone, folder in folders.items():
        from riskfold.predict.models import BackboneRun

        yield from BackboneRun(predictor, folder, device, posts, advance).answer(backbone)
