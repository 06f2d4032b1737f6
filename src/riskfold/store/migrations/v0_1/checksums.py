"""The results of 0.1 hold no checksums. The migration records them in a file beside each kept result."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core import storage
from riskfold.core.checksums import first_mismatch
from riskfold.store.folder import TRAINING_RECORD


def first_unsound_file(
    home: Path, files: Sequence[Path], checksum_file: Path | None, run_id: str, *, fresh: bool
) -> Path | None:
    """Find a file that differs from its recorded checksum or, before the migration, that does not open."""
    if checksum_file and (recorded := storage.read_record(checksum_file)):
        # 0.1 ran equal jobs once for each of their names.
        expected = recorded["by_identity"].get(run_id)
        return first_mismatch(expected, home, fresh=fresh) if expected else files[-1]
    if files[-1].name == TRAINING_RECORD and not any(path.suffix == ".safetensors" for path in files):
        return home / storage.ADAPTER_FILES[1]
    return next((path for path in files if not _opens(path)), None)


def _opens(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".parquet" and "probability" in (table := pq.read_table(path)).column_names:
            return bool(table["probability"].to_pandas().dropna().between(0, 1).all())
    except PermissionError:
        raise
    except (SafetensorError, pa.ArrowException, OSError):
        return False
    return True
