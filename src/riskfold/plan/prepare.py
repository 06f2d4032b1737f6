"""From a config to a plan. Planning writes nothing; `store` does, once a run really starts."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask, Codebook, SpansTask, load_codebook
from riskfold.core.digests import DataDigests, FoldDigests, TestDigests
from riskfold.core.errors import Refusal, bullet_list
from riskfold.core.evidence import spans_column, split_spans
from riskfold.core.metrics import by_characters
from riskfold.core.predictions import NO_FOLD, split_of_test
from riskfold.core.storage import digest
from riskfold.data.audit import audit
from riskfold.data.corpus.ratings import read_ratings
from riskfold.data.corpus.read import read_posts
from riskfold.data.corpus.rows import Rows
from riskfold.data.splits.copies import copies_across_folds, is_seen, mark_seen, without_seen_labels
from riskfold.data.splits.folds import (
    make_folds,
    read_folds,
    require_annotated,
    require_annotated_parts,
    validation_folds,
)
from riskfold.plan.answer_files import read_answers_of
from riskfold.plan.first_labels import FirstLabels, first_labels
from riskfold.plan.plan import Plan
from riskfold.plan.state_batches import with_state_batches
from riskfold.plan.study_posts import VALIDATION, StudyPosts, read_study_posts
from riskfold.plan.transfer import read_transfer
from riskfold.plan.upgrade import folds_of_earlier_release, keep_unscaled_rates
from riskfold.store.folder import PLAN_KEY, ResultsFolder
from riskfold.store.folds import require_same_draw, stored_folds, why_drawn_anew
from riskfold.store.local_models import identify, remember
from riskfold.store.migrations.migrate import was_upgraded
from riskfold.store.migrations.v0_1.phrases import was_found_elsewhere
from riskfold.store.reserved import refuse_writing_over_inputs
from riskfold.study.config import NO_LABELS, Study
from riskfold.study.lineup import Lineup
from riskfold.systems.words.tokens import needs_script_tokens

# Enough to match a share to about a percentage point. Each fold's model scores them.
REFERENCE_POSTS = 1000


@dataclass(frozen=True)
class Prepared:
    """A plan, with the tables that it was made from and the audit of their posts."""

    plan: Plan
    labelled: Rows | None = None
    # What `store` writes: path, table and digest.
    tables: list[tuple[Path, pd.DataFrame, str]] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)
    # Until the posts are downloaded, the plan's digests only stand in for theirs.
    awaits_download: bool = False
    # Why the folds are not those of the last run, if they are drawn anew.
    new_folds: str | None = None
    # Why no run can give a score, if copies leave too few posts.
    unscorable: str | None = None
    first_labels: FirstLabels | None = None

    def require_scorable(self) -> None:
        """Refuse a real run with too few posts. A study can still be sized on a few repeated ones."""
        if self.unscorable:
            raise Refusal(self.unscorable)

    def store(self) -> None:
        """Freeze the data and settings, so that editing them cannot reach a job that waits."""
        if not self.tables:
            return
        self.require_scorable()
        plan = self.plan
        if self.first_labels:
            self.first_labels.store()
        remember(plan.folder, plan.study.backbones, plan.data.models)
        for path, frame, made_from in self.tables:
            record = storage.read_record(path)
            if record.get("digest") != made_from or not record.get(storage.SEALED):
                storage.write_table(path, split_spans(frame).reset_index(), made_from)
        storage.write_json(plan.path, plan.as_config())
        storage.write_json(plan.folder.audit, self.audit())

    def audit(self) -> dict[str, Any]:
        """Print the audit's warnings, and return the audit."""
        if self.report.get("warnings"):
            print(f"Data audit:\n{bullet_list(self.report['warnings'])}", file=sys.stderr)
        return self.report


def prepare(config: Mapping[str, Any], *, may_download: bool) -> Prepared:
    if PLAN_KEY in config:
        return Prepared(Plan.parse(config[PLAN_KEY], "The stored plan"))

    study = Study.parse(dict(config), "The study config")
    codebook = load_codebook(study.codebook).read_as(study.data.reading, "data.reading")
    lineup = Lineup(study, codebook)
    folder = ResultsFolder.of(study)
    if set(str(folder.root)) & set("{}"):
        raise Refusal("results: Snakemake cannot use a path that holds { or }.")
    if not (nearest := next(filter(Path.exists, [folder.root, *folder.root.absolute().parents]))).is_dir():
        raise Refusal(f"results: {nearest} is a file, not a folder.")
    refuse_writing_over_inputs(study, folder.root)
    if not study.has_labels:
        return _without_labels(study, codebook, _FrozenTables(folder))
    stratify = _stratifying_task(study, codebook)
    tasks = [task for task in codebook.tasks if task in (*lineup.tasks, stratify)]
    posts = read_study_posts(study, codebook, lineup, tasks, may_download=may_download)
    if posts is None:
        plan = Plan(study=study, codebook=codebook, data=_awaiting_download(study, lineup))
        return Prepared(plan, awaits_download=True)

    frozen = _FrozenTables(folder)
    divide = _by_validation_part if posts.validation else _by_folds
    labelled, heldout, digests, new_folds, left_out = divide(posts, study, codebook, lineup, tasks, frozen)
    lineup.check_fold_count(len(digests["folds"]))
    digests |= {"labelled": frozen.add(heldout.frame), "labelled_texts": _texts(heldout.frame)}

    new_posts, tests = {}, {}
    if study.unlabelled:
        new_posts["unlabelled"], of_unlabelled = _read_unlabelled(study, codebook, frozen)
        digests |= of_unlabelled
    for name, test in posts.tests.items():
        new_posts[split_of_test(name)], frame = test.rows, test.rows.frame
        tests[split_of_test(name)] = TestDigests(
            posts=frozen.add(frame), texts=_texts(frame), remarks=test.remarks, leaks=test.leaks
        )
    first = first_labels(folder, codebook, posts)
    remarks = [*posts.remarks, *left_out, *first.remarks]
    if lineup.students:
        transfer, notes = read_transfer(study, codebook, lineup, [labelled, heldout, *new_posts.values()])
        digests |= {"transfer": frozen.add(transfer), "transfer_texts": _texts(transfer)}
        remarks = [*remarks, *notes]
    if lineup.matched_to_refit:
        chosen = sorted(labelled.frame.index, key=digest)[:REFERENCE_POSTS]
        digests["reference"] = frozen.add(labelled.frame.loc[chosen, ["post"]].sort_index())
    if study.annotators:
        try:
            ratings = read_ratings(study.annotators, codebook)
        except Refusal as refusal:
            raise Refusal(f"annotators: {refusal}") from None
        digests |= {
            "ratings": frozen.add(ratings.frame.rename_axis("row_id")),
            "rating_remarks": ratings.remarks,
        }
    stored_answers = {}
    for name, system in lineup.systems.items():
        if system.answer_files:
            asked = {split: ({"heldout": heldout} | new_posts)[split] for split in lineup.splits(name)}
            answers = read_answers_of(system, study, asked, labelled, may_download=may_download)
            stored_answers[name] = {key: frozen.add(frame) for key, frame in answers.items()}
    others = {VALIDATION: heldout, **new_posts} if posts.validation else new_posts
    report = audit(
        labelled, codebook, others, {system.max_post_tokens for system in lineup.pretrained.values()}
    )
    data = DataDigests(
        **digests,
        users=_users(labelled.frame["user"]),
        script_tokens=needs_script_tokens(labelled.frame["post"]),
        tests=tests,
        remarks=remarks,
        answers=stored_answers,
        models=identify(folder, study.backbones),
        findings=report["findings"],
    )
    if unscorable := _why_unscorable(heldout.frame, lineup.tasks):
        report["warnings"].append(f"A run will be refused. {unscorable}")
    plan = Plan(study=study, codebook=codebook, data=data)
    if frozen.was_upgraded:
        plan = keep_unscaled_rates(plan)
    plan = with_state_batches(plan, frozen.frame, frozen.add)
    return Prepared(
        plan, labelled, frozen.tables, report, new_folds=new_folds, unscorable=unscorable, first_labels=first
    )


class _FrozenTables:
    """Collects what `Prepared.store` will write."""

    def __init__(self, folder: ResultsFolder) -> None:
        self.folder, self.was_upgraded = folder, was_upgraded(folder)
        self.tables: list[tuple[Path, pd.DataFrame, str]] = []

    def add(self, frame: pd.DataFrame) -> str:
        """Add a table, and return the digest under which it is stored."""
        made_from = _content(frame)
        self.tables.append((self.folder.posts(made_from), frame, made_from))
        return made_from

    def frame(self, made_from: str) -> pd.DataFrame:
        return next(frame for _, frame, stored_as in self.tables if stored_as == made_from)


def _read_unlabelled(study: Study, codebook: Codebook, frozen: _FrozenTables) -> tuple[Rows, dict[str, str]]:
    # No row is dropped here: a submission must answer every one.
    rows = read_posts(Path(str(study.unlabelled)).expanduser(), codebook, [], study.data.columns)
    posts = rows.frame[["post"]]
    return rows, {"unlabelled": frozen.add(posts), "unlabelled_texts": _texts(posts)}


def _without_labels(study: Study, codebook: Codebook, frozen: _FrozenTables) -> Prepared:
    """Plan a study that only answers new posts. Its one fold is empty."""
    if frozen.folder.fold_table.exists():
        # A run would replace its fitted predictor, and `clean` would take all its models for unused.
        raise Refusal(
            f"labelled: {frozen.folder.root} holds a study with labelled posts. Name those again, or give "
            "`results` another folder for a study without labels."
        )
    no_posts = frozen.add(pd.DataFrame(columns=["row_id", "post"], dtype=str).set_index("row_id"))
    digests: dict[str, Any] = _read_unlabelled(study, codebook, frozen)[1] if study.unlabelled else {}
    data = DataDigests(
        **digests,
        labelled=no_posts,
        folds=[FoldDigests(rows=no_posts, training={}, heldout=no_posts)],
        remarks=[NO_LABELS],
        models=identify(frozen.folder, study.backbones),
    )
    plan = Plan(study=study, codebook=codebook, data=data)
    return Prepared(with_state_batches(plan, frozen.frame, frozen.add), tables=frozen.tables)


class _Division(NamedTuple):
    """The posts that are learnt from and those that are held out, each with its `fold`."""

    labelled: Rows
    heldout: Rows
    digests: dict[str, Any]
    why_drawn_anew: str | None = None
    remarks: Sequence[str] = ()


def _by_folds(
    posts: StudyPosts,
    study: Study,
    codebook: Codebook,
    lineup: Lineup,
    tasks: list[str],
    frozen: _FrozenTables,
) -> _Division:
    folds, made_from = _folds(posts.labelled.frame, study, codebook, frozen)
    frame, folder = posts.labelled.frame.assign(fold=folds), frozen.folder
    require_annotated(frame, lineup.tasks)
    seen = copies_across_folds(frame)
    labelled = replace(posts.labelled, frame=mark_seen(frame, seen))
    remarks = []
    if len(seen):
        remarks.append(
            f"{len(seen)} of the {len(frame)} labelled posts have a copy in another fold, "
            "and are left out of the scores."
        )
    for path in (folder.drawn_folds(made_from), folder.fold_table):
        frozen.tables.append((path, folds.rename("fold").to_frame(), made_from))
    taught = partial(_taught, tasks=tasks, codebook=codebook, upgraded=frozen.was_upgraded)
    of_fold, count = partial(_fold_digests, labelled.frame, taught), folds.nunique()
    digests = {"folds": list(map(of_fold, range(count))), "refit": of_fold(count) if study.refit else None}
    return _Division(labelled, labelled, digests, why_drawn_anew(folder, folds, made_from), remarks)


def _why_unscorable(heldout: pd.DataFrame, tasks: Sequence[str]) -> str | None:
    if not (seen := is_seen(heldout).sum()):
        return None
    try:
        require_annotated(without_seen_labels(heldout, tasks), tasks)
    except Refusal:
        return (
            f"Too few posts can be scored. {seen} of the {len(heldout)} held-out posts have a copy in "
            "training. Remove the copies, or any long template that posts share."
        )
    return None


def _by_validation_part(
    posts: StudyPosts,
    study: Study,
    codebook: Codebook,
    lineup: Lineup,
    tasks: list[str],
    frozen: _FrozenTables,
) -> _Division:
    assert posts.validation
    # No fold holds out a training post.
    training = posts.labelled.frame.assign(fold=NO_FOLD)
    folds = validation_folds(posts.validation.frame, study.folds)
    validation = posts.validation.frame.assign(fold=folds)
    require_annotated_parts(training, validation, lineup.tasks)
    frozen.tables.append((frozen.folder.fold_table, folds.to_frame(), _content(folds.to_frame())))
    fold = FoldDigests(
        rows=_content(folds.sort_index().to_frame()),
        training=_taught(training, tasks, codebook, frozen.was_upgraded),
        heldout=_texts(validation),
        validation=_taught(validation, tasks, codebook, frozen.was_upgraded),
    )
    digests = {"training": frozen.add(training), "folds": [fold]}
    return _Division(
        replace(posts.labelled, frame=training), replace(posts.validation, frame=validation), digests
    )


def _awaiting_download(study: Study, lineup: Lineup) -> DataDigests:
    """Make placeholder digests, which are enough for a dry run to list the jobs."""
    pending = "not downloaded yet"
    fold = FoldDigests(rows=pending, training=dict.fromkeys(lineup.tasks, pending), heldout=pending)
    unlabelled = pending if study.unlabelled else None
    folds = [fold] * (1 if study.validation else study.folds.count)
    return DataDigests(
        labelled=pending,
        folds=folds,
        refit=fold if study.refit else None,
        unlabelled=unlabelled,
        reference=pending if lineup.matched_to_refit else None,
    )


def _stratifying_task(study: Study, codebook: Codebook) -> str | None:
    if study.folds.table or study.validation:
        return None
    choices = (name for name, task in codebook.tasks.items() if isinstance(task, ChoiceTask))
    return study.folds.stratify or next(choices, None)


def _folds(
    posts: pd.DataFrame, study: Study, codebook: Codebook, frozen: _FrozenTables
) -> tuple[pd.Series, str]:
    settings, folder, stratify = study.folds, frozen.folder, _stratifying_task(study, codebook)
    if settings.table:
        id_column = study.data.columns.get("row_id", codebook.columns.row_id)
        folds = read_folds(Path(settings.table).expanduser(), posts, settings, codebook, id_column)
        return folds, _content(folds.to_frame())
    # Labels and texts are left out on purpose: correcting one must not reshuffle the folds.
    by_id = posts["user"].sort_index()
    users = _users(by_id)
    made_from = digest({"users": users, "count": settings.count, "seed": settings.seed, "stratify": stratify})
    # Earlier draws are kept too, so that a trial on a sample does not cost the study its folds.
    earlier = folds_of_earlier_release(folder, made_from, by_id, settings) if frozen.was_upgraded else None
    if earlier is not None:
        return earlier, made_from
    if (stored := stored_folds(folder, made_from, by_id)) is not None:
        return stored, made_from
    source = study.labelled[0].file if len(study.labelled) == 1 else "the data"
    folds = make_folds(posts, settings, stratify, source)
    rows = [_held_out_rows(folds.reindex(posts.index), fold) for fold in range(settings.count)]
    require_same_draw(folder, made_from, rows)
    return folds, made_from


def _content(frame: pd.DataFrame) -> str:
    return digest(split_spans(frame).reset_index().to_dict("list"))


def _texts(posts: pd.DataFrame) -> str:
    return _content(posts[["post"]].sort_index())


def _users(users: pd.Series) -> str:
    """Return a digest of which posts belong together, whatever the order of the users' names."""
    by_id = users.sort_index()
    return _content(pd.DataFrame({"user": pd.factorize(by_id)[0]}, index=by_id.index))


def _taught(posts: pd.DataFrame, tasks: list[str], codebook: Codebook, upgraded: bool) -> dict[str, str]:
    """Return a digest of the posts with their labels for each task."""
    # Places are digested apart from their phrases, so that they rerun only the systems that learn from them.
    posts = split_spans(posts.sort_index())
    taught = [*tasks, *(name for name in map(spans_column, tasks) if name in posts)]
    digests = {name: _content(posts[["post", name]]) for name in taught}
    for name in tasks if upgraded else []:
        if isinstance(task := codebook.tasks[name], SpansTask) and not by_characters(task):
            # Only where version 0.1 taught the wrong words must a model learn again.
            annotated = posts[["post", name]].dropna().to_numpy()
            if any(was_found_elsewhere(post, phrases) for post, phrases in annotated):
                digests[name] = digest([digests[name], "whole words in every script"])
    return digests


def _held_out_rows(folds: pd.Series, fold: int) -> str:
    return _content((folds == fold).rename("fold").sort_index().to_frame())


def _fold_digests(
    posts: pd.DataFrame, taught: Callable[[pd.DataFrame], dict[str, str]], fold: int
) -> FoldDigests:
    heldout = posts["fold"] == fold
    return FoldDigests(
        rows=_held_out_rows(posts["fold"], fold),
        training=taught(posts[~heldout]),
        heldout=_texts(posts[heldout]),
    )
