rule smoke_backbone:
    input:
        system_job.inputs,
    output:
        folder.smoke("{backbone}"),
    log:
        folder.log("smoke/{backbone}"),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    shell:
        "riskfold job smoke {wildcards.backbone} 2>&1 | tee {log:q}"


rule smoke_system:
    input:
        system_job.inputs,
    output:
        folder.system_smoke("{system}"),
    log:
        folder.log("smoke/systems/{system}"),
    wildcard_constraints:
        system=study.systems(on_cluster=True),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    shell:
        "riskfold job smoke-system {wildcards.system} 2>&1 | tee {log:q}"


rule smoke_local:
    input:
        system_job.inputs,
    output:
        folder.system_smoke("{system}"),
    log:
        folder.log("smoke/systems/{system}"),
    wildcard_constraints:
        system=study.systems(on_cluster=False),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "riskfold job smoke-system {wildcards.system} 2>&1 | tee {log:q}"
