# What the rules ask of the plan.

import re
import sys

from riskfold.plan.resources import request, sharded
from riskfold.run.table_jobs import run_partial
from riskfold.plan.targets import (
    default_targets,
    final_targets,
    report_outputs,
    report_targets,
    smoke_targets,
    table_files,
)

folder = plan.folder
site = read_site()
ENVIRONMENT = "../../envs/riskfold.yaml"


def one_of(names):
    return "|".join(re.escape(str(name)) for name in names) or "(?!)"


def of_kind(*kinds):
    return one_of(plan.lineup.of_kind(*kinds))


wildcard_constraints:
    backbone=one_of(plan.lineup.backbones),
    name=one_of(plan.lineup.tasks_of),
    fold=one_of(plan.folds),
    split=one_of(["heldout", *plan.new_splits]),
    task=one_of(plan.lineup.tasks),


def fold_job(wildcards):
    return plan.fold_job(int(wildcards.fold))


def train_job(wildcards):
    return plan.train_job(wildcards.system, int(wildcards.fold))


def score_job(wildcards):
    return plan.score_job(wildcards.system, int(wildcards.fold), wildcards.split)


def smoke_job(wildcards):
    return plan.smoke_job(wildcards.backbone)


def system_smoke_job(wildcards):
    return plan.system_smoke_job(wildcards.system)


def answer_job(wildcards):
    return plan.answer_job(wildcards.system, wildcards.split)


GPU_JOBS = {
    "train": train_job,
    "train_model": train_job,
    "score": score_job,
    "score_model": score_job,
    "zero_shot": answer_job,
    "smoke_backbone": smoke_job,
    "smoke_system": system_smoke_job,
}
SYSTEM_JOBS = GPU_JOBS | {"floor": score_job, "hosted": answer_job, "imported": answer_job}


def pool_job(wildcards):
    return plan.pool_job(wildcards.name, wildcards.split, wildcards.task)


def metrics_job(wildcards):
    return plan.metrics_job()


def tables_job(wildcards):
    return plan.tables_job()


def report_job(wildcards):
    return plan.report_job()


def errors_job(wildcards):
    return plan.errors_job()


def predictor_job(wildcards):
    return plan.predictor_job()


def submission_job(wildcards):
    return plan.submission_job()


def pool_inputs(wildcards):
    return outputs_of(plan.pool_inputs(wildcards.name, wildcards.split, wildcards.task))


def outputs_of(jobs):
    return [job.output for job in jobs]


def backbone_name(wildcards):
    return wildcards.get("backbone") or plan.lineup.systems[wildcards.system].backbone


def backbone_for(step, wildcards):
    backbone = plan.study.backbones[backbone_name(wildcards)]
    system = plan.lineup.of_kind("full").get(wildcards.get("system"))
    return sharded(backbone, system.entry) if system and step != "score" else backbone


def backbone_threads(step):
    return lambda wildcards: backbone_for(step, wildcards).resources.threads


def backbone_resources(step):
    def resource(key):
        return lambda wildcards, attempt: request(backbone_for(step, wildcards), step, attempt, site)[key]

    keys = ("gpu", "local_gpu", "nodes", "gpu_model", "slurm_partition", "runtime", "mem_mb")
    return {key: resource(key) for key in keys}


def submission_files(wildcards):
    with refusals():
        return final_targets(plan)


def announce_results():
    print(f"Results are in {folder.root}", *plan.notes, sep="\n", file=sys.stderr)


def salvage_results():
    with refusals():
        run_partial(plan)
    print("`riskfold status`, with the same --configfile and --config, shows what failed.", file=sys.stderr)
