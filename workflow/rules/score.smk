# The backbone loads once, and writes one table for each task of its mix.
rule score:
    input:
        folder.training_record("{system}", "{fold}"),
        # Too large for Snakemake's checksums, so a mere touch would count as a change.
        ancient(folder.adapter_files("{system}", "{fold}")),
        force_if_stale(score_job),
    output:
        directory(folder.scored("{system}", "{fold}", "{split}")),
    log:
        folder.log("score/{system}/fold{fold}.{split}"),
    conda:
        ENVIRONMENT
    threads: backbone_threads
    resources:
        **backbone_resources("score"),
    params:
        settings=settings_of(score_job),
    shell:
        "riskfold job score {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"
