"""`riskfold.Predictor`: a final system on posts that are in memory."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from riskfold.api.loading import load_final_system
from riskfold.core.errors import WARNING, Refusal
from riskfold.core.timelines import PLACE, timelines_of
from riskfold.data.cells.record import user_key
from riskfold.data.tools.reddit import is_placeholder
from riskfold.predict.answering import FinalScorer, check_systems, decide, word_weighing_systems
from riskfold.predict.final_system import FinalSystem
from riskfold.predict.output import Summary, Users
from riskfold.predict.users import whole_users


def _user_key(name: Hashable, position: int) -> Hashable:
    """Return what a user's texts share, as in a file. Deleted accounts are not one writer."""
    if not isinstance(name, str):
        return name
    return ("nameless", position) if is_placeholder(name) or not name.strip() else user_key(name)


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
        self,
        texts: "Iterable[str] | Mapping[str, str] | pd.Series",
        *,
        users: Iterable[Hashable] | None = None,
        quotes: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return the columns of `riskfold predict`, with a row for each text. Each is decided alone.

        The index is that of a Series, the keys of a mapping, or else the positions from 0. With `quotes`, a
        probe adds the sentence that most supports each label that a text got. With `explain`, a TF-IDF
        system adds the words that weighed most for each such label.

        A task of users needs each text's writer, as `users`. If all tasks are, the result has a row for each
        user, and is indexed by them.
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
        if explain:
            word_weighing_systems(self._final)
        posts, names = self._numbered(texts, users)
        typical, summary, tables = self._typical(), Summary(), []
        for frame in whole_users(posts, self._final.batch_size):
            batch, timelines = frame["post"].to_dict(), timelines_of(frame)
            scores = self._scorer.score(batch, timelines=timelines)
            predicted = decide(self._final, scores, batch, users=Users(timelines, None))
            if quotes:
                self._scorer.add_quotes(predicted, batch)
            if explain:
                self._scorer.add_words(predicted, batch)
            tables.append(predicted.table)
            summary += predicted.summary(typical)
        cautions = [note for note in summary.notes if note.startswith(WARNING)]
        if not self._final.study.has_labels:
            cautions += self._final.notes
        if typical:
            cautions += typical.length_warnings(Counter(len(text.strip()) for text in texts))
            cautions += typical.flag_warnings(summary.flagged, summary.answered)
        for caution in cautions:
            warnings.warn(caution.removeprefix(WARNING), stacklevel=2)
        table = pa.concat_tables(tables)
        positions = np.array(table["row_id"].to_pylist(), int)
        table = table.drop_columns("row_id")
        frame = table.to_pandas()
        for field in table.schema:
            # pandas would make arrays of them.
            if pa.types.is_list(field.type):
                frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
        if self._final.codebook.are_of_users(self._final.rules):
            of_rows = posts["user"].to_numpy()[positions]
            return frame.iloc[of_rows.argsort()].set_axis(names[~posts["user"].duplicated().to_numpy()])
        return frame.iloc[positions.argsort()].set_axis(texts.index)

    def _numbered(self, texts: pd.Series, users: Iterable[Hashable] | None) -> tuple[pd.DataFrame, pd.Index]:
        """Return the texts as a table of posts whose ids are their positions, and each one's user."""
        # Half of an emoji, as a cut JSON string can end in, becomes "?" here as in a file.
        whole = [text.encode(errors="replace").decode() for text in texts]
        posts = pd.DataFrame({"post": whole}, list(map(str, range(len(texts)))))
        if not self._final.user_tasks:
            return posts.assign(user=range(len(posts))), texts.index
        if isinstance(users, pd.Series) and not users.index.equals(texts.index):
            raise Refusal("users: it has another index than the texts. Take both from one table.")
        names = pd.Index(
            [] if users is None or isinstance(users, str) else list(users), name="user", tupleize_cols=False
        )
        if len(names) != len(texts) or names.hasnans:
            raise Refusal(
                f"{self._final.user_tasks[0]} is a task of users. Give each text's writer, as `users`."
            )
        keys = pd.Series([_user_key(name, position) for position, name in enumerate(names)], dtype=object)
        return posts.assign(user=keys.factorize()[0], **{PLACE: range(len(posts))}), names

    def answer_batch(self, posts: Mapping[str, str]) -> pa.Table:
        """Return the table that `riskfold predict` writes for these posts. All batches have one schema."""
        if self._final.user_tasks:
            raise Refusal(f"{self._final.user_tasks[0]} is a task of users. Call `predict`, with `users`.")
        return decide(self._final, self._scorer.score(posts), posts).table
