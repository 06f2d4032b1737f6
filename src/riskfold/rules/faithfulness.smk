# Only on request: the final system scores the held-out posts again, with words taken out.


rule rescore:
    input:
        system_job.inputs,
    output:
        directory(folder.rescored("{task}", "{system}", "{fold}")),
    log:
        folder.log("rescore/{task}/{system}/fold{fold}"),
    wildcard_constraints:
        system=study.systems(on_cluster=True),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    params:
        settings=system_job.settings,
    shell:
        "riskfold job rescore {wildcards.task} {wildcards.system} {wildcards.fold} 2>&1 | tee {log:q}"


rule rescore_local:
    input:
        system_job.inputs,
    output:
        directory(folder.rescored("{task}", "{system}", "{fold}")),
    log:
        folder.log("rescore/{task}/{system}/fold{fold}"),
    wildcard_constraints:
        system=study.systems(on_cluster=False),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=system_job.settings,
    shell:
        "riskfold job rescore {wildcards.task} {wildcards.system} {wildcards.fold} 2>&1 | tee {log:q}"


rule faithfulness:
    """Whether the final system's answers rest on the evidence that it quotes."""
    input:
        faithfulness_job.inputs,
    output:
        faithfulness_files(plan),
        folder.faithfulness_record,
    log:
        folder.log("faithfulness"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=faithfulness_job.settings,
    shell:
        "riskfold job faithfulness 2>&1 | tee {log:q}"
