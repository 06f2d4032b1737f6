# What the rules ask of the plan.

import re
import sys

from riskfold.pipeline.resources import request
from riskfold.pipeline.table_jobs import run_partial
from riskfold.pipeline.targets import default_targets, final_targets, table_files

folder = plan.folder
site = read_site()
ENVIRONMENT = "../../envs/riskfold.yaml"


def one_of(names):
    return "|".join(re.escape(str(name)) for name in names)


wildcard_constraints:
    system=one_of(plan.lineup.systems),
    backbone=one_of(plan.lineup.backbones),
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


def smoke_job(wildcards):
    return plan.smoke_job(wildcards.backbone)


GPU_JOBS = {"train": train_job, "score": score_job, "smoke_backbone": smoke_job}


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


def backbone_name(wildcards):
    return wildcards.get("backbone") or plan.lineup.systems[wildcards.system].backbone


def backbone_threads(wildcards):
    return plan.study.backbones[backbone_name(wildcards)].resources.threads


def backbone_resources(rule_name):
    def resource(key):
        def of_job(wildcards, attempt):
            return request(plan.study.backbones[backbone_name(wildcards)], rule_name, attempt, site)[key]

        return of_job

    keys = ("gpu", "gpu_model", "slurm_partition", "runtime", "mem_mb")
    return {key: resource(key) for key in keys} | {"local_gpu": resource("gpu")}


def submission_files(wildcards):
    with refusals():
        return final_targets(plan)


def announce_results():
    print(f"Results are in {folder.root}", *plan.notes, sep="\n", file=sys.stderr)


def salvage_results():
    with refusals():
        run_partial(plan)
    print("`riskfold status`, with the same --configfile and --config, shows what failed.", file=sys.stderr)
