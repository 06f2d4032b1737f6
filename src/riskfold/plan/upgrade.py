"""In a folder of an earlier release, a new plan keeps the learning rates that made its results."""

from collections.abc import Collection

from riskfold.plan.plan import Plan


def keep_unscaled_rates(plan: Plan) -> Plan:
    """Return the plan, with `scale_rate: false` for each backbone on which 0.1 or 0.2 has trained heads.

    Their results stay current that way, and a fold that is run again gets the rate of the others.
    """
    scaled = [
        system
        for system in plan.lineup.pretrained.values()
        if system.scales_rate and "scale_rate" not in system.backbone_settings.model_fields_set
    ]
    if not scaled:
        return plan
    earlier = _with_unscaled_rates(plan, {system.backbone for system in scaled})
    trained = {
        system.backbone
        for system in scaled
        for job in earlier.train_jobs(system.name)
        if job.result.kept.home.exists() or job.result.record.get("digest") == job.digest
    }
    return _with_unscaled_rates(plan, trained) if trained else plan


def _with_unscaled_rates(plan: Plan, names: Collection[str]) -> Plan:
    backbones = {
        name: settings.model_copy(update={"scale_rate": False}) if name in names else settings
        for name, settings in plan.study.backbones.items()
    }
    study = plan.study.model_copy(update={"backbones": backbones})
    return Plan(study=study, codebook=plan.codebook, data=plan.data)
