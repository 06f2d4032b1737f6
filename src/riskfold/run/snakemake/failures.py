"""Why a job failed, from its log and from what Snakemake and SLURM say of it."""

import re
import signal

from riskfold.run.job_logs import error_message
from riskfold.run.messages import wrapped
from riskfold.run.snakemake.rejections import SBATCH_ERROR, sbatch_error

# How Python words the end of a job's command. A shell adds 128 to the number of a signal.
EXIT = re.compile(r"riskfold job .*(?:exit status (?P<status>\d+)|died with <Signals\.\w+: (?P<signal>\d+)>)")
SLURM_STATE = re.compile(r"SLURM status is: '(\w+)|did not finish, and is ([\w ]+)")
MORE_MEMORY = "Raise memory_gb under resources, and the profile's max_memory_gb."
STATE_CAUSES = {
    "TIMEOUT": "SLURM stopped the job at its time limit.",
    "OUT_OF_MEMORY": f"SLURM stopped the job because it ran out of memory. {MORE_MEMORY}",
    "CANCELLED": "The job was cancelled, for example by scancel.",
    "PREEMPTED": "SLURM preempted the job, to make room for another one.",
    "NODE_FAIL": "The node that ran the job failed.",
}
KILLED = "The job was killed (SIGKILL). The usual cause is that it ran out of memory."
LAST_LINES, LONGEST_CAUSE = 8, 40


def cause_of_failure(log: str, reported: str, slurm_log: str | None) -> str:
    """Explain a failure. `reported` is Snakemake's message, and `slurm_log` is None for a local job."""
    if SBATCH_ERROR.search(reported):
        return f"SLURM rejected the job: {sbatch_error(reported)}"
    found = SLURM_STATE.search(reported)
    if cause := STATE_CAUSES.get(found[1] or found[2] if found else ""):
        return cause
    if slurm_log and "oom-kill" in slurm_log.replace("_", "-"):
        return STATE_CAUSES["OUT_OF_MEMORY"]
    stopped_by = _signal(f"{reported}\n{slurm_log or ''}")
    if stopped_by == signal.SIGKILL:
        return KILLED if slurm_log is None else f"{KILLED} {MORE_MEMORY}"
    if not stopped_by and (message := error_message(log)):
        return _shortened(message)
    # Snakemake parses the workflow again in a cluster job, and riskfold can refuse there.
    if not log and (refusal := re.search(r"^riskfold: (.*)", slurm_log or "", re.MULTILINE)):
        return refusal[1]
    summary = f"The job was stopped by {stopped_by.name}." if stopped_by else "The job gave no error message."
    if slurm_log is not None:
        # What libraries print may quote posts, and a cluster job's output stays in its files.
        last_lines = re.findall(r"^(?:slurmstepd|srun)\b.*error.*", slurm_log, re.MULTILINE)
        return "\n".join([summary, reported.strip(), *last_lines[-LAST_LINES:]])
    last_lines = [line for line in log.splitlines() if line.strip()][-LAST_LINES:]
    return _shortened("\n".join([f"{summary} Its log ends with:", *last_lines])) if last_lines else summary


def _signal(text: str) -> signal.Signals | None:
    if not (found := EXIT.search(text)):
        return None
    number = int(found["signal"]) if found["signal"] else int(found["status"]) - 128
    return signal.Signals(number) if number in set(signal.Signals) else None


def _shortened(message: str) -> str:
    """Keep both ends of a message that would fill the screen."""
    lines, half = wrapped(message), LONGEST_CAUSE // 2
    if len(lines) <= LONGEST_CAUSE:
        return message
    return "\n".join(
        [*lines[:half], f"... ({len(lines) - 2 * half:,} more lines in the log)", *lines[-half:]]
    )
