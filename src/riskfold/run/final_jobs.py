"""The jobs that apply the final system, or store it for `riskfold predict`."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from riskfold.combine.rules.base import Rule
from riskfold.combine.rules.cutoffs import CutoffRule
from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.core.predictions import Split
from riskfold.plan.plan import PLAN_KEY, Plan
from riskfold.report.submission import submission_csv
from riskfold.run.pooling import fit_combiner, read_pooled

THRESHOLDS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "label")),
        *((name, pa.float64()) for name in ("threshold", "rate", "cutoff")),
        ("positives", pa.int64()),
    ]
)


def _final_table(plan: Plan, split: Split, task: str) -> pd.DataFrame:
    return read_pooled(plan, plan.study.final[task], split, task)


def _final_rule(plan: Plan, task: str) -> Rule:
    """The rule that answers new posts, fitted to the out-of-fold predictions of all labelled ones."""
    name, posts = plan.study.final[task], plan.posts("heldout")
    rule = plan.lineup.rule(name, task)
    if source := plan.lineup.level_source(name, task):
        rule = rule.with_levels(gold=posts[source[1]])
    return rule.fit(_final_table(plan, "heldout", task), posts[task]) if rule.learns else rule


def _rule_and_answers(plan: Plan, split: Split, task: str) -> tuple[Rule, pd.Series]:
    rule = _final_rule(plan, task)
    if source := plan.lineup.level_source(plan.study.final[task], task):
        rule = rule.with_levels(answered=_rule_and_answers(plan, split, source[1])[1])
    return rule, rule.apply(_final_table(plan, split, task))


def final_answers(plan: Plan, split: Split) -> dict[str, pd.Series]:
    return {task: _rule_and_answers(plan, split, task)[1] for task in plan.study.final}


def run_submission(plan: Plan) -> None:
    answers, thresholds = {}, []
    for task in plan.study.final:
        rule, answers[task] = _rule_and_answers(plan, "unlabelled", task)
        if isinstance(rule, CutoffRule):
            thresholds += [(task, *row) for row in rule.label_rows(_final_table(plan, "unlabelled", task))]
    text = submission_csv(plan.posts("unlabelled").index, answers, plan.codebook)
    storage.write_text(plan.folder.submission, text)
    frame = pd.DataFrame(thresholds, columns=THRESHOLDS_SCHEMA.names)
    made_from = plan.submission_job().digest
    details = {"system": plan.final_digest(), "files": checksums([plan.folder.submission], plan.folder.root)}
    storage.write_table(plan.folder.thresholds, frame, made_from, THRESHOLDS_SCHEMA, **details)


def _frozen_rule(plan: Plan, task: str) -> Rule:
    """The final rule, frozen on the unlabelled posts if enough of them have an answer."""
    rule = _final_rule(plan, task)
    if not (rule.learns and plan.study.unlabelled):
        return rule
    table = _final_table(plan, "unlabelled", task)
    return rule.freeze(table) if rule.apply(table).count() >= plan.study.predict.min_posts else rule


def run_predictor(plan: Plan) -> None:
    final = plan.study.final
    combiners = {
        task: fit_combiner(plan, name, task, read_pooled).fitted
        for task, name in final.items()
        if name in plan.study.ensembles
    }
    # `predict` may run in another folder, where a relative path would lead nowhere.
    folders = {name: Path(backbone.model).expanduser() for name, backbone in plan.study.backbones.items()}
    storage.write_record(
        plan.folder.predictor,
        plan.predictor_job().digest,
        system=plan.final_digest(),
        has_unlabelled=bool(plan.study.unlabelled),
        rules={task: _frozen_rule(plan, task).fitted for task in final},
        combiners=combiners,
        local_models={name: str(folder.absolute()) for name, folder in folders.items() if folder.is_dir()},
        study_folder=str(Path.cwd()),
        plan=plan.as_config()[PLAN_KEY],
    )
