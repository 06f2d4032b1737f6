"""`riskfold.Predictor`: a final system on posts that are in memory."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal, Self

import pandas as pd
import pyarrow as pa

from riskfold.api.loading import load_final_system
from riskfold.core.errors import Refusal
from riskfold.predict.answering import FinalScorer, check_systems, decide
from riskfold.predict.final_system import FinalSystem
from riskfold.predict.output import Summary


class Predictor:
    """A study's final system, ready for new posts. For research only: decide nothing about a person by it."""

    def __init__(self, final: FinalSystem, scorer: FinalScorer) -> None:
        self._final, self._scorer = final, scorer
        self._typical = cache(final.typical)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        models: Mapping[str, str | Path] | None = None,
        *,
        device: Literal["auto", "cuda", "cpu"] | None = None,
        allow_sending_posts: bool = False,
        replies: str | Path | None = None,
    ) -> Self:
        """Load a bundle, or the results folder of a finished study.

        `models` says where local backbones are now, by their names in the study. `replies` is the folder that
        keeps a hosted model's replies, which can quote posts.
        """
        moved = {name: Path(path).expanduser() for name, path in (models or {}).items()}
        final = load_final_system(Path(folder).expanduser(), moved)
        check_systems(final, allow_sending_posts=allow_sending_posts)
        if replies is None and (hosted := [system.name for system in final.systems if system.host]):
            raise Refusal(f"{hosted[0]} is a hosted model. Give `replies`, a folder to keep its replies in.")
        return cls(final, FinalScorer(final, device, Path(replies).expanduser() if replies else None))

    def predict(
        self, texts: "Iterable[str] | Mapping[str, str] | pd.Series", *, quotes: bool = False
    ) -> pd.DataFrame:
        """Return the columns of `riskfold predict`, with a row for each text. Each is decided alone.

        The index is that of a Series, the keys of a mapping, or else the positions from 0. With `quotes`, a
        probe adds the sentence that most supports each label that a text got.
        """
        if isinstance(texts, str | bytes | pd.DataFrame):
            raise Refusal(f"Give a list or a column of texts, not one {type(texts).__name__}.")
        if not isinstance(texts, pd.Series):
            texts = pd.Series(dict(texts) if isinstance(texts, Mapping) else list(texts), dtype=object)
        if texts.empty:
            raise Refusal("There is no text to predict.")
        for position, text in enumerate(texts):
            if not isinstance(text, str) or not text.strip():
                raise Refusal(f"The text at position {position} is empty, or is no text.")
        numbered, tables = ((str(position), text) for position, text in enumerate(texts)), []
        typical, summary = self._typical(), Summary()
        while batch := dict(islice(numbered, self._final.batch_size)):
            predicted = decide(self._final, self._scorer.score(batch), batch)
            if quotes:
                self._scorer.add_quotes(predicted, batch)
            tables.append(predicted.table)
            summary += predicted.summary(typical)
        cautions = [note for note in summary.notes if note.startswith("Warning: ")]
        if not self._final.study.has_labels:
            cautions += self._final.notes
        if typical:
            cautions += typical.length_warnings(Counter(len(text.strip()) for text in texts))
            cautions += typical.flag_warnings(summary.flagged, summary.answered)
        for caution in cautions:
            warnings.warn(caution.removeprefix("Warning: "), stacklevel=2)
        table = pa.concat_tables(tables).drop_columns("row_id")
        frame = table.to_pandas()
        for field in table.schema:
            # pandas would make arrays of them.
            if pa.types.is_list(field.type):
                frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
        return frame.set_axis(texts.index)

    def answer_batch(self, posts: Mapping[str, str]) -> pa.Table:
        """Return the table that `riskfold predict` writes for these posts. All batches have one schema."""
        return decide(self._final, self._scorer.score(posts), posts).table
