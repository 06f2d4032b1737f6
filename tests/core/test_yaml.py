"""What YAML would silently read as another value."""

import re

import pytest

from riskfold.core.errors import Refusal
from riskfold.core.schema import read_yaml


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("revision: 0123456", "42798"),
        ("seed: 042", "34"),
        ("values: {010: low}", "8"),
        ("name: 0x1f", "31"),
        ("names: [0b11]", "3"),
        ("max_minutes: 1:30", "90"),
        ("revision: 1.10", "1.1"),
        ("slurm_account: 2024_01", "202401"),
        ("slurm_partition: no", "False"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_line(tmp_path, line, value):
    (path := tmp_path / "config.yaml").write_text(f"a: 1\n{line}\n")
    with pytest.raises(
        Refusal, match=rf"(?s)YAML reads \S+ as {re.escape(value)}\. Put it in quotes.*line 2"
    ):
        read_yaml(path)


def test_plain_numbers_and_quoted_text_are_read(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        "revision: '0123'\nmodel: 1234\na: [0, 0.10, 1_000, 1.0e-4, 089]"
    )
    assert read_yaml(path) == {"revision": "0123", "model": 1234, "a": [0, 0.1, 1000, 1e-4, "089"]}
