"""The jobs of the target `faithfulness`: scoring altered posts, and the table."""

import pandas as pd

from riskfold.analysis.faithfulness import WORD, altered_posts, falls
from riskfold.analysis.heldout import HeldOut
from riskfold.analysis.scores import metrics_table
from riskfold.combine.average import average_folds
from riskfold.combine.combiners import stack_members
from riskfold.combine.cross_fit import cross_fit
from riskfold.core import storage
from riskfold.core.codebook import ChoiceTask
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD
from riskfold.plan.faithfulness import (
    explained_choices,
    faithfulness_job,
    final_systems,
    rescore_job,
    rescoring_systems,
)
from riskfold.plan.plan import Plan
from riskfold.plan.pooling import pool, read_folds
from riskfold.plan.targets import faithfulness_files
from riskfold.report.catalogue import FAITHFULNESS
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.tables.faithfulness import Faithfulness, faithfulness_table
from riskfold.run.jobs.systems import score_posts
from riskfold.run.jobs.tables import write_tables
from riskfold.store.migrations.migrate import was_upgraded
from riskfold.store.migrations.v0_2 import RELEASED_WORD
from riskfold.systems.workspace import POSTS_CUT


def _heldout(plan: Plan, systems: dict[str, str]) -> HeldOut:
    """Pool the held-out tables of one system or ensemble for each task, and those of its members."""
    tables = {
        (name, task): pool(plan, name, "heldout", task, read_folds)[0]
        for task, system in systems.items()
        for name in {system, *plan.lineup.members(system)}
    }
    return HeldOut(tables, plan.posts("heldout"), plan.study, plan.codebook)


def _altered(plan: Plan, heldout: HeldOut, task: str) -> pd.DataFrame:
    phrases = heldout.located_phrases(plan.study.final[task], task)
    return altered_posts(heldout.posts, phrases, RELEASED_WORD if was_upgraded(plan.folder) else WORD)


def _choice(plan: Plan, task: str) -> tuple[str, ChoiceTask]:
    """Return the name and the definition of the choice that this task explains."""
    choice = explained_choices(plan)[task]
    asked = plan.codebook.tasks[choice]
    assert isinstance(asked, ChoiceTask)
    return choice, asked


def run_rescore(plan: Plan, task: str, name: str, fold: int) -> None:
    system, job = plan.lineup.systems[name], rescore_job(plan, task, name, fold)
    altered = _altered(plan, _heldout(plan, final_systems(plan, task)), task)
    of_fold = plan.held_out_by(fold, altered)
    texts = dict(zip(of_fold["key"], of_fold["text"], strict=True))
    score_posts(plan, job, system, fold if system.traits.per_fold else NO_FOLD, "heldout", texts)


def _read_rescored(plan: Plan, task: str, name: str, altered: pd.DataFrame) -> pd.DataFrame:
    """Return one system's prediction table for the altered posts, whose keys are its row ids."""
    tables = []
    for fold in plan.folds:
        job = rescore_job(plan, task, name, fold)
        table = storage.read_table(job.table(job.tasks[0]), job.digest)
        if set(table["row_id"]) != set(plan.held_out_by(fold, altered)["key"]):
            raise Refusal(
                f"{job.output} was scored with other evidence than the study has now. "
                f"Delete {job.output.parents[1]}, and ask for `faithfulness` again."
            )
        tables.append(table.assign(fold=table["row_id"].map(altered.groupby("key")["fold"].first())))
    return pd.concat(tables, ignore_index=True)


def _final_probabilities(plan: Plan, task: str, altered: pd.DataFrame) -> pd.DataFrame:
    """Return [keys, labels]. An ensemble combines a fold's altered posts as it did the whole ones."""
    choice, asked = _choice(plan, task)
    name, members = plan.study.final[choice], rescoring_systems(plan, task)
    table = stack_members({member: _read_rescored(plan, task, member, altered) for member in members})
    if combiner := plan.lineup.combiner(name, choice):
        whole = stack_members({member: read_folds(plan, member, "heldout", choice) for member in members})
        per_fold = cross_fit(combiner, whole, plan.posts("heldout")[choice]).per_fold
        table = pd.concat(
            (per_fold[fold] if per_fold else combiner).apply(rows) for fold, rows in table.groupby("fold")
        )
    return average_folds(table, asked.labels)


def _cut_any_post(plan: Plan, task: str, name: str) -> bool:
    jobs = plan.prediction_jobs(name, "heldout") + [
        rescore_job(plan, task, name, fold) for fold in plan.folds
    ]
    return any(job.result.record.get(POSTS_CUT) for job in jobs)


def measure_faithfulness(plan: Plan, task: str) -> Faithfulness:
    heldout, choice = _heldout(plan, final_systems(plan, task)), explained_choices(plan)[task]
    altered = _altered(plan, heldout, task)
    if altered.empty:
        return Faithfulness(task, choice, {}, [])
    cutting = [name for name in rescoring_systems(plan, task) if _cut_any_post(plan, task, name)]
    rescored = _final_probabilities(plan, task, altered)
    return Faithfulness(
        task, choice, falls(heldout, plan.study.final[choice], choice, altered, rescored), cutting
    )


def run_faithfulness(plan: Plan) -> None:
    job = faithfulness_job(plan)
    results = [measure_faithfulness(plan, task) for task in explained_choices(plan)]
    # It lends the study's notes and style. The table shows none of the stored scores.
    scoreboard = Scoreboard(_heldout(plan, {}), metrics_table({}), plan.notes)
    write_tables(plan, {FAITHFULNESS: faithfulness_table(scoreboard, results)}, in_place_of=[])
    job.write_record(faithfulness_files(plan))
