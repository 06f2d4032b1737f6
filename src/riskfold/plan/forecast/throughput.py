"""How fast a backbone has worked so far, from the records of finished jobs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from riskfold.core import storage
from riskfold.core.recipes import BackboneSettings
from riskfold.plan.plan import Plan
from riskfold.systems.pretrained import Pretrained


def on_gpu(record: dict[str, Any]) -> bool:
    return record.get("peak_gpu_memory_bytes") is not None


@dataclass(frozen=True)
class Throughput:
    """The records of a backbone's finished jobs and of its smoke test, all from one kind of device."""

    jobs: list[dict[str, Any]]
    smoke: list[dict[str, Any]]

    @classmethod
    def of(cls, plan: Plan, system: Pretrained) -> "Throughput":
        settings, folder = system.backbone_settings, plan.folder
        smoke = folder.smoke(system.backbone) if system.traits.prompted else folder.system_smoke(system.name)
        paths = [path for path in [*_record_paths(plan, system), smoke] if path.exists()]
        records = {
            path: storage.read_record(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime)
        }
        records = {path: record for path, record in records.items() if _applies(record, settings)}
        devices = [record["device"] for record in records.values()]
        newest = {path: record for path, record in records.items() if record["device"] == devices[-1]}
        of_smoke = [newest.pop(smoke)] if smoke in newest else []
        return cls(list(newest.values()), of_smoke)

    @property
    def any_record(self) -> dict[str, Any]:
        return next(iter([*self.jobs, *self.smoke]), {})

    @property
    def load_seconds(self) -> float:
        return fmean([record["speed"]["load_seconds"] for record in self.jobs or self.smoke] or [0])

    def tokens_per_second(self, work: str) -> tuple[float, str] | None:
        """Return the rate and its source. Real jobs come first, as smoke takes the longest examples."""
        for source, records in (("jobs", self.jobs), ("smoke", self.smoke)):
            spans = [record["speed"]["work"][work] for record in records if work in record["speed"]["work"]]
            if spans:
                return sum(span["tokens"] for span in spans) / sum(span["seconds"] for span in spans), source
        return None


def _record_paths(plan: Plan, system: Pretrained) -> Iterator[Path]:
    if system.traits.reads_once:
        yield from (job.output for job in plan.reading_jobs(system.name))
        return
    # Systems that prompt one backbone all work alike.
    prompted = [other.name for other in plan.lineup.systems_on(system.backbone) if other.traits.prompted]
    for name in prompted if system.traits.prompted else [system.name]:
        yield from (job.output for job in plan.train_jobs(name))
        for split in plan.splits(name):
            yield from (job.table(job.tasks[0]) for job in plan.prediction_jobs(name, split))


def _applies(record: dict[str, Any], settings: BackboneSettings) -> bool:
    if record.get("speed", {}).get("backbone") != settings.speed_identity():
        return False
    return settings.device in ("auto", "cuda" if on_gpu(record) else "cpu")
