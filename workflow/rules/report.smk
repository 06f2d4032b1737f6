rule metrics:
    localrule: True
    input:
        outputs_of(plan.heldout_tables()),
        force_if_stale(metrics_job),
    output:
        folder.metrics,
    log:
        folder.log("metrics"),
    params:
        settings=settings_of(metrics_job),
    conda:
        ENVIRONMENT
    shell:
        "riskfold job metrics 2>&1 | tee {log:q}"


rule tables:
    localrule: True
    input:
        folder.metrics,
        force_if_stale(tables_job),
    output:
        table_files(plan),
        folder.tables_record,
    log:
        folder.log("tables"),
    params:
        settings=settings_of(tables_job),
    conda:
        ENVIRONMENT
    shell:
        "riskfold job tables 2>&1 | tee {log:q}"
