# Systems that need no GPU. They run on the submit host, which has the network.
rule floor:
    input:
        folder.fold("{fold}"),
        force_if_stale(score_job),
    output:
        directory(folder.scored("{system}", "{fold}", "{split}")),
    log:
        folder.log("score/{system}/fold{fold}.{split}"),
    wildcard_constraints:
        system=of_kind("tfidf", "majority"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(score_job),
    shell:
        "riskfold job floor {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"


rule hosted:
    input:
        force_if_stale(answer_job),
    output:
        directory(folder.answered("{system}", "{split}")),
    log:
        folder.log("score/{system}/{split}"),
    wildcard_constraints:
        system=of_kind("hosted"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=settings_of(answer_job),
        command="hosted",
    shell:
        "riskfold job {params.command} {wildcards.system} {wildcards.split} 2>&1 | tee {log:q}"


use rule hosted as imported with:
    wildcard_constraints:
        system=of_kind("imported"),
    params:
        command="imported",
