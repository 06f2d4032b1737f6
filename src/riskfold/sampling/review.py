"""A blind review: doubtful labels are annotated again, mixed with others and without their first labels."""

import math

import pandas as pd

from riskfold.core.codebook import LabelledTask
from riskfold.core.errors import Refusal, refuse_if_any
from riskfold.core.formulas import unguard
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.data.tools.exports import read_table
from riskfold.plan.plan import Plan
from riskfold.predict.final_system import with_study_columns
from riskfold.sampling.request import Drawn, Request

# Of the posts in a review: random ones, so that being there says little of a label.
OTHERS_SHARE = 1 / 3


def draw_for_review(plan: Plan, request: Request) -> Drawn:
    """Take the first posts that the file lists, such as `private/labels.csv`, and mix random ones in."""
    if request.suggestions:
        raise Refusal("--suggestions: a review is blind, or it would only pull the labels towards the model.")
    tasks = [task for task in plan.lineup.tasks if isinstance(plan.codebook.tasks[task], LabelledTask)]
    if not (plan.study.has_labels and tasks):
        raise Refusal("The study has no labelled choice or checklist to review.")
    posts, listed = plan.posts("heldout")[["post"]], _listed(plan, request)
    refuse_if_any(
        f"{request.file} lists posts that the study does not hold out",
        [repr(row_id[:MAX_QUOTED_CHARS]) for row_id in listed.difference(posts.index)],
    )
    doubtful = posts.loc[listed[: math.ceil(request.count * (1 - OTHERS_SHARE))]]
    others = posts.drop(index=doubtful.index).sort_index()
    others = others.sample(min(request.count - len(doubtful), len(others)), random_state=request.seed)
    notes = [f"{len(doubtful)} of the {len(listed)} listed post(s) are mixed with {len(others)} random ones."]
    return Drawn(pd.concat([doubtful, others]).sample(frac=1, random_state=request.seed), tasks, notes)


def _listed(plan: Plan, request: Request) -> pd.Index:
    """Return the file's ids, each once. If it ranks them within each task, the tasks take turns."""
    known = ["row_id", with_study_columns(plan.codebook, plan.study).columns.row_id]
    sheet = read_table(request.file, {"row_id": known}, plan.codebook, needs_post=False)
    if not (names := sheet.named(known[:1]) or sheet.named(known)):
        raise Refusal(
            f"{request.file} has no column row_id. Give private/labels.csv, or another list of ids."
        )
    ids = pd.Series(sheet.texts(names[0]), dtype=object).map(unguard)
    turns = ids.groupby(pd.Series(sheet.texts(sheet.spelling_of("task")))).cumcount()
    return pd.Index(ids[turns.sort_values(kind="stable").index].drop_duplicates())
