"""The terminal during a run: a handler of Snakemake's log that says in plain words what happens.

A logger plugin would do the same, but it needs a flag or a profile, which a Snakefile cannot set.
The handler that writes Snakemake's log file is left alone.
"""

import logging
import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from riskfold.run.job_words import JobWords
from riskfold.run.messages import say
from riskfold.run.snakemake.failures import EXIT, cause_of_failure
from riskfold.run.snakemake.forks import command_of
from riskfold.run.snakemake.progress import LISTED_JOBS, Attempt, Progress, read_log
from riskfold.run.snakemake.scheduler import Scheduler

LOGGER, STREAM_HANDLER = "snakemake.logging", "DefaultStreamHandler"
HEARTBEAT_SECONDS = 1
# Snakemake gives these messages no event.
NOTHING_TO_DO, LAST_MESSAGE = "Nothing to be done", "Elapsed time"
SUBMITTED = re.compile(r"Job (\d+) has been submitted with SLURM jobid (\S+) \(log: (.*)\)\.")
RETRIED = re.compile(r"Trying to restart job (\d+)\.")
LACKS_OUTPUT = re.compile(r"Job (\d+) +completed successfully, but some output files are missing")
INTERRUPTED = "Terminating processes on user request"
STOPPING = (INTERRUPTED, "Will exit after finishing")
# What explains a wait, or names SLURM's jobs.
INFORMATIVE = (
    *STOPPING,
    *("Creating conda environment", "Pulling singularity image", "Waiting at most", "Submitted array job"),
)
RUN_FAILED = ("Exiting because a job execution failed", "At least one job did not complete successfully")
STATUS_ADVICE = "`riskfold status`, with the same --configfile and --config, shows each system's state."


class Terminal(logging.Handler):
    """Speaks only in a run that executes jobs. A dry run, --summary and the like stay Snakemake's."""

    def __init__(
        self,
        scheduler: Scheduler,
        words_of: Callable[[Sequence[str]], JobWords],
        announce_ending: Callable[[], None],
    ) -> None:
        """`announce_ending` closes a successful run. Snakemake calls no `onsuccess` if it has no job."""
        super().__init__(logging.INFO)
        self._scheduler, self._words_of, self._announce_ending = scheduler, words_of, announce_ending
        logger = logging.getLogger(LOGGER)
        # A logger plugin that writes to the terminal takes this handler's place.
        self._usual = next((handler for handler in logger.handlers if handler.name == STREAM_HANDLER), None)
        # Otherwise Snakemake's output stays, and only the causes of failures and the ending are added.
        self.is_plain = self._usual is not None and not scheduler.asks_for_own_output
        self._progress = Progress(0, lists_jobs=False, shows_warnings=False)
        self._jobs: dict[int, Any] = {}
        # By thread: how the command of the job that it ran has ended.
        self._exits: dict[int | None, str] = {}
        self._forwarded: set[str] = set()
        self._is_stopped = self._is_interrupted = self._has_failed = False
        self._has_ended = threading.Event()
        if scheduler.is_main_process and not scheduler.is_dry_run:
            logger.addHandler(self)
            if self._usual and self.is_plain:
                self._usual.addFilter(self._is_left_to_snakemake)

    @property
    def _shows_messages(self) -> bool:
        return self.is_plain and not self._scheduler.is_quiet_about("all")

    def _is_left_to_snakemake(self, record: logging.LogRecord) -> bool:
        # That banner comes just before Snakemake knows its executor.
        return getattr(record, "event", None) != "workflow_started" and not self._scheduler.executes

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._scheduler.executes:
                self._show(record)
        except Exception:  # raising, as on a closed terminal, would cancel the run's jobs
            self.handleError(record)

    def _show(self, record: logging.LogRecord) -> None:
        fields, message = vars(record), record.getMessage()
        match fields.get("event"):
            case "run_info":
                self._begin()
            case "job_info":
                self._start(fields["jobid"])
            case "job_finished" if fields["job_id"] in self._progress.running:
                self._progress.finished(fields["job_id"])
            case "job_error" if self._is_interrupted:
                # Ctrl-C has ended the job too.
                self._progress.running.pop(fields["jobid"], None)
            case "job_error":
                self._job_failed(record)
            case _ if record.levelno >= logging.WARNING:
                self._warn(record, message)
            case None:
                self._inform(record, message)

    def _begin(self) -> None:
        scheduler = self._scheduler
        # A target such as `all` runs nothing.
        total = sum(not job.is_norun for job in scheduler.planned_jobs())
        lists_jobs = self.is_plain and not scheduler.is_quiet_about("progress")
        self._progress = Progress(total, lists_jobs, self._shows_messages)
        if lists_jobs and total:
            some = " Only some of them are listed here." if total > LISTED_JOBS else ""
            say(f"{total:,} job(s) to run.{some}", *self._full_log())
        threading.Thread(target=self._beat, daemon=True).start()

    def _full_log(self) -> list[str]:
        return [f"Snakemake's full log: {os.path.relpath(path)}" for path in self._scheduler.log_files]

    def _beat(self) -> None:
        assert self.lock
        while not self._has_ended.wait(HEARTBEAT_SECONDS):
            with self.lock:
                self._progress.end_silence()

    def _start(self, job_id: int) -> None:
        if job_id not in self._jobs:
            self._jobs = self._scheduler.jobs_by_id()
        if command := command_of(job := self._jobs[job_id]):
            self._progress.running[job_id] = Attempt(self._words_of(command[0]), command[1])
        elif not job.is_norun:
            values = "".join(f", {name}={value}" for name, value in job.wildcards_dict.items())
            words = JobWords("running", "Ran", f"the rule {job.rule.name}{values}")
            self._progress.running[job_id] = Attempt(words, None)

    def _job_failed(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        if not (attempt := self._progress.running.get(job_id := fields["jobid"])):
            self._forward(record)
        elif attempt.log:
            reported = fields["rule_msg"] or self._exits.pop(record.thread, "")
            slurm_log = read_log(attempt.slurm_log) if attempt.slurm_job else None
            self._progress.failed(job_id, cause_of_failure(attempt.logged(), reported, slurm_log))
        else:
            self._forward(record)
            self._progress.failed(job_id, "Snakemake's message on this rule is printed further up.")

    def _warn(self, record: logging.LogRecord, message: str) -> None:
        if EXIT.search(message):
            # The job's error follows at once, in the same thread.
            self._exits[record.thread] = message
        elif (found := LACKS_OUTPUT.search(message)) and int(found[1]) in self._progress.running:
            self._progress.failed(int(found[1]), message)
        elif any(text in message for text in RUN_FAILED):
            self._has_failed = True
        else:
            self._forward(record)

    def _inform(self, record: logging.LogRecord, message: str) -> None:
        self._is_stopped |= message.startswith(STOPPING)
        self._is_interrupted |= message.startswith(INTERRUPTED)
        if (found := SUBMITTED.match(message)) and int(found[1]) in self._progress.running:
            self._progress.submitted(int(found[1]), found[2], found[3])
        elif found := RETRIED.match(message):
            self._progress.retried(int(found[1]))
        elif message.startswith(NOTHING_TO_DO):
            if self._shows_messages:
                say(f"{NOTHING_TO_DO}: the results that you asked for are up to date.", *self._full_log())
            self._end()
        elif message.startswith(LAST_MESSAGE):
            self._end()
        # The second is a message from the user's own Snakefile.
        elif message.startswith(INFORMATIVE) or not record.filename.endswith(".py"):
            self._forward(record)

    def _forward(self, record: logging.LogRecord) -> None:
        """Print a message as Snakemake would have, but only once."""
        if not (self._usual and self._shows_messages):
            return
        if (text := self._usual.format(record)) not in self._forwarded:
            self._forwarded.add(text)
            say(text)

    def _end(self) -> None:
        self._has_ended.set()
        if self._is_stopped:
            say("", "The run was stopped. Finished jobs are kept: run the same command again to continue.")
        elif self._progress.has_failures:
            say("", *self._progress.recall_failures(), STATUS_ADVICE, *self._full_log())
        elif self._has_failed:
            say("", "The run failed. Snakemake's error is printed further up.", *self._full_log())
        elif not self._scheduler.is_quiet_about("all"):
            self._announce_ending()
