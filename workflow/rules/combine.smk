# A system's folds, or an ensemble's members, as one table.
rule pool:
    input:
        pool_inputs,
        force_if_stale(pool_job),
    output:
        folder.pooled("{name}", "{split}", "{task}"),
    log:
        folder.log("pool/{name}/{split}.{task}"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(pool_job),
    shell:
        "riskfold job pool {wildcards.name} {wildcards.split} {wildcards.task} 2>&1 | tee {log:q}"


if plan.study.unlabelled:

    rule submission:
        input:
            outputs_of(plan.submission_tables()),
            force_if_stale(submission_job),
        output:
            folder.submission,
            folder.thresholds,
        log:
            folder.log("submission"),
        retries: 0
        localrule: True
        conda:
            ENVIRONMENT
        params:
            settings=settings_of(submission_job),
        shell:
            "riskfold job submission 2>&1 | tee {log:q}"


if plan.study.final:

    rule predictor:
        input:
            outputs_of(plan.predictor_inputs()),
            force_if_stale(predictor_job),
        output:
            folder.predictor,
        log:
            folder.log("predictor"),
        retries: 0
        localrule: True
        conda:
            ENVIRONMENT
        params:
            settings=settings_of(predictor_job),
        shell:
            "riskfold job predictor 2>&1 | tee {log:q}"
