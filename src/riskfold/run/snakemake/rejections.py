"""What it means when `sbatch` rejects a job."""

import re
from enum import Enum, auto

# In the SLURM plugin's message about a job that was never queued.
SBATCH_ERROR = re.compile(r"sbatch failed\. The error message was '(.*?)'\.\n +sbatch call", re.DOTALL)


class Rejection(Enum):
    """Whether the same request can succeed later."""

    LASTING = auto()
    PASSING = auto()
    # It passes as the user's jobs end. With none, it is how sites bar an account.
    USERS_LIMIT = auto()
    UNKNOWN = auto()


# From SLURM's error messages and its codes for a job's reason. The first match counts.
SIGNS = {
    Rejection.LASTING: re.compile(
        r"invalid|unrecognized option|not permitted|permission denied|configuration is not available"
        r"|can ?not be satisfied|Max\w*Per(Job|Node)|QOSMin",
        re.IGNORECASE,
    ),
    Rejection.USERS_LIMIT: re.compile(r"AssocMaxSubmitJob|MaxSubmitJobPerUser"),
    Rejection.PASSING: re.compile(
        r"SubmitJob|temporarily|unable to contact|timed out|connection (refused|reset)|zero bytes|standby"
        r"|(inactive|down) or drain",
        re.IGNORECASE,
    ),
}


def sbatch_error(message: str) -> str:
    """Return what sbatch said, on one line, or else the plugin's whole message."""
    found = SBATCH_ERROR.search(message)
    return " ".join((found[1] if found else message).replace("sbatch: error:", "").split())


def classify(error: str) -> Rejection:
    return next((kind for kind, sign in SIGNS.items() if sign.search(error)), Rejection.UNKNOWN)
