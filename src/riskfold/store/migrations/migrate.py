"""The first run in a results folder migrates it, once. Until then, its results are read as they are."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.checksums import checksums
from riskfold.store.folder import ResultsFolder
from riskfold.store.result import Result
from riskfold.study.releases import EARLIER_RELEASES


def plan_files(folder: ResultsFolder) -> Iterator[tuple[Path, str, dict[str, Any]]]:
    """Yield each stored plan's path, release and content, the latest first."""
    for path in sorted(folder.plans.glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(ValueError):
            stored = json.loads(path.read_bytes())
            yield path, stored.get("riskfold", EARLIER_RELEASES[0]), stored


def plans_of_earlier_releases(folder: ResultsFolder) -> set[Path]:
    """List the plans that must stay, as they show that a result has the defaults of its own release."""
    return {path for path, release, _ in plan_files(folder) if release in EARLIER_RELEASES}


def was_upgraded(folder: ResultsFolder) -> bool:
    """Return whether an earlier release has run in this folder. A new study needs no correction."""
    return bool(storage.read_record(folder.migration).get("upgraded") or plans_of_earlier_releases(folder))


def migrate(folder: ResultsFolder, shown: Sequence[Result]) -> None:
    """Record the checksums of the sound results that hold none, and then that this has been done."""
    if storage.read_record(folder.migration):
        return
    unsealed = [result for result in shown if not result.record.get(storage.SEALED) and result.is_done()]
    for result in unsealed:
        assert result.checksum_file
        if not storage.read_record(result.checksum_file):
            equals = [other for other in unsealed if other.key == result.key]
            by_run = {other.run_id: checksums(other.files, other.home) for other in equals}
            storage.write_record(result.checksum_file, result.digest, by_identity=by_run)
    storage.write_record(folder.migration, "migration", upgraded=bool(unsealed) or was_upgraded(folder))
