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
    wildcard_constraints:
        system=of_kind("qlora"),
    conda:
        ENVIRONMENT
    threads: backbone_threads("score")
    resources:
        **backbone_resources("score"),
    params:
        settings=settings_of(score_job),
    shell:
        "riskfold job score {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"


use rule score as score_model with:
    input:
        folder.training_record("{system}", "{fold}"),
        ancient(folder.model("{system}", "{fold}")),
        force_if_stale(score_job),
    wildcard_constraints:
        system=of_kind("encoder", "full"),


rule zero_shot:
    input:
        force_if_stale(answer_job),
    output:
        directory(folder.answered("{system}", "{split}")),
    log:
        folder.log("score/{system}/{split}"),
    wildcard_constraints:
        system=of_kind("zero_shot"),
    conda:
        ENVIRONMENT
    threads: backbone_threads("score")
    resources:
        **backbone_resources("score"),
    params:
        settings=settings_of(answer_job),
    shell:
        "riskfold job zero-shot {wildcards.system} {wildcards.split} 2>&1 | tee {log:q}"
