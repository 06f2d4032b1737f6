# One file per fold, so that forcing it reruns that fold and no other.
rule fold:
    input:
        force_if_stale(fold_job),
    output:
        folder.fold("{fold}"),
    log:
        folder.log("fold/{fold}"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(fold_job),
    shell:
        "riskfold job fold {wildcards.fold} 2>&1 | tee {log:q}"
