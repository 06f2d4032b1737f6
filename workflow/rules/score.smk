# The backbone loads once, and writes one table for each task of its mix.
rule score:
    input:
        rules.train.output,
        force_if_stale(score_job),
    output:
        directory(folder.scored("{system}", "{fold}", "{split}")),
    log:
        folder.log("score", "{system}", "fold{fold}.{split}"),
    conda:
        ENVIRONMENT
    threads: backbone_threads
    params:
        settings=settings_of(score_job),
    shell:
        "riskfold job score {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"
