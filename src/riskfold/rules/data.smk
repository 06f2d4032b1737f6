# One file per fold, so that forcing it reruns that fold and no other.
rule fold:
    input:
        fold_job.inputs,
    output:
        folder.fold("{fold}"),
    log:
        folder.log("fold/{fold}"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=fold_job.settings,
    shell:
        "riskfold job fold {wildcards.fold} 2>&1 | tee {log:q}"
