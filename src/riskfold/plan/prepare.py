"""From a config to a plan. Planning writes nothing; `store` does, once a run really starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import Codebook, SpansTask, Task, load_codebook
from riskfold.core.digests import DataDigests, FoldDigests, TestDigests
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.evidence import spans_column, split_spans
from riskfold.core.metrics import by_characters
from riskfold.core.predictions import NO_FOLD, REFERENCE, split_of_test
from riskfold.core.storage import digest
from riskfold.core.timelines import IS_ORDERED, PLACE, timeline_columns
from riskfold.data.audit import audit
from riskfold.data.corpus.ratings import read_ratings
from riskfold.data.corpus.read import read_posts
from riskfold.data.corpus.rows import Rows
from riskfold.data.corpus.users import first_users
from riskfold.data.splits.copies import copies_across_folds
from riskfold.data.splits.folds import (
    require_annotated,
    require_annotated_parts,
    validation_folds,
)
from riskfold.data.splits.unscored import is_chosen, is_seen, with_copies_flagged, with_scored_labels
from riskfold.plan.annotation.first_labels import FirstLabels, first_labels
from riskfold.plan.annotation.rounds import rounds_of, with_chosen_posts
from riskfold.plan.answer_files import read_answers_of
from riskfold.plan.frozen import (
    FrozenTables,
    content_digest,
    held_out_digest,
    sorted_texts_digest,
    timelines_digest,
    users_digest,
)
from riskfold.plan.plan import Plan
from riskfold.plan.state_batches import with_state_batches
from riskfold.plan.study_folds import stratifying_task, study_folds
from riskfold.plan.study_posts import VALIDATION, StudyPosts, read_study_posts
from riskfold.plan.transfer import read_transfer
from riskfold.plan.upgrade import keep_unscaled_rates
from riskfold.store.folder import PLAN_KEY, ResultsFolder
from riskfold.store.local_models import identify, remember
from riskfold.store.migrations.v0_1.phrases import was_found_elsewhere
from riskfold.store.reserved import refuse_writing_over_inputs
from riskfold.study.config import NO_LABELS, Study
from riskfold.study.lineup import INVALID, Lineup
from riskfold.study.publishing_checks import alarm_problems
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
    # How the folds differ from those of the last run, if they are new.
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
        storage.write_json(plan.folder.audit, self.report)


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
        return _without_labels(study, lineup, FrozenTables(folder))
    stratify = stratifying_task(study, codebook)
    tasks = [task for task in codebook.tasks if task in (*lineup.tasks, stratify)]
    posts = read_study_posts(study, codebook, lineup, tasks, may_download=may_download)
    if posts is None:
        plan = Plan(study=study, codebook=codebook, data=_awaiting_download(study, codebook, lineup))
        return Prepared(plan, awaits_download=True)

    frozen = FrozenTables(folder)
    posts, traced = with_chosen_posts(posts, folder)
    divide = _by_validation_part if posts.validation else _by_folds
    labelled, heldout, digests, new_folds, left_out = divide(posts, study, codebook, lineup, tasks, frozen)
    lineup.check_fold_count(len(digests["folds"]))
    digests |= {"labelled": frozen.add(heldout.frame), "labelled_texts": sorted_texts_digest(heldout.frame)}

    new_posts, tests = {}, {}
    if study.unlabelled:
        new_posts["unlabelled"], of_unlabelled = _read_unlabelled(study, lineup, frozen)
        digests |= of_unlabelled
    for name, test in posts.tests.items():
        new_posts[split_of_test(name)], frame = test.rows, test.rows.frame
        tests[split_of_test(name)] = TestDigests(
            posts=frozen.add(frame), texts=sorted_texts_digest(frame), remarks=test.remarks, leaks=test.leaks
        )
    first = first_labels(folder, codebook, posts)
    remarks = [*posts.remarks, *left_out, *first.remarks]
    if lineup.students:
        transfer, notes = read_transfer(study, codebook, lineup, [labelled, heldout, *new_posts.values()])
        digests |= {"transfer": frozen.add(transfer), "transfer_texts": sorted_texts_digest(transfer)}
        remarks = [*remarks, *notes]
    if lineup.matched_to_refit:
        digests["reference"] = frozen.add(_reference_posts(labelled.frame, lineup))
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
        users=users_digest(labelled.frame["user"]),
        script_tokens=needs_script_tokens(labelled.frame["post"]),
        tests=tests,
        rounds=rounds_of(traced, labelled.frame, heldout.frame, codebook, frozen),
        remarks=remarks,
        answers=stored_answers,
        models=identify(folder, study.backbones),
        findings=report["findings"],
    )
    data = _with_timelines(data, ["heldout", *new_posts, REFERENCE], frozen)
    refuse_if_any(INVALID, list(alarm_problems(study, data.has_order)))
    if unscorable := _why_unscorable(heldout.frame, {task: codebook.tasks[task] for task in lineup.tasks}):
        report["warnings"].append(f"A run will be refused. {unscorable}")
    plan = Plan(study=study, codebook=codebook, data=data)
    if frozen.was_upgraded:
        plan = keep_unscaled_rates(plan)
    plan = with_state_batches(plan, frozen.frame, frozen.add)
    return Prepared(
        plan, labelled, frozen.tables, report, new_folds=new_folds, unscorable=unscorable, first_labels=first
    )


def _reference_posts(posts: pd.DataFrame, lineup: Lineup) -> pd.DataFrame:
    ranked = sorted(posts.index, key=digest)
    if not lineup.reads_users(REFERENCE):
        return posts.loc[ranked[:REFERENCE_POSTS], ["post"]].sort_index()
    # About as many users.
    count = REFERENCE_POSTS * len(posts) // posts["user"].nunique()
    return first_users(posts, ranked, count)[["post", *timeline_columns(posts)]].sort_index()


def _with_timelines(data: DataDigests, splits: Sequence[str], frozen: FrozenTables) -> DataDigests:
    frames = {split: frozen.frame(stored) for split in splits if (stored := data.stored(split))}
    timelines = {split: timelines_digest(frame) for split, frame in frames.items() if PLACE in frame}
    has_order = IS_ORDERED in frames.get("heldout", ())
    return data.model_copy(update={"timelines": timelines, "has_order": has_order}) if timelines else data


def _read_unlabelled(study: Study, lineup: Lineup, frozen: FrozenTables) -> tuple[Rows, dict[str, str]]:
    path, by_user = Path(str(study.unlabelled)).expanduser(), lineup.reads_users("unlabelled")
    # No row is dropped here: a submission must answer every one.
    rows = read_posts(path, lineup.codebook, [], study.data.columns, by_user=by_user)
    posts = rows.frame[["post", *timeline_columns(rows.frame)]]
    return rows, {"unlabelled": frozen.add(posts), "unlabelled_texts": sorted_texts_digest(posts)}


def _without_labels(study: Study, lineup: Lineup, frozen: FrozenTables) -> Prepared:
    """Plan a study that only answers new posts. Its one fold is empty."""
    if frozen.folder.fold_table.exists():
        # A run would replace its fitted predictor, and `clean` would take all its models for unused.
        raise Refusal(
            f"labelled: {frozen.folder.root} holds a study with labelled posts. Name those again, or give "
            "`results` another folder for a study without labels."
        )
    no_posts = frozen.add(pd.DataFrame(columns=["row_id", "post"], dtype=str).set_index("row_id"))
    digests: dict[str, Any] = _read_unlabelled(study, lineup, frozen)[1] if study.unlabelled else {}
    data = DataDigests(
        **digests,
        labelled=no_posts,
        folds=[FoldDigests(rows=no_posts, training={}, heldout=no_posts)],
        remarks=[NO_LABELS],
        models=identify(frozen.folder, study.backbones),
    )
    plan = Plan(study=study, codebook=lineup.codebook, data=_with_timelines(data, ["unlabelled"], frozen))
    return Prepared(with_state_batches(plan, frozen.frame, frozen.add), tables=frozen.tables)


class _Division(NamedTuple):
    """The posts that are learnt from and those that are held out, each with its `fold`."""

    labelled: Rows
    heldout: Rows
    digests: dict[str, Any]
    new_folds: str | None = None
    remarks: Sequence[str] = ()


def _by_folds(
    posts: StudyPosts,
    study: Study,
    codebook: Codebook,
    lineup: Lineup,
    tasks: list[str],
    frozen: FrozenTables,
) -> _Division:
    folds, news = study_folds(posts.labelled, study, codebook, frozen)
    frame = posts.labelled.frame.assign(fold=folds)
    require_annotated(frame, lineup.tasks)
    copies = copies_across_folds(frame)
    frame, remarks = with_copies_flagged(
        frame, copies, codebook.tasks, "labelled", "have a copy in another fold"
    )
    labelled = replace(posts.labelled, frame=frame)
    taught = partial(_taught, tasks=tasks, codebook=codebook, upgraded=frozen.was_upgraded)
    of_fold, count = partial(_fold_digests, labelled.frame, taught), folds.nunique()
    digests = {"folds": list(map(of_fold, range(count))), "refit": of_fold(count) if study.refit else None}
    return _Division(labelled, labelled, digests, news, remarks)


def _why_unscorable(heldout: pd.DataFrame, tasks: Mapping[str, Task]) -> str | None:
    seen, chosen = is_seen(heldout).sum(), is_chosen(heldout).sum()
    if not (seen or chosen):
        return None
    try:
        require_annotated(with_scored_labels(heldout, tasks), tasks)
    except Refusal:
        if chosen > seen:
            return (
                f"Too few posts can be scored. A model chose {chosen} of the {len(heldout)} labelled posts, "
                "and only random ones are scored. Annotate a larger sample."
            )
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
    frozen: FrozenTables,
) -> _Division:
    assert posts.validation
    # No fold holds out a training post.
    training = posts.labelled.frame.assign(fold=NO_FOLD)
    folds = validation_folds(posts.validation.frame, study.folds)
    validation = posts.validation.frame.assign(fold=folds)
    require_annotated_parts(training, validation, lineup.tasks)
    frozen.tables.append((frozen.folder.fold_table, folds.to_frame(), content_digest(folds.to_frame())))
    fold = FoldDigests(
        rows=content_digest(folds.sort_index().to_frame()),
        training=_taught(training, tasks, codebook, frozen.was_upgraded),
        heldout=sorted_texts_digest(validation),
        validation=_taught(validation, tasks, codebook, frozen.was_upgraded),
    )
    digests = {"training": frozen.add(training), "folds": [fold]}
    return _Division(
        replace(posts.labelled, frame=training), replace(posts.validation, frame=validation), digests
    )


def _awaiting_download(study: Study, codebook: Codebook, lineup: Lineup) -> DataDigests:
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
        has_order="order" in study.data.columns or codebook.names_order,
    )


def _taught(posts: pd.DataFrame, tasks: list[str], codebook: Codebook, upgraded: bool) -> dict[str, str]:
    """Return a digest of the posts with their labels for each task."""
    # Places are digested apart from their phrases, so that they rerun only the systems that learn from them.
    posts = split_spans(posts.sort_index())
    taught = [*tasks, *(name for name in map(spans_column, tasks) if name in posts)]
    digests = {name: content_digest(posts[["post", name]]) for name in taught}
    for name in filter(codebook.user_tasks.__contains__, tasks):
        digests[name] = digest([digests[name], timelines_digest(posts)])
    for name in tasks if upgraded else []:
        if isinstance(task := codebook.tasks[name], SpansTask) and not by_characters(task):
            # Only where version 0.1 taught the wrong words must a model learn again.
            annotated = posts[["post", name]].dropna().to_numpy()
            if any(was_found_elsewhere(post, phrases) for post, phrases in annotated):
                digests[name] = digest([digests[name], "whole words in every script"])
    return digests


def _fold_digests(
    posts: pd.DataFrame, taught: Callable[[pd.DataFrame], dict[str, str]], fold: int
) -> FoldDigests:
    heldout = posts["fold"] == fold
    return FoldDigests(
        rows=held_out_digest(posts["fold"], fold),
        training=taught(posts[~heldout]),
        heldout=sorted_texts_digest(posts[heldout]),
    )
