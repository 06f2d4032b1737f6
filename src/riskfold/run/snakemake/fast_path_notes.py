"""What a run says of the fast paths as it ends. On a cluster, the jobs' own logs are seldom read."""

from collections.abc import Iterable, Iterator

from riskfold.llm.fast.comparison import TrialComparison
from riskfold.store.job import Job
from riskfold.systems.workspace import FAST_PATHS


def fast_path_notes(jobs: Iterable[Job]) -> Iterator[str]:
    """Yield a line for each job that gave them up, and for each comparison of a smoke test."""
    for job in jobs:
        outcome = job.result.record.get(FAST_PATHS, {})
        if problem := outcome.get("problem"):
            yield f"{job.name} used stock transformers, which is slower: the fast paths {problem}."
        elif job.name.startswith("smoke/"):
            for name, check in outcome.get("checks", {}).items():
                yield f"{job.name}: {TrialComparison(**check).agreement(name)}"
