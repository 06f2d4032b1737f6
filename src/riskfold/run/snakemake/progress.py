"""The lines that tell of a run's jobs. Their number stays small however many jobs there are."""

import math
import re
import textwrap
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from riskfold.run import job_logs
from riskfold.run.attempts import time_of_change
from riskfold.run.job_words import JobWords
from riskfold.run.messages import listed, say

# A run with more jobs lists only about this many, and one after each pause.
LISTED_JOBS, PAUSE_SECONDS = 40, 60
# A silence ends after a fifth of the run's time so far, within these bounds.
SHORTEST_SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 30, 900
# Of warnings that differ only in their numbers, and of failures that have one cause.
LISTED_ALIKE = 3
RECALLED_CAUSES = 5


def read_log(path: str | None) -> str:
    try:
        return Path(path).read_text(errors="replace") if path else ""
    except OSError:
        return ""


def _last_written(log: str | None) -> int | None:
    try:
        return time_of_change(log)
    except OSError:
        return None


class Attempt:
    """One attempt at a job. `log` is None for a user's own rule, whose log riskfold does not read."""

    def __init__(self, words: JobWords, log: str | None) -> None:
        self.words, self.log = words, log
        self.slurm_job: str | None = None
        self.slurm_log: str | None = None
        # Until a cluster job starts, its log is that of an earlier attempt.
        self._earlier_log = _last_written(log)

    @property
    def has_begun(self) -> bool:
        return _last_written(self.log) not in (None, self._earlier_log)

    def logged(self) -> str:
        return read_log(self.log) if self.has_begun else ""

    @property
    def log_paths(self) -> list[str]:
        paths = [self.log if self.has_begun else None, self.slurm_log]
        return [path for path in paths if path and Path(path).exists()]


@dataclass(frozen=True)
class _Failure:
    job: str
    cause: str
    logs: list[str]

    @property
    def details(self) -> list[str]:
        return [textwrap.indent(self.cause, "  "), *(f"  Log: {path}" for path in self.logs)]


class Progress:
    """What has been said of a run's jobs so far. Jobs go by Snakemake's ids."""

    def __init__(self, total: int, lists_jobs: bool, shows_warnings: bool) -> None:
        self._total, self._lists_jobs, self._shows_warnings = total, lists_jobs, shows_warnings
        self._done = self._submitted = 0
        self.running: dict[int, Attempt] = {}
        self._failures: dict[int, _Failure] = {}
        self._causes: Counter[str] = Counter()
        self._notices: set[str] = set()
        self._alike_notices: Counter[str] = Counter()
        self._began = self._last_line = time.monotonic()

    @property
    def has_failures(self) -> bool:
        return bool(self._failures)

    def _say(self, *lines: str) -> None:
        self._last_line = time.monotonic()
        say(*lines)

    def _list(self, line: str, is_due: bool) -> None:
        if self._lists_jobs and (is_due or time.monotonic() - self._last_line >= PAUSE_SECONDS):
            self._say(line)

    def submitted(self, job: int, slurm_job: str, slurm_log: str) -> None:
        attempt = self.running[job]
        attempt.slurm_job, attempt.slurm_log = slurm_job, slurm_log
        self._submitted += 1
        line = f"Submitted SLURM job {slurm_job}: {attempt.words.running}"
        self._list(line, self._submitted <= LISTED_JOBS)

    def finished(self, job: int) -> None:
        attempt = self.running.pop(job)
        self._failures.pop(job, None)
        self._done += 1
        # A user's checkpoint rule can add jobs.
        total = max(self._total, self._done)
        is_due = self._done % math.ceil(total / LISTED_JOBS) == 0 or self._done == total
        self._list(f"[{self._done:>{len(str(total))}}/{total}] {attempt.words.finished}", is_due)
        self._show_notices(attempt)

    def _show_notices(self, attempt: Attempt) -> None:
        for notice in job_logs.notices(attempt.logged()) if self._shows_warnings else ():
            if notice in self._notices:
                continue
            self._notices.add(notice)
            self._alike_notices[kind := re.sub(r"\d+", "0", notice)] += 1
            if self._alike_notices[kind] <= LISTED_ALIKE:
                self._say(f"{notice} (From {attempt.log})" if "\n" not in notice else notice)
            elif self._alike_notices[kind] == LISTED_ALIKE + 1:
                self._say(f"More warnings of this kind are only in the jobs' logs, such as {attempt.log}")

    def failed(self, job: int, cause: str) -> None:
        attempt = self.running.pop(job)
        self._show_notices(attempt)
        failure = self._failures[job] = _Failure(attempt.words.running, cause, attempt.log_paths)
        self._causes[cause] += 1
        if self._causes[cause] == 1:
            self._say(f"Failed: {failure.job}", *failure.details)
        elif self._causes[cause] <= LISTED_ALIKE or time.monotonic() - self._last_line >= PAUSE_SECONDS:
            self._say(f"Failed: {failure.job}", f"  {cause.splitlines()[0]}")

    def retried(self, job: int) -> None:
        if failure := self._failures.get(job):
            self._list(f"Trying again: {failure.job}", self._causes[failure.cause] <= LISTED_ALIKE)

    def end_silence(self) -> None:
        """Say what is running, if nothing has been said for long."""
        now = time.monotonic()
        allowed = min(max(SHORTEST_SILENCE_SECONDS, (now - self._began) / 5), LONGEST_SILENCE_SECONDS)
        if now - self._last_line < allowed or not self.running:
            return
        running = []
        for attempt in self.running.values():
            if attempt.has_begun or not attempt.slurm_job:
                self._show_notices(attempt)
                progress = job_logs.progress(attempt.logged())
                running.append(attempt.words.running + (f" ({progress})" if progress else ""))
        parts = [f"Still {listed(running, 2)}."] if running else []
        if queued := len(self.running) - len(running):
            parts.append(f"Waiting for SLURM to start {queued:,} job(s).")
        self._list(f"{time.strftime('%H:%M')} {' '.join(parts)}", is_due=True)
        self._last_line = now

    def recall_failures(self) -> list[str]:
        """Return the jobs that have failed for good, grouped by their cause."""
        by_cause: dict[str, list[_Failure]] = {}
        for failure in self._failures.values():
            by_cause.setdefault(failure.cause, []).append(failure)
        groups = list(by_cause.values())
        lines = [f"{len(self._failures):,} of {self._total:,} jobs failed, and {self._done:,} finished."]
        for group in groups[:RECALLED_CAUSES]:
            lines += [
                f"Failed: {listed([failure.job for failure in group], LISTED_ALIKE)}",
                *group[0].details,
            ]
        if others := sum(map(len, groups[RECALLED_CAUSES:])):
            lines.append(f"The causes of the other {others:,} failure(s) are printed further up.")
        return lines
