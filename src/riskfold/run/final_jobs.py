"""The jobs that apply the final system, or store it for `riskfold predict`."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from riskfold.combine.average import average_folds
from riskfold.combine.decide import ChecklistRule, new_answers
from riskfold.combine.frozen import FrozenRule
from riskfold.core import storage
from riskfold.core.codebook import ChecklistTask
from riskfold.core.predictions import Split
from riskfold.plan.plan import PLAN_KEY, Plan
from riskfold.report.submission import submission_csv
from riskfold.run.pooling import read_pooled

THRESHOLDS_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "label")),
        *((name, pa.float64()) for name in ("threshold", "rate", "cutoff")),
        ("positives", pa.int64()),
    ]
)


def _probabilities(plan: Plan, split: Split, name: str) -> pd.DataFrame:
    task = plan.codebook.tasks[name]
    assert isinstance(task, ChecklistTask)
    return average_folds(read_pooled(plan, plan.study.final[name], split, name), task.labels)


def _fitted_rules(plan: Plan) -> dict[str, ChecklistRule]:
    """Per checklist, from the out-of-fold rows alone."""
    return {
        task: ChecklistRule.fit(
            _probabilities(plan, "heldout", task), plan.posts("heldout")[task], plan.lineup.decisions(system)
        )
        for task, system in plan.study.final.items()
        if isinstance(plan.codebook.tasks[task], ChecklistTask)
    }


def final_answers(plan: Plan, split: Split) -> dict[str, pd.Series]:
    rules, tasks = _fitted_rules(plan), plan.codebook.tasks
    return {
        task: new_answers(
            read_pooled(plan, system, split, task), tasks[task], plan.study.decisions, rules.get(task)
        )
        for task, system in plan.study.final.items()
    }


def run_submission(plan: Plan) -> None:
    text = submission_csv(plan.posts("unlabelled").index, final_answers(plan, "unlabelled"), plan.codebook)
    storage.write_text(plan.folder.submission, text)
    thresholds = [
        row
        for task, rule in _fitted_rules(plan).items()
        for row in rule.describe(_probabilities(plan, "unlabelled", task))
        .assign(task=task)
        .to_dict("records")
    ]
    frame = pd.DataFrame(thresholds, columns=THRESHOLDS_SCHEMA.names)
    made_from = plan.submission_job().digest
    storage.write_table(
        plan.folder.thresholds, frame, made_from, THRESHOLDS_SCHEMA, system=plan.final_digest()
    )


def run_predictor(plan: Plan) -> None:
    rules = {}
    for task, rule in _fitted_rules(plan).items():
        posts = pd.DataFrame(columns=list(rule.labels), dtype=float)
        if plan.study.unlabelled:
            answered = _probabilities(plan, "unlabelled", task).dropna()
            posts = answered if len(answered) >= plan.study.predict.min_posts else posts
        frozen = FrozenRule.of(rule, plan.lineup.decisions(plan.study.final[task]), posts)
        rules[task] = frozen.model_dump(mode="json")
    # `predict` may run in another folder, where a relative path would lead nowhere.
    folders = {name: Path(own.model).expanduser() for name, own in plan.study.backbones.items()}
    storage.write_record(
        plan.folder.predictor,
        plan.predictor_job().digest,
        system=plan.final_digest(),
        has_unlabelled=bool(plan.study.unlabelled),
        rules=rules,
        local_models={name: str(folder.absolute()) for name, folder in folders.items() if folder.is_dir()},
        plan=plan.as_config()[PLAN_KEY],
    )
