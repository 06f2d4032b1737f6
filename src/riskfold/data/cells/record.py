"""One row of a file, once its cells are read."""

import unicodedata
from dataclasses import dataclass, field
from typing import Any

from riskfold.data.faults import Fault


def pairing_key(post: str) -> str:
    """A text that is equal for copies of a post in two files, whatever their white space."""
    return " ".join(unicodedata.normalize("NFC", post).split())


@dataclass
class Record:
    """One row of a file, read."""

    # As a spreadsheet program shows it.
    number: int
    # Among the rows that are not empty, from 1.
    position: int
    # By role. In a file without ids, `row_id` is the position.
    values: dict[str, Any]
    # The post as written, which offsets count in.
    text: str | None = None
    faults: list[Fault] = field(default_factory=list)

    def key(self, role: str) -> str | None:
        """What pairs it with other rows, by `row_id`, `post` or `position`. None if that was unreadable."""
        if role == "position":
            return str(self.position)
        value = self.values.get(role)
        return pairing_key(value) if value and role == "post" else value
