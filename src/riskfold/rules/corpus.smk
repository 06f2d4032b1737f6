# Only on request: the final system answers the files under `corpus`, shard by shard.

from riskfold.plan.corpus import FILE_PATTERN, SHARD_PATTERN

read_job = study.tracked(study.read_job)
answer_job = study.tracked(study.answer_job)
summary_job = study.tracked(study.summary_job)


wildcard_constraints:
    file=FILE_PATTERN,
    shard=SHARD_PATTERN,


rule corpus_read:
    input:
        read_job.inputs,
    output:
        folder.corpus_read("{file}"),
    log:
        folder.log("corpus/read/{file}"),
    conda:
        ENVIRONMENT
    resources:
        **study.resources(),
    params:
        settings=read_job.settings,
    shell:
        "riskfold job corpus-read {wildcards.file} 2>&1 | tee {log:q}"


rule corpus_score:
    input:
        study.shard_score_inputs,
        system_job.inputs,
    output:
        folder.corpus_scored("{system}", "{shard}"),
    log:
        folder.log("corpus/score/{system}/{shard}"),
    wildcard_constraints:
        system=study.hosted_systems(False),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    params:
        settings=system_job.settings,
    shell:
        "riskfold job corpus-score {wildcards.system} {wildcards.shard} 2>&1 | tee {log:q}"


# On the submit host, which has the network.
rule corpus_hosted:
    input:
        study.shard_score_inputs,
        system_job.inputs,
    output:
        folder.corpus_scored("{system}", "{shard}"),
    log:
        folder.log("corpus/score/{system}/{shard}"),
    wildcard_constraints:
        system=study.hosted_systems(True),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=system_job.settings,
    shell:
        "riskfold job corpus-score {wildcards.system} {wildcards.shard} 2>&1 | tee {log:q}"


rule corpus_answer:
    input:
        study.answer_inputs,
        answer_job.inputs,
    output:
        folder.corpus_answered("{shard}"),
        folder.corpus_part("{shard}"),
    log:
        folder.log("corpus/answer/{shard}"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=answer_job.settings,
    shell:
        "riskfold job corpus-answer {wildcards.shard} 2>&1 | tee {log:q}"


rule corpus_summary:
    input:
        study.summary_inputs,
        summary_job.inputs,
    output:
        study.prevalence_files,
        folder.corpus_complete,
    log:
        folder.log("corpus/summary"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=summary_job.settings,
    shell:
        "riskfold job corpus-summary 2>&1 | tee {log:q}"


rule corpus:
    """The final system's answers to the files under `corpus`, and each label's prevalence."""
    input:
        study.corpus_targets,
