"""Snakemake's attributes that are not public. They bound its version."""

import argparse
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from subprocess import CalledProcessError
from types import SimpleNamespace
from typing import Any


def forbid_retries(job: Any) -> None:
    # Not `attempt`: setting that would change the resources that Snakemake is about to give back.
    job._attempt = job.restart_times + 1


class Scheduler:
    """The running Snakemake, through the object that a Snakefile knows as `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._cached_outputs: set[str] = set()

    @property
    def is_main_process(self) -> bool:
        """False in a cluster job, which parses the workflow again."""
        return bool(self._workflow.is_main_process)

    @property
    def study_folder(self) -> Path:
        return Path(self._workflow.basedir)

    @property
    def config_files(self) -> list[Path]:
        return list(map(Path, self._workflow.configfiles))

    @property
    def profile_files(self) -> list[Path]:
        """The YAML files of the profiles that the command names. Snakemake keeps only their values."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--profile", "--workflow-profile", action="append", default=[])
        names = [*parser.parse_known_args()[0].profile, os.environ.get("SNAKEMAKE_PROFILE")]
        homes = [Path(), Path("profiles"), Path.home() / ".config" / "snakemake"]
        places = [home / name for name in filter(None, names) for home in homes]
        return [file for place in places for file in (place, place / "config.yaml") if file.is_file()]

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.output_settings.dryrun)

    @property
    def asks_for_own_output(self) -> bool:
        """Whether the command line asks for details of Snakemake's usual output."""
        asked = self._workflow.output_settings
        return bool(asked.verbose or asked.printshellcmds or asked.debug_dag or asked.show_failed_logs)

    def is_quiet_about(self, topic: str) -> bool:
        """Return whether `--quiet` names this topic, or `all`."""
        return any(str(named) in (topic, "all") for named in self._workflow.output_settings.quiet or ())

    @property
    def log_files(self) -> list[str]:
        return list(self._workflow.logger_manager.get_logfile())

    @property
    def runs_jobs(self) -> bool:
        """False also for the likes of --lint."""
        return self._workflow.dag_settings is not None and not self.is_dry_run

    @property
    def executes(self) -> bool:
        """As `runs_jobs`, but known only once the graph is built, and false for --summary and --touch too."""
        return self._workflow.executor_plugin is not None and not (self.is_dry_run or self._workflow.touch)

    @property
    def submits_jobs(self) -> bool:
        return bool(self._workflow.non_local_exec)

    @property
    def executor_module(self) -> str | None:
        """The name of the module that will run the jobs. It is known once the graph is built."""
        plugin = self._workflow.executor_plugin
        return plugin and plugin.executor.__module__

    @property
    def executor(self) -> Any:
        return self._workflow.scheduler._executor

    @property
    def default_resources(self) -> dict[str, str]:
        """The profile's, as text."""
        defaults = self._workflow.resource_settings.default_resources
        pairs = (text.split("=", 1) for text in (defaults.args if defaults else []))
        return {key: re.sub(r"^(['\"])(.*)\1$", r"\2", value) for key, value in pairs if value != "None"}

    def limit_unless_given(self, resource: str, amount: int) -> None:
        if resource not in self._workflow.global_resources:
            self._workflow.register_resource(resource, amount)

    def cores_for_each(self, resource: str) -> int | None:
        """Share this machine's cores among the jobs that may hold a resource at once. None on a cluster."""
        limits = self._workflow.global_resources
        if self.submits_jobs or not self.is_main_process or not limits["_cores"].value:
            return None
        return max(1, int(limits["_cores"].value // max(1, limits[resource].value)))

    def force(self, outputs: Iterable[Path]) -> None:
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def planned_jobs(self) -> list[Any]:
        return list(self._workflow.dag.needrun_jobs())

    def jobs_by_id(self) -> dict[int, Any]:
        return {job.jobid: job for job in self._workflow.dag.jobs}

    def keep_one_timer(self) -> None:
        """Make each wake-up of the scheduling loop cancel the one before it.

        Snakemake's rate limiter starts a timer at every pass, and every timer causes a pass. So each job
        that ends would add one pass per second, and each pass looks at the inputs of all ready jobs.
        """
        scheduler, timers = self._workflow.scheduler, list[threading.Timer]()

        def wake_after(seconds: float) -> None:
            if timers:
                timers.pop().cancel()
            timer = threading.Timer(seconds, scheduler._open_jobs.release)
            timer.daemon = True
            timer.start()
            timers.append(timer)

        scheduler._schedule_reevalutation = wake_after

    def has_local_rule(self, job: Any) -> bool:
        """Return whether the job would stay on the submit host of a cluster."""
        return job.rule.name in self._workflow._localrules

    def run_local_jobs_by(self, runner: Callable[[Any], Callable[[], None] | None]) -> None:
        """Replace the shell command of each job on this machine by any function that `runner` gives."""
        workflow = self._workflow
        # Then a job's command runs in other software than Snakemake's own.
        if workflow.deployment_settings.deployment_method or workflow.globals["shell"]._process_prefix:
            return
        executor = workflow.scheduler._local_executor or self.executor
        if not (run_as_usual := getattr(executor, "cached_or_run", None)):
            return

        def run(job: Any, usual: Callable[..., None], *arguments: Any) -> None:
            if not (instead := runner(job)):
                return run_as_usual(job, usual, *arguments)
            try:
                return run_as_usual(job, instead)
            except CalledProcessError as error:
                # Snakemake would print any other error with its traceback.
                raise workflow.globals["WorkflowError"](str(error)) from None

        executor.cached_or_run = run

    def silence_local_jobs(self, is_silent: Callable[[Any], bool]) -> None:
        """Discard what the shell commands of these jobs print on this machine. Their logs keep it."""
        executor = self._workflow.scheduler._local_executor or self.executor
        if not (run_as_usual := getattr(executor, "cached_or_run", None)):
            return
        shell = vars(sys.modules["snakemake.shell"])
        usual, discarded = shell["STDOUT"] or sys.stdout, os.open(os.devnull, os.O_WRONLY)
        # Each job starts its command in a thread of its own.
        thread = threading.local()

        def run(job: Any, *arguments: Any) -> None:
            thread.is_silent = is_silent(job)
            run_as_usual(job, *arguments)

        def descriptor() -> int:
            return discarded if getattr(thread, "is_silent", False) else usual.fileno()

        shell["STDOUT"], executor.cached_or_run = SimpleNamespace(fileno=descriptor), run

    def before_deleting_outputs(self, notify: Callable[[list[Path]], None]) -> None:
        """Call `notify` before Snakemake deletes a starting job's outputs, maybe days into the run."""
        for job_type in {type(job) for job in self.planned_jobs()}:

            async def notify_first(job: Any, delete: Any = job_type.remove_existing_output) -> None:
                notify(list(map(Path, job.output)))
                await delete(job)

            job_type.remove_existing_output = notify_first

    def mark_cached(self, output: Path) -> None:
        """Skip this output's job, whatever times and params say, unless it or an input is forced."""
        self._cached_outputs.add(str(output))

    def skip_cached_jobs(self, when_decided: Callable[[], None]) -> None:
        """Show cached jobs as finished while Snakemake decides what to run. The graph must exist."""
        dag = self._workflow.dag
        decide = dag.update_needrun

        async def decide_the_rest(**options: Any) -> None:
            cached = self._cached_jobs()
            dag._finished |= cached
            await decide(**options)
            dag._finished -= cached
            dag._len -= len(cached)
            when_decided()

        dag.update_needrun = decide_the_rest

    def _cached_jobs(self) -> set[Any]:
        dag, cached = self._workflow.dag, set[Any]()
        for job in (job for level in dag.toposorted() for job in level):
            is_forced = job.rule in dag.forcerules or not dag.forcefiles.isdisjoint(job.output)
            is_marked = not self._cached_outputs.isdisjoint(job.output) and job not in dag._finished
            if is_marked and not is_forced and cached.issuperset(dag._dependencies[job]):
                cached.add(job)
        return cached

    @property
    def is_locked(self) -> bool:
        """Whether another Snakemake uses these files."""
        return bool(self._workflow.persistence.locked)

    def hand_config_to_jobs(self, path: Path) -> None:
        """Make cluster jobs, which parse the workflow again, read this file as their config."""
        self._workflow.config_settings.configfiles = [path]
