# The posts and the model are no input: their digests are in the settings, so touching them reruns nothing.
rule train:
    input:
        folder.fold("{fold}"),
        force_if_stale(train_job),
    output:
        folder.adapter_files("{system}", "{fold}"),
        folder.training_record("{system}", "{fold}"),
    log:
        messages=folder.log("train/{system}/fold{fold}"),
        losses=folder.loss_log("{system}", "{fold}"),
    wildcard_constraints:
        system=of_kind("qlora"),
    conda:
        ENVIRONMENT
    threads: backbone_threads("train")
    resources:
        **backbone_resources("train"),
    params:
        settings=settings_of(train_job),
    shell:
        "riskfold job train {wildcards.system} {wildcards.fold} 2>&1 | tee {log.messages:q}"


use rule train as train_model with:
    output:
        directory(folder.model("{system}", "{fold}")),
        folder.training_record("{system}", "{fold}"),
    wildcard_constraints:
        system=of_kind("encoder", "full"),
