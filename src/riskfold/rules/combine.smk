# A system's folds, or an ensemble's members, as one table.
rule pool:
    input:
        study.pool_inputs,
        pool_job.force_if_stale,
    output:
        folder.pooled("{name}", "{split}", "{task}"),
    log:
        folder.log("pool/{name}/{split}.{task}"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=pool_job.settings,
    shell:
        "riskfold job pool {wildcards.name} {wildcards.split} {wildcards.task} 2>&1 | tee {log:q}"


if plan.study.unlabelled:

    rule submission:
        input:
            outputs_of(plan.submission_tables()),
            submission_job.force_if_stale,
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
            settings=submission_job.settings,
        shell:
            "riskfold job submission 2>&1 | tee {log:q}"


if plan.study.final:

    rule predictor:
        input:
            outputs_of(plan.predictor_inputs()),
            predictor_job.force_if_stale,
        output:
            folder.predictor,
        log:
            folder.log("predictor"),
        retries: 0
        localrule: True
        conda:
            ENVIRONMENT
        params:
            settings=predictor_job.settings,
        shell:
            "riskfold job predictor 2>&1 | tee {log:q}"
