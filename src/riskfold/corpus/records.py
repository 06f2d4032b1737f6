"""Jobs whose files are too large to read at every start of Snakemake."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from riskfold.core import storage
from riskfold.core.checksums import checksums, first_mismatch
from riskfold.run.attempts import RUN_VARIABLE
from riskfold.store.job import Job
from riskfold.store.result import Finding


class RecordedJob(Job):
    """A job whose output is a small record of its other files. It is written last."""

    def write_record(self, files: Iterable[Path], **details: Any) -> None:
        home = self.output.parent
        expected = checksums(files, home)
        stamps = {name: _stamp(home / name) for name in expected}
        run = os.environ.get(RUN_VARIABLE)
        storage.write_record(self.output, self.digest, run=run, files=expected, stamps=stamps, **details)

    def inspect(self, *, fresh: bool = False) -> Finding:
        """Without `fresh`, only a file whose size or time has changed is read."""
        record, home = storage.read_record(self.output), self.output.parent
        if not record:
            return Finding("damaged" if self.output.exists() else "missing", self.output)
        if record["digest"] != self.digest:
            return Finding("other", self.output)
        touched = {
            name: checksum
            for name, checksum in record["files"].items()
            if fresh or _stamp(home / name) != record["stamps"][name]
        }
        if wrong := first_mismatch(touched, home, fresh=fresh):
            return Finding("damaged" if wrong.exists() else "missing", wrong)
        return Finding("intact", self.output)

    def require_done(self) -> None:
        # Damage that keeps a file's size and time is seen only here, so the next run must be told of it.
        if (finding := self.inspect(fresh=True)).state == "damaged":
            os.utime(finding.path)
        if finding.state != "intact":
            super().require_done()


def _stamp(path: Path) -> list[int] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
