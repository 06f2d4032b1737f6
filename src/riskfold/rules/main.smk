# What a study folder's Snakefile includes. Rules only name files, settings and resources.

from snakemake.utils import min_version

from riskfold.run.snakemake.corpus import WorkflowWithCorpus
from riskfold.plan.targets import (
    default_targets,
    faithfulness_files,
    report_outputs,
    smoke_targets,
    table_files,
)
from riskfold.run.snakemake.workflow import one_of

min_version("9.27")

study = WorkflowWithCorpus(workflow, config)
plan = study.plan
folder = plan.folder
ENVIRONMENT = study.conda_environment

system_job = study.tracked(study.system_job)
fold_job = study.tracked(study.fold_job)
pool_jobs = study.tracked_pooling()
metrics_job = study.tracked(lambda _: plan.metrics_job())
tables_job = study.tracked(lambda _: plan.tables_job())
report_job = study.tracked(lambda _: plan.report_job())
errors_job = study.tracked(lambda _: plan.errors_job())
submission_job = study.tracked(lambda _: plan.submission_job())
predictor_job = study.tracked(lambda _: plan.predictor_job())
faithfulness_job = study.tracked(study.faithfulness_job)


resource_scopes:
    local_gpu="local",


wildcard_constraints:
    backbone=one_of(plan.lineup.backbones),
    fold=one_of(plan.all_folds),
    split=one_of(["heldout", "transfer", "reference", *plan.new_splits]),
    task=one_of(plan.lineup.tasks),


include: "data.smk"
include: "systems.smk"
include: "smoke.smk"
include: "combine.smk"
include: "report.smk"
include: "faithfulness.smk"
include: "corpus.smk"


rule results:
    """Everything that a plain run makes."""
    input:
        default_targets(plan),


rule fetch:
    """Only the data and the models, which every run fetches as it starts."""
    localrule: True


rule smoke:
    """A few steps and a few posts for each system."""
    input:
        smoke_targets(plan),


rule final:
    """Only what the submission and `riskfold predict` need."""
    input:
        study.submission_files,
        folder.predictor,


onstart:
    study.start()


onsuccess:
    study.confirm_results()


onerror:
    study.salvage_results()
