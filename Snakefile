# riskfold: from labelled posts to a submission and paper tables. See README.md.

from snakemake.utils import min_version

min_version("9.27")

# --configfile replaces the demo study whole; Snakemake alone would merge the two.
if not workflow.overwrite_configfiles:

    configfile: "config.yaml"


include: "workflow/rules/reruns.smk"
include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/score.smk"
include: "workflow/rules/local.smk"
include: "workflow/rules/smoke.smk"
include: "workflow/rules/combine.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        default_targets(plan),
        report_targets(plan),


rule fetch:
    """Only the data and the models: see start_run."""
    localrule: True


rule smoke:
    """A few steps and a few posts on each backbone."""
    input:
        smoke_targets(plan),


rule final:
    """Only what the submission and `riskfold predict` need."""
    input:
        submission_files,
        folder.predictor,


onstart:
    start_run()


onsuccess:
    announce_results()


onerror:
    salvage_results()
