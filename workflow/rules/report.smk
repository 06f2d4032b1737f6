rule metrics:
    input:
        outputs_of(plan.heldout_tables()),
        force_if_stale(metrics_job),
    output:
        folder.metrics,
    log:
        folder.log("metrics"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(metrics_job),
    shell:
        "riskfold job metrics 2>&1 | tee {log:q}"


rule tables:
    input:
        folder.metrics,
        outputs_of(plan.heldout_tables()),
        force_if_stale(tables_job),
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
        settings=settings_of(tables_job),
    shell:
        "riskfold job tables 2>&1 | tee {log:q}"


rule report:
    input:
        folder.metrics,
        outputs_of(plan.heldout_tables() + plan.final_tables(plan.new_splits)),
        force_if_stale(report_job),
    output:
        report_outputs(plan),
    log:
        folder.log("report"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(report_job),
    shell:
        "riskfold job report 2>&1 | tee {log:q}"


# Only on request: this page holds the posts.
rule errors:
    input:
        outputs_of(plan.heldout_tables()),
        force_if_stale(errors_job),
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
        settings=settings_of(errors_job),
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
