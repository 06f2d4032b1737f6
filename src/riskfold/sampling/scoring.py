"""The final system's scores of the candidates. What a frozen backbone reads of them is kept for the study."""

import copy
from dataclasses import replace

import pandas as pd
from rich.progress import Progress

from riskfold.core.predictions import NO_FOLD
from riskfold.plan.frozen import FrozenTables
from riskfold.plan.plan import Plan
from riskfold.plan.state_batches import with_state_batches
from riskfold.predict.answering import FinalScorer
from riskfold.predict.new_posts import progress_bars
from riskfold.run.final_system import StoredFinalSystem
from riskfold.run.jobs.systems import read_batch

# Stands for the candidates where a plan has its unlabelled posts.
CANDIDATES = "candidates"


def score_candidates(
    final: StoredFinalSystem, posts: pd.Series, device: str | None
) -> dict[str, pd.DataFrame]:
    """Return each task's final prediction table of these texts."""
    with progress_bars() as progress:
        if any(system.traits.reads_once for system in final.systems):
            final = _with_stored_states(final, posts, device, progress)
        scorer, parts = FinalScorer(final, device, None), []
        bar = progress.add_task("Scoring", total=len(posts))
        for start in range(0, len(posts), final.batch_size):
            parts.append(scorer.score(batch := posts.iloc[start : start + final.batch_size].to_dict()).tables)
            progress.advance(bar, len(batch))
    return {task: pd.concat([part[task] for part in parts], ignore_index=True) for task in parts[0]}


def _with_stored_states(
    final: StoredFinalSystem, posts: pd.Series, device: str | None, progress: Progress
) -> StoredFinalSystem:
    """Read the states that no batch holds, and return the final system with the batches that it now has."""
    stored, frozen = final.plan, FrozenTables(final.plan.folder)
    study = stored.study.model_copy(update={"unlabelled": CANDIDATES})
    data = stored.data.model_copy(update={"unlabelled": CANDIDATES})
    plan = with_state_batches(
        Plan(study=study, codebook=stored.codebook, data=data),
        lambda table: posts.to_frame() if table == CANDIDATES else stored.stored(table),
        frozen.add,
    )
    final = copy.copy(final)
    final.plan = plan
    due = {
        job.digest: system
        for system in final.systems
        for job in plan.reading_jobs(system.name, "unlabelled")
        if not job.is_done()
    }
    batches = {name: plan.batches_by_digest[name][0] for name in due}
    total = sum(len(frozen.frame(batch.table)) for batch in batches.values())
    bar = progress.add_task("Reading", total=total, visible=bool(total))
    for name, batch in batches.items():
        system, readers = due[name], plan.lineup.reading_once[due[name].name].readers
        base = final.base_models(system)[list(readers.values()).index(batch.reader)]
        work = final.workspace(system, NO_FOLD, [base])
        work = replace(work, device=device, advance=lambda count: progress.advance(bar, count))
        read_batch(plan, name, frozen.frame(batch.table)["post"], work)
    return final
