"""The jobs that apply the final system, or store it for `riskfold predict`."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from riskfold import __version__
from riskfold.analysis.tested import Decided
from riskfold.combine.alarms import Alarm
from riskfold.combine.calibration import Calibrator
from riskfold.combine.combiners import stack_members
from riskfold.combine.deferral import doubt, doubt_cutoff, matched_doubt_cutoff
from riskfold.combine.matching import Reference, one_fold
from riskfold.combine.rules.base import Rule
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.codebook import LabelledTask
from riskfold.core.predictions import Split
from riskfold.core.timelines import IS_ORDERED, is_last, on_every_post, texts_of_cases, timelines_of
from riskfold.data.submission import submission_csv
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import fit_combiner, pooled_reference, read_pooled
from riskfold.store.folder import PLAN_KEY
from riskfold.study.high_risk import can_alarm, high_risk_labels

log = logging.getLogger(__name__)

THRESHOLDS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "label")),
        *((name, pa.float64()) for name in ("threshold", "rate", "cutoff")),
        ("positives", pa.int64()),
    ]
)


def _final_table(plan: Plan, split: Split, task: str) -> pd.DataFrame:
    return read_pooled(plan, plan.study.final[task], split, task)


def final_out_of_fold(plan: Plan, name: str, task: str) -> tuple[str, pd.DataFrame]:
    """Return the name and out-of-fold table of what answers new posts, such as a chosen candidate."""
    if not ((combiner := plan.lineup.combiner(name, task)) and combiner.picks_one):
        return name, read_pooled(plan, name, "heldout", task)
    members = stack_members(
        {member: read_pooled(plan, member, "heldout", task) for member in combiner.members}
    )
    gold = plan.posts("heldout")[task]
    fitted = combiner.fit(members, gold)
    return fitted.chosen_name, fitted.out_of_fold(members, gold)


def fit_to_folds(plan: Plan, name: str, task: str) -> tuple[Rule, pd.DataFrame]:
    """Fit the rule to all out-of-fold predictions, and return it with those predictions."""
    posts, (chosen, table) = plan.posts("heldout"), final_out_of_fold(plan, name, task)
    rule = plan.lineup.rule(chosen, task).with_users(posts["user"])
    if source := plan.lineup.level_source(name, task):
        rule = rule.with_levels(gold=posts[source[1]])
    return rule.fit(table, posts[task]), table


def _fitted_rule(plan: Plan, name: str, task: str) -> Rule:
    """Fit the rule for new posts, and match it to the model that answers them where that is possible."""
    if not (rule := plan.lineup.rule(name, task)).learns:
        return rule
    rule, _ = fit_to_folds(plan, name, task)
    if reference := pooled_reference(plan, name, task):
        return rule.match(reference)
    is_mean = plan.lineup.has_fold_models(name) and not plan.study.has_one_model
    if (
        is_mean
        and rule.matches_fold_mean
        and (table := _enough_unlabelled(plan, rule, name, task)) is not None
    ):
        return rule.match(Reference.of(table, table))
    return rule


def _enough_unlabelled(plan: Plan, rule: Rule, name: str, task: str) -> pd.DataFrame | None:
    """Return the final system's table of the unlabelled posts, if enough of them have an answer."""
    if not (rule.learns and plan.study.unlabelled and name == plan.study.final.get(task)):
        return None
    table = _final_table(plan, "unlabelled", task)
    return table if rule.apply(table).count() >= plan.study.predict.min_posts else None


def _frozen(plan: Plan, rule: Rule, name: str, task: str) -> Rule:
    table = _enough_unlabelled(plan, rule, name, task)
    return rule if table is None else rule.freeze(table)


def _rows_to_read(plan: Plan, rule: Rule, table: pd.DataFrame, split: Split) -> pd.DataFrame:
    posts = plan.posts(split)
    texts = texts_of_cases(posts["post"].to_dict(), timelines_of(posts), rule.task)
    return rule.rows_to_read(table, texts)


def alarms(plan: Plan, name: str, split: Split, task: str) -> pd.Series | None:
    """Raise a test set's early alarms by the rule as fitted out of fold, if its users' posts are in order."""
    asked = plan.codebook.tasks[task]
    # A refitted model has a scale of its own, which the folds' threshold does not fit.
    if plan.study.refit or not (plan.has_order and can_alarm(plan.study, task, asked)):
        return None
    if IS_ORDERED not in (posts := plan.posts(split)):
        return None
    # A selection's folds can have chosen other candidates than the one that answers here.
    chosen, _ = final_out_of_fold(plan, name, task)
    alarm = Alarm(high_risk_labels(plan.study, task, asked)).fit(
        read_pooled(plan, chosen, "heldout", task), plan.posts("heldout")[task]
    )
    # The first post draws the fold, so that no later one changes an earlier score.
    firsts = {timeline[-1]: posts["post"][timeline[0]] for timeline in timelines_of(posts)}
    return alarm.apply(one_fold(read_pooled(plan, name, split, task), firsts))


def decide(plan: Plan, name: str, split: Split, task: str) -> Decided:
    """Answer a split of new posts with a system or an ensemble."""
    rule = _fitted_rule(plan, name, task)
    table = read_pooled(plan, name, split, task)
    rows = _rows_to_read(plan, rule, table, split)
    alone = _frozen(plan, rule, name, task)
    if source := plan.lineup.level_source(name, task):
        levels = decide(plan, source[0], split, source[1])
        rule, alone = (
            rule.with_levels(answered=levels.over_the_file),
            alone.with_levels(answered=levels.alone),
        )
    return Decided(table, rule, rule.apply(rows), alone, alone.apply_alone(rows))


def final_answers(plan: Plan, split: Split) -> dict[str, pd.Series]:
    return {task: decide(plan, name, split, task).over_the_file for task, name in plan.study.final.items()}


def run_submission(plan: Plan) -> None:
    answers, thresholds = {}, []
    for task, name in plan.study.final.items():
        decided = decide(plan, name, "unlabelled", task)
        rule, answers[task] = decided.rule, decided.over_the_file
        for warning in rule.warnings():
            log.warning("Warning: on %s, %s", task, warning)
        table = _rows_to_read(plan, rule, decided.table, "unlabelled")
        thresholds += [(task, *row) for row in rule.label_rows(table)]
    posts = plan.posts("unlabelled")
    for task in filter(answers.__contains__, plan.codebook.user_tasks):
        answers[task] = on_every_post(answers[task], posts)
    # With only tasks of users, it has a row for each user.
    rows = posts[is_last(posts)] if plan.codebook.are_of_users(answers) else posts
    text = submission_csv(rows.index, answers, plan.codebook)
    storage.write_text(plan.folder.submission, text)
    frame = pd.DataFrame(thresholds, columns=THRESHOLDS_SCHEMA.names)
    job, files = plan.submission_job(), checksums([plan.folder.submission], plan.folder.root)
    details = {"system": plan.final_digest(), "files": files, "inputs": job.input_checksums()}
    storage.write_table(job.output, frame, job.digest, THRESHOLDS_SCHEMA, **details)


def _further_columns(plan: Plan) -> dict[str, Any]:
    """Fit what `predict.calibrate` and `predict.defer` need, for each task with probabilities."""
    settings, calibrators, cutoffs = plan.study.predict, {}, {}
    for task, name in plan.study.final.items():
        if not plan.lineup.calibrates_or_defers(task):
            continue
        asked, (_, table) = plan.codebook.tasks[task], final_out_of_fold(plan, name, task)
        assert isinstance(asked, LabelledTask)
        reference = pooled_reference(plan, name, task)
        if settings.calibrate:
            calibrator = Calibrator(asked).fit(table, plan.posts("heldout")[task])
            calibrators[task] = (calibrator.match(reference) if reference else calibrator).fitted
        if settings.defer:
            cutoff = doubt_cutoff(doubt(asked, table), settings.defer)
            cutoffs[task] = matched_doubt_cutoff(asked, cutoff, reference) if reference else cutoff
    return {"calibrators": calibrators, "doubt_cutoffs": cutoffs}


def run_predictor(plan: Plan) -> None:
    final = plan.study.final
    combiners = {
        task: fit_combiner(plan, name, task, read_pooled).fitted
        for task, name in final.items()
        if name in plan.study.ensembles
    }
    # `predict` may run in another folder, where a relative path would lead nowhere.
    folders = {name: Path(backbone.model).expanduser() for name, backbone in plan.study.backbones.items()}
    plan.predictor_job().write_record(
        riskfold=__version__,
        system=plan.final_digest(),
        has_unlabelled=bool(plan.study.unlabelled),
        rules={
            task: _frozen(plan, _fitted_rule(plan, name, task), name, task).fitted
            for task, name in final.items()
        },
        combiners=combiners,
        **_further_columns(plan),
        local_models={name: str(folder.absolute()) for name, folder in folders.items() if folder.is_dir()},
        study_folder=str(Path.cwd()),
        plan=plan.as_config()[PLAN_KEY],
    )
