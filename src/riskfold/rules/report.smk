rule metrics:
    input:
        metrics_job.inputs,
    output:
        folder.metrics,
    log:
        folder.log("metrics"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=metrics_job.settings,
    shell:
        "riskfold job metrics 2>&1 | tee {log:q}"


rule tables:
    input:
        tables_job.inputs,
    output:
        table_files(plan),
        folder.tables_record,
    log:
        folder.log("tables"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=tables_job.settings,
    shell:
        "riskfold job tables 2>&1 | tee {log:q}"


rule report:
    input:
        report_job.inputs,
        # It reads their tables. Were this `ancient`, Snakemake would skip a due report whenever they rerun.
        folder.tables_record,
    output:
        report_outputs(plan),
    log:
        folder.log("report"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=report_job.settings,
    shell:
        "riskfold job report 2>&1 | tee {log:q}"


# Only on request: these files hold the posts.
# The job also writes private/labels.csv. As an output, Snakemake would delete it with the verdicts in it.
rule errors:
    input:
        errors_job.inputs,
    output:
        folder.errors_page,
        folder.errors_record,
    log:
        folder.log("errors"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=errors_job.settings,
    shell:
        "riskfold job errors 2>&1 | tee {log:q}"


# Tables of the systems that are complete so far.
rule partial:
    log:
        folder.log("partial"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "riskfold job partial 2>&1 | tee {log:q}"
