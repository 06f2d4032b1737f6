"""Each rule's shell command, `riskfold job NAME ARGUMENTS`, arrives here."""

from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.plan.plan import Plan
from riskfold.run.job_logs import mark_warnings, printing_as_notes
from riskfold.run.jobs import faithfulness, final, systems, tables
from riskfold.store.access import inherit_access


def run_job(arguments: list[str]) -> None:
    mark_warnings()
    plan = Plan.from_environment()
    # Not every cluster hands a job its submitter's umask.
    inherit_access(plan.folder.plans)
    match arguments:
        case ["fold", fold]:
            tables.run_fold(plan, int(fold))
        case ["quantise", backbone]:
            systems.run_quantise(plan, backbone)
        case ["read", batch]:
            systems.run_read(plan, batch)
        case ["train", system, fold]:
            systems.run_train(plan, system, int(fold))
        case ["score", system, fold, split]:
            systems.run_score(plan, system, int(fold), split)
        case ["answer", system, split]:
            systems.run_score(plan, system, NO_FOLD, split)
        case ["smoke", backbone]:
            systems.run_backbone_smoke(plan, backbone)
        case ["smoke-system", system]:
            systems.run_system_smoke(plan, system)
        case ["pool", name, split]:
            for task in plan.lineup.tasks_of[name]:
                tables.run_pool(plan, name, split, task)
        case ["metrics"]:
            tables.run_metrics(plan)
        case ["tables"]:
            tables.run_tables(plan)
        case ["partial"]:
            with printing_as_notes():
                tables.run_partial(plan)
        case ["submission"]:
            final.run_submission(plan)
        case ["predictor"]:
            final.run_predictor(plan)
        case ["rescore", task, system, fold]:
            faithfulness.run_rescore(plan, task, system, int(fold))
        case ["faithfulness"]:
            faithfulness.run_faithfulness(plan)
        case _:
            _run_job_with_slow_imports(plan, arguments)


def _run_job_with_slow_imports(plan: Plan, arguments: list[str]) -> None:
    from riskfold.run.jobs import report
    from riskfold.run.jobs.corpus import answers, posts, scores, summary

    match arguments:
        case ["report"]:
            report.run_report(plan)
        case ["errors"]:
            with printing_as_notes():
                report.run_errors(plan)
        case ["corpus-read", file]:
            posts.run_read(plan, file)
        case ["corpus-score", system, shard]:
            scores.run_score(plan, system, shard)
        case ["corpus-answer", shard]:
            answers.run_answer(plan, shard)
        case ["corpus-summary"]:
            summary.run_summary(plan)
        case _:
            raise Refusal(f"There is no job {' '.join(arguments)!r}.")
