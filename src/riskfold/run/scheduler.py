"""Every use of Snakemake's attributes that are not public. They are why its version is bounded."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any


class Scheduler:
    """The running Snakemake, through the object that a Snakefile knows as `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def study_folder(self) -> Path:
        return Path(self._workflow.basedir)

    @property
    def config_files(self) -> list[Path]:
        return list(map(Path, self._workflow.configfiles))

    @property
    def is_dry_run(self) -> bool:
        return bool(self._workflow.output_settings.dryrun)

    @property
    def runs_jobs(self) -> bool:
        """False also for the likes of --lint."""
        return self._workflow.dag_settings is not None and not self.is_dry_run

    @property
    def submits_jobs(self) -> bool:
        return bool(self._workflow.non_local_exec)

    @property
    def default_resources(self) -> dict[str, str]:
        """The profile's, as text."""
        defaults = self._workflow.resource_settings.default_resources
        pairs = (text.split("=", 1) for text in (defaults.args if defaults else []))
        return {key: value.strip("'\"") for key, value in pairs if value != "None"}

    def limit_unless_given(self, resource: str, amount: int) -> None:
        if resource not in self._workflow.global_resources:
            self._workflow.register_resource(resource, amount)

    def force(self, outputs: Iterable[Path]) -> None:
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def planned_jobs(self) -> list[Any]:
        return list(self._workflow.dag.needrun_jobs())

    def forget_params(self, job: Any) -> None:
        self._workflow.persistence.cleanup(job)

    def hand_config_to_jobs(self, path: Path) -> None:
        """Jobs on a cluster parse the workflow again. They then read this file as their config."""
        self._workflow.config_settings.configfiles = [path]
