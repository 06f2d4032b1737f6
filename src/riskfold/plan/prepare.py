"""From a config to a plan. Planning writes nothing; `store` does, once a run really starts."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, Codebook, load_codebook
from riskfold.core.digests import DataDigests, FoldDigests
from riskfold.core.errors import Refusal, bullet_list
from riskfold.core.evidence import spans_column, split_spans
from riskfold.core.phrases import text_key
from riskfold.core.storage import digest
from riskfold.data.audit import audit
from riskfold.data.corpus import locate_files, read_corpus
from riskfold.data.folds import fold_groups, make_folds, read_folds, require_annotated
from riskfold.data.leaks import missing_user_notes, shared_with
from riskfold.data.read import Rows, read_posts
from riskfold.plan.answer_files import read_answers_of
from riskfold.plan.local_models import identify, remember
from riskfold.plan.plan import PLAN_KEY, Plan
from riskfold.plan.reserved import refuse_writing_over_inputs
from riskfold.plan.stored_folds import require_same_draw, stored_folds, why_drawn_anew
from riskfold.plan.system_plan import results_folder
from riskfold.study.config import Study
from riskfold.study.lineup import Lineup


@dataclass(frozen=True)
class Prepared:
    """A plan, with the tables that it was made from and the audit of their posts."""

    plan: Plan
    labelled: Rows | None = None
    # What `store` writes: path, table and digest.
    tables: list[tuple[Path, pd.DataFrame, str]] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)
    # Why the folds are not those of the last run, if they are drawn anew.
    new_folds: str | None = None

    def store(self) -> None:
        """Freezes the data and settings, so that editing them cannot reach a job that waits."""
        if self.labelled is None:
            return
        plan = self.plan
        remember(plan.folder, plan.study.backbones, plan.data.models)
        for path, frame, made_from in self.tables:
            record = storage.read_record(path)
            if record.get("digest") != made_from or not record.get(storage.SEALED):
                storage.write_table(path, split_spans(frame).reset_index(), made_from)
        storage.write_json(plan.path, plan.as_config())
        storage.write_json(plan.folder.audit, self.audit())

    def audit(self) -> dict[str, Any]:
        """Also prints its warnings."""
        if self.report.get("warnings"):
            print(f"Data audit:\n{bullet_list(self.report['warnings'])}", file=sys.stderr)
        return self.report


def prepare(config: Mapping[str, Any], *, may_download: bool) -> Prepared:
    if PLAN_KEY in config:
        return Prepared(Plan.parse(config[PLAN_KEY], "The stored plan"))

    study = Study.parse(dict(config), "The study config")
    codebook = load_codebook(study.codebook)
    lineup = Lineup(study, codebook)
    folder = results_folder(study)
    if set(str(folder.root)) & set("{}"):
        raise Refusal("results: Snakemake cannot use a path that holds { or }.")
    if not (nearest := next(filter(Path.exists, [folder.root, *folder.root.absolute().parents]))).is_dir():
        raise Refusal(f"results: {nearest} is a file, not a folder.")
    refuse_writing_over_inputs(study, folder.root)
    files = locate_files(study.labelled, study.labelled_folder, study.data, may_download=may_download)
    if files is None:
        return Prepared(Plan(study=study, codebook=codebook, data=_awaiting_download(study, lineup)))

    stratify = _stratifying_task(study, codebook)
    tasks = [task for task in codebook.tasks if task in (*lineup.tasks, stratify)]
    labelled, remarks = read_corpus(files, study.data, codebook, tasks)
    folds, folds_digest = _folds(labelled.frame, study, codebook, stratify)
    posts = labelled.frame.assign(fold=folds)
    lineup.check_fold_count(folds.nunique())
    require_annotated(posts, lineup.tasks)
    digests: dict[str, Any] = {
        "labelled": _content(posts),
        "labelled_texts": _content(posts[["post"]].sort_index()),
        "folds": [_fold_digests(posts, fold, tasks) for fold in range(folds.nunique())],
        "remarks": [*remarks, *missing_user_notes(labelled)],
    }
    tables = [
        (folder.posts(digests["labelled"]), posts, digests["labelled"]),
        *(
            (table, folds.rename("fold").to_frame(), folds_digest)
            for table in (folder.drawn_folds(folds_digest), folder.fold_table)
        ),
    ]
    final_posts = {}
    if study.unlabelled:
        # No row is dropped here: a submission must answer every one.
        columns = study.data.columns
        final_posts["unlabelled"] = read_posts(Path(study.unlabelled).expanduser(), codebook, [], columns)
        unlabelled = final_posts["unlabelled"].frame[["post"]]
        digests |= {"unlabelled": _content(unlabelled), "unlabelled_texts": _content(unlabelled.sort_index())}
        tables.append((folder.posts(digests["unlabelled"]), unlabelled, digests["unlabelled"]))
    if study.test:
        final_posts["test"], digests["test_remarks"] = _read_test(study, codebook)
        leaks = shared_with(labelled, labelled.frame["post"].map(text_key), "test", final_posts["test"])
        digests["test_leaks"] = [f"{leak.sentence}." for leak in leaks]
        test = final_posts["test"].frame
        digests |= {"test": _content(test), "test_texts": _content(test[["post"]].sort_index())}
        tables.append((folder.posts(digests["test"]), test, digests["test"]))
    stored_answers = {}
    for name, system in lineup.systems.items():
        if not system.answer_files:
            continue
        asked = {"heldout": labelled} | (final_posts if lineup.in_final(name) else {})
        answers = read_answers_of(system, study, asked, may_download=may_download)
        stored = stored_answers[name] = {key: _content(frame) for key, frame in answers.items()}
        tables += [(folder.posts(stored[key]), frame, stored[key]) for key, frame in answers.items()]
    labelled = replace(labelled, frame=posts)
    report = audit(
        labelled, codebook, final_posts, {system.max_post_tokens for system in lineup.pretrained.values()}
    )
    models = identify(folder, study.backbones)
    data = DataDigests(**digests, answers=stored_answers, models=models, findings=report["findings"])
    plan = Plan(study=study, codebook=codebook, data=data)
    return Prepared(plan, labelled, tables, report, why_drawn_anew(folder, folds, folds_digest))


def _awaiting_download(study: Study, lineup: Lineup) -> DataDigests:
    """Enough for a dry run to list the jobs."""
    pending = "not downloaded yet"
    fold = FoldDigests(rows=pending, training=dict.fromkeys(lineup.tasks, pending), heldout=pending)
    unlabelled = pending if study.unlabelled else None
    return DataDigests(labelled=pending, folds=[fold] * study.folds.count, unlabelled=unlabelled)


def _stratifying_task(study: Study, codebook: Codebook) -> str | None:
    if study.folds.table:
        return None
    choices = (name for name, task in codebook.tasks.items() if isinstance(task, ChoiceTask))
    return study.folds.stratify or next(choices, None)


def _read_test(study: Study, codebook: Codebook) -> tuple[Rows, list[str]]:
    path, tasks = Path(str(study.test)).expanduser(), [task for task in codebook.tasks if task in study.final]
    rows = read_posts(path, codebook, tasks, study.data.columns, drop_bad_rows=study.data.bad_rows == "drop")
    remarks = [f"{len(rows.dropped)} bad row(s) of the test file were dropped."] if rows.dropped else []
    remarks += [f"In the test file, {finding.sentence}." for finding in rows.findings if finding.for_tables]
    if not rows.has_users:
        remarks.append("The test file has no user column, so each post counts as a user.")
    return rows, remarks


def _folds(
    posts: pd.DataFrame, study: Study, codebook: Codebook, stratify: str | None
) -> tuple[pd.Series, str]:
    settings = study.folds
    if settings.table:
        id_column = study.data.columns.get("row_id", codebook.columns.row_id)
        folds = read_folds(Path(settings.table).expanduser(), posts, settings, codebook, id_column)
        return folds, _content(folds.to_frame())
    # Labels are left out on purpose: correcting one must not reshuffle the folds.
    # So is the order of the users' names: only which posts belong together counts.
    by_id = fold_groups(posts, settings).sort_index()
    users = _content(pd.DataFrame({"user": pd.factorize(by_id)[0]}, index=by_id.index))
    made_from = digest({"users": users, "count": settings.count, "seed": settings.seed, "stratify": stratify})
    # Earlier draws are kept too, so that a trial on a sample does not cost the study its folds.
    folder = results_folder(study)
    if (stored := stored_folds(folder, made_from, by_id)) is not None:
        return stored, made_from
    source = study.labelled[0].file if len(study.labelled) == 1 else "the data"
    folds = make_folds(posts, settings, stratify, source)
    rows = [_fold_digests(posts.assign(fold=folds), fold, []).rows for fold in range(settings.count)]
    require_same_draw(folder, made_from, rows)
    return folds, made_from


def _content(frame: pd.DataFrame) -> str:
    return digest(split_spans(frame).reset_index().to_dict("list"))


def _fold_digests(posts: pd.DataFrame, fold: int, tasks: list[str]) -> FoldDigests:
    # Places are digested apart from their phrases, so that they rerun only the systems that learn from them.
    posts = split_spans(posts.sort_index())
    taught = [*tasks, *(name for name in map(spans_column, tasks) if name in posts)]
    heldout = posts["fold"] == fold
    return FoldDigests(
        rows=_content(heldout.to_frame()),
        training={name: _content(posts.loc[~heldout, ["post", name]]) for name in taught},
        heldout=_content(posts.loc[heldout, ["post"]]),
    )
