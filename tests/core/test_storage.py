import pandas as pd
import pytest

from riskfold.core import storage
from riskfold.core.errors import Refusal


def test_a_stale_damaged_or_newer_table_is_refused(tmp_path):
    path, frame = tmp_path / "t.parquet", pd.DataFrame({"a": [1]})
    storage.write_table(path, frame, "one")
    assert storage.read_table(path, "one").equals(frame)
    with pytest.raises(Refusal, match="stale"):
        storage.read_table(path, "two")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(Refusal, match="damaged"):
        storage.read_table(path, "one")
    storage.write_table(path, frame, "one", format_version=storage.FORMAT_VERSION + 1)
    with pytest.raises(Refusal, match="newer riskfold"):
        storage.read_table(path, "one")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "t.txt"
    path.write_text("old")
    with pytest.raises(UnicodeError):
        storage.write_text(path, "new \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
