"""The folder in which `riskfold predict` saves each batch, so that it can go on after a kill."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from riskfold.core import storage
from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.core.predictions import write_predictions
from riskfold.predict.answering import Scores


class Parts:
    """`<out>.parts/`. Each file in it is whole or absent, has a checksum, and says what it was made from."""

    def __init__(self, out: Path) -> None:
        self.folder = out.with_name(f"{out.name}.parts")
        if self.folder.exists() and not self.folder.is_dir():
            raise Refusal(f"--out: {self.folder} is a file, and is in the way of the folder for batches.")

    def create(self) -> None:
        # Answers can quote posts.
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def answers(self, number: int) -> Path:
        return self.folder / f"batch-{number:06d}.parquet"

    def _scores(self, number: int, task: str) -> Path:
        return self.folder / f"batch-{number:06d}.{task}.scores"

    def write_scores(self, number: int, made_from: str, scores: Scores, codebook: Codebook) -> None:
        cut = {system: sorted(row_ids) for system, row_ids in scores.cut.items()}
        for task, table in scores.tables.items():
            write_predictions(self._scores(number, task), table, codebook.tasks[task], made_from, cut=cut)

    def read_scores(self, number: int, made_from: str, tasks: list[str]) -> Scores | None:
        paths = {task: self._scores(number, task) for task in tasks}
        if not all(storage.is_current(path, made_from) for path in paths.values()):
            return None
        tables: dict[str, pd.DataFrame] = {task: storage.read_table(paths[task], made_from) for task in tasks}
        cut = storage.read_record(paths[tasks[0]])["cut"]
        return Scores(tables, {system: set(row_ids) for system, row_ids in cut.items()})

    def remove(self) -> None:
        """Remove the saved batches, and leave any file that is not ours."""
        patterns = ("batch-[0-9]*.parquet", "batch-[0-9]*.scores", ".batch-[0-9]*.part")
        for path in list(chain.from_iterable(map(self.folder.glob, patterns))):
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()
