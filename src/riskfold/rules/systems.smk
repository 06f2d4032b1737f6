# The jobs of systems. A system's traits decide which of these rules runs it.
# Posts and models are no input: their digests are in the settings, so touching them reruns nothing.


# Only a job that is due waits for this one, so it never runs for a finished study.
rule quantise:
    input:
        system_job.inputs,
    output:
        folder.quantised_record("{quantised}"),
    log:
        folder.log("quantise/{quantised}"),
    wildcard_constraints:
        quantised=one_of(plan.lineup.backbones),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    shell:
        "riskfold job quantise {wildcards.quantised} 2>&1 | tee {log:q}"


# A frozen backbone reads a batch of posts for all folds and systems. The path holds the job's digest.
rule read:
    input:
        system_job.inputs,
    output:
        folder.states_record("{batch}"),
    log:
        folder.log("read/{batch}"),
    wildcard_constraints:
        batch=one_of(plan.batches_by_digest),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    shell:
        "riskfold job read {wildcards.batch} 2>&1 | tee {log:q}"


rule train:
    input:
        folder.fold("{fold}"),
        system_job.inputs,
    output:
        # First: Snakemake touches outputs in turn, and an equal system's record is both linked and an input.
        folder.training_record("{system}", "{fold}"),
        folder.adapter_files("{system}", "{fold}"),
    log:
        messages=folder.log("train/{system}/fold{fold}"),
        losses=folder.loss_log("{system}", "{fold}"),
    wildcard_constraints:
        system=study.systems(stores="adapter"),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    params:
        settings=system_job.settings,
    shell:
        "riskfold job train {wildcards.system} {wildcards.fold} 2>&1 | tee {log.messages:q}"


use rule train as train_model with:
    output:
        folder.training_record("{system}", "{fold}"),
        directory(folder.model("{system}", "{fold}")),
    wildcard_constraints:
        system=study.systems(stores="model", reads_once=False),


# The model loads once, and writes one table for each task of its mix.
rule score:
    input:
        folder.training_record("{system}", "{fold}"),
        # Too large for Snakemake's checksums, so a mere touch would count as a change.
        ancient(folder.adapter_files("{system}", "{fold}")),
        system_job.inputs,
    output:
        directory(folder.scored("{system}", "{fold}", "{split}")),
    log:
        folder.log("score/{system}/fold{fold}.{split}"),
    wildcard_constraints:
        system=study.systems(stores="adapter"),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    params:
        settings=system_job.settings,
    shell:
        "riskfold job score {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"


use rule score as score_model with:
    input:
        folder.training_record("{system}", "{fold}"),
        ancient(folder.model("{system}", "{fold}")),
        system_job.inputs,
    wildcard_constraints:
        system=study.systems(stores="model", reads_once=False),


rule zero_shot:
    input:
        system_job.inputs,
    output:
        directory(folder.answered("{system}", "{split}")),
    log:
        folder.log("score/{system}/{split}"),
    wildcard_constraints:
        system=study.systems(per_fold=False, on_cluster=True, reads_once=False),
    conda:
        ENVIRONMENT
    threads: study.threads
    resources:
        **study.resources(),
    params:
        settings=system_job.settings,
    shell:
        "riskfold job answer {wildcards.system} {wildcards.split} 2>&1 | tee {log:q}"


# The rest need no GPU. They run on the submit host, which has the network.
rule fit_to_states:
    input:
        folder.fold("{fold}"),
        system_job.inputs,
    output:
        folder.training_record("{system}", "{fold}"),
        directory(folder.model("{system}", "{fold}")),
    log:
        folder.log("train/{system}/fold{fold}"),
    wildcard_constraints:
        system=study.systems(reads_once=True),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=system_job.settings,
    shell:
        "riskfold job train {wildcards.system} {wildcards.fold} 2>&1 | tee {log:q}"


rule floor:
    input:
        folder.fold("{fold}"),
        system_job.inputs,
    output:
        directory(folder.scored("{system}", "{fold}", "{split}")),
    log:
        folder.log("score/{system}/fold{fold}.{split}"),
    wildcard_constraints:
        system=study.systems(per_fold=True, stores=None),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=system_job.settings,
    shell:
        "riskfold job score {wildcards.system} {wildcards.fold} {wildcards.split} 2>&1 | tee {log:q}"


use rule floor as score_states with:
    input:
        folder.training_record("{system}", "{fold}"),
        ancient(folder.model("{system}", "{fold}")),
        system_job.inputs,
    wildcard_constraints:
        system=study.systems(reads_once=True),


rule hosted:
    input:
        system_job.inputs,
    output:
        directory(folder.answered("{system}", "{split}")),
    log:
        folder.log("score/{system}/{split}"),
    wildcard_constraints:
        system=study.systems(per_fold=False, on_cluster=False, answers_new_posts=True),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=system_job.settings,
        # Snakemake has recorded this value for stored results, and would rerun them without it.
        source="hosted",
    shell:
        "riskfold job answer {wildcards.system} {wildcards.split} 2>&1 | tee {log:q}"


use rule hosted as answer_states with:
    wildcard_constraints:
        system=study.systems(per_fold=False, reads_once=True),
    params:
        source="states",


use rule hosted as imported with:
    wildcard_constraints:
        system=study.systems(per_fold=False, on_cluster=False, answers_new_posts=False),
    params:
        source="imported",
