# A system's folds, or an ensemble's members, as one table for each task.
# A rule's outputs cannot vary in number, so each set of tasks has its rule.
for number, (tasks, names) in enumerate(study.names_by_tasks().items(), 1):

    rule:
        name:
            "pool" if number == 1 else f"pool_{number}"
        input:
            pool_jobs.inputs,
        output:
            [folder.pooled("{name}", "{split}", task) for task in tasks],
        log:
            folder.log("pool/{name}/{split}"),
        wildcard_constraints:
            name=one_of(names),
        retries: 0
        localrule: True
        conda:
            ENVIRONMENT
        params:
            settings=pool_jobs.settings,
        shell:
            "riskfold job pool {wildcards.name} {wildcards.split} 2>&1 | tee {log:q}"


if plan.study.unlabelled:

    rule submission:
        input:
            submission_job.inputs,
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
            predictor_job.inputs,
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
