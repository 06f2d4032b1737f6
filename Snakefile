# riskfold: from labelled posts to a submission and paper tables. See README.md.

# --configfile replaces the demo study whole; Snakemake alone would merge the two.
if not workflow.overwrite_configfiles:

    configfile: "config.yaml"


include: "workflow/rules/riskfold.smk"


# Snakemake takes its default target from this file alone.
rule all:
    default_target: True
    input:
        rules.results.input,
