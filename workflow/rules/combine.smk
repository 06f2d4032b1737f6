# A system's folds, or an ensemble's members, as one table.
rule pool:
    localrule: True
    input:
        pool_inputs,
        force_if_stale(pool_job),
    output:
        folder.pooled("{name}", "{split}", "{task}"),
    log:
        folder.log("pool", "{name}", "{split}.{task}"),
    params:
        settings=settings_of(pool_job),
    conda:
        ENVIRONMENT
    shell:
        "riskfold job pool {wildcards.name} {wildcards.split} {wildcards.task} 2>&1 | tee {log:q}"


if plan.study.unlabelled:

    rule submission:
        localrule: True
        input:
            outputs_of(plan.submission_tables()),
            force_if_stale(submission_job),
        output:
            folder.submission,
            folder.thresholds,
        log:
            folder.log("submission"),
        params:
            settings=settings_of(submission_job),
        conda:
            ENVIRONMENT
        shell:
            "riskfold job submission 2>&1 | tee {log:q}"
