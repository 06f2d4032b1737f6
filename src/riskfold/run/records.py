"""What a job stores beside its result."""

import resource
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from riskfold import __version__
from riskfold.plan.job import Job


def job_record(job: Job, seconds: float, libraries: Iterable[str]) -> dict[str, Any]:
    return {
        "settings": job.settings,
        "versions": {"riskfold": __version__} | {library: version(library) for library in libraries},
        "seconds": round(seconds, 1),
        "peak_memory_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
