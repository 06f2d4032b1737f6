rule smoke_backbone:
    input:
        force_if_stale(smoke_job),
    output:
        folder.smoke("{backbone}"),
    log:
        folder.log("smoke/{backbone}"),
    conda:
        ENVIRONMENT
    threads: backbone_threads("smoke")
    resources:
        **backbone_resources("smoke"),
    shell:
        "riskfold job smoke {wildcards.backbone} 2>&1 | tee {log:q}"


rule smoke_system:
    input:
        force_if_stale(system_smoke_job),
    output:
        folder.system_smoke("{system}"),
    log:
        folder.log("smoke/systems/{system}"),
    wildcard_constraints:
        system=of_kind("encoder", "full"),
    conda:
        ENVIRONMENT
    threads: backbone_threads("smoke")
    resources:
        **backbone_resources("smoke"),
    shell:
        "riskfold job smoke-system {wildcards.system} 2>&1 | tee {log:q}"
