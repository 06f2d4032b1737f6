"""What a student learns from: its fold's labelled posts, and the transfer posts as its teacher answers them.

The teacher of fold k is its members' models of fold k, with nothing fitted on top. A fitted rule or stack
would carry fold k's labels, through the other folds' models.
"""

import pandas as pd

from riskfold.combine.combiners import stack_members
from riskfold.combine.quoting import quote
from riskfold.core import storage
from riskfold.core.codebook import SpansTask
from riskfold.core.errors import Refusal
from riskfold.core.predictions import NO_FOLD, TRANSFER
from riskfold.plan.plan import Plan
from riskfold.systems.base import System
from riskfold.systems.workspace import FROM_TEACHER


def with_transfer_posts(plan: Plan, student: System, fold: int, labelled: pd.DataFrame) -> pd.DataFrame:
    """Add the teacher's answers. A task that it lacks or left unanswered counts as not annotated."""
    for job in plan.teacher_jobs(student.name, fold).values():
        job.require_done()
    answers = {task: _answers(plan, student, fold, task) for task in plan.lineup.taught_tasks(student.name)}
    taught = plan.posts(TRANSFER).assign(fold=NO_FOLD, **answers).dropna(subset=list(answers), how="all")
    if taught.empty:
        raise Refusal(
            f"{student.entry.teacher} answered no transfer post, and so cannot teach {student.name}."
        )
    # The two files can have the same ids.
    taught = taught.rename(index=f"{TRANSFER} {{}}".format)
    posts = pd.concat([labelled.assign(**{FROM_TEACHER: False}), taught.assign(**{FROM_TEACHER: True})])
    for task in student.tasks:
        posts[task] = posts[task].astype(object).where(posts[task].notna(), None)
    return posts


def _answers(plan: Plan, student: System, fold: int, task: str) -> pd.Series:
    """Return the likeliest label, the labels above 0.5, or the phrases."""
    teacher, asked = str(student.entry.teacher), plan.codebook.tasks[task]
    tables = {
        member: storage.read_table(job.table(task), job.digest).assign(fold=fold)
        for member, job in plan.teacher_jobs(student.name, fold).items()
    }
    combiner = plan.lineup.combiner(teacher, task)
    table = combiner.apply(stack_members(tables)) if combiner else tables[teacher]
    if isinstance(asked, SpansTask):
        return quote(table, asked, min_votes=1)
    return plan.study.decisions.as_given(asked).apply(table)
