# What the rules ask of the plan.

import re
import sys

from riskfold.pipeline.targets import default_targets, table_files

folder = plan.folder
ENVIRONMENT = "../../envs/riskfold.yaml"


def one_of(names):
    return "|".join(re.escape(str(name)) for name in names)


wildcard_constraints:
    system=one_of(plan.lineup.systems),
    name=one_of(plan.lineup.tasks_of),
    fold=one_of(plan.folds),
    split=one_of(["heldout", "unlabelled"] if plan.study.unlabelled else ["heldout"]),
    task=one_of(plan.lineup.tasks),


def fold_job(wildcards):
    return plan.fold_job(int(wildcards.fold))


def train_job(wildcards):
    return plan.train_job(wildcards.system, int(wildcards.fold))


def score_job(wildcards):
    return plan.score_job(wildcards.system, int(wildcards.fold), wildcards.split)


def pool_job(wildcards):
    return plan.pool_job(wildcards.name, wildcards.split, wildcards.task)


def metrics_job(wildcards):
    return plan.metrics_job()


def tables_job(wildcards):
    return plan.tables_job()


def submission_job(wildcards):
    return plan.submission_job()


def pool_inputs(wildcards):
    name, split = wildcards.name, wildcards.split
    if name in plan.study.ensembles:
        return [folder.pooled(member, split, wildcards.task) for member in plan.lineup.members(name)]
    return [folder.scored(name, fold, split) for fold in plan.folds]


def outputs_of(jobs):
    return [job.output for job in jobs]


def backbone_threads(wildcards):
    return plan.study.backbones[plan.lineup.systems[wildcards.system].backbone].resources.threads


def announce_results():
    print(f"Results are in {folder.root}", *plan.notes, sep="\n", file=sys.stderr)
