"""A scored corpus post by post, as a sample of it is drawn and weighed."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from riskfold.core.codebook import ChoiceTask
from riskfold.core.errors import Refusal
from riskfold.data.corpus.matching import NO_MATCH, match_posts
from riskfold.data.faults import MAX_QUOTED_CHARS
from riskfold.plan.corpus import CorpusPlan, Shard
from riskfold.predict.final_system import FinalSystem
from riskfold.study.high_risk import high_risk_labels

# In a shard's index: false for a post that only says [removed]; true if the final system learnt its text.
IS_COUNTED, IS_LEARNT = "is counted", "is learnt"


class Target(NamedTuple):
    """What a prevalence is estimated for: the posts that have any of these labels of a task."""

    task: str
    title: str
    labels: list[str]

    @property
    def column(self) -> str:
        return f"{self.task} score {self.title}"


class ScoredCorpus:
    """Reads one shard at a time. A post goes by its place: its position in the whole corpus."""

    def __init__(self, corpus: CorpusPlan, final: FinalSystem) -> None:
        self.corpus, self.tasks = corpus, final.labelled_tasks
        self.targets = []
        for name, task in self.tasks.items():
            self.targets += [Target(name, label, [label]) for label in task.labels]
            if len(high := high_risk_labels(corpus.plan.study, name, final.codebook.tasks[name])) > 1:
                self.targets.append(Target(name, f"high risk ({', '.join(high)})", high))
        self.columns = [target.column for target in self.targets]
        for shard in corpus.shards.values():
            corpus.answer_job(shard).require_done()

    def answer_column(self, task: str) -> str:
        return f"{task} answer"

    def shards(self) -> Iterator[tuple[Shard, pd.DataFrame]]:
        """Yield each shard's posts by place: its index, each target's score, and each task's answer."""
        folder, start = self.corpus.folder, 0
        for shard in self.corpus.shards.values():
            posts, columns = pq.read_table(folder.corpus_index(shard.name)).to_pandas(), {}
            dataset = pq.read_table(folder.corpus_part(shard.name))
            for name, task in self.tasks.items():
                columns[self.answer_column(name)] = dataset[task.submission_column or name].to_pandas()
            for target in self.targets:
                names = [f"{target.task} p({label})" for label in target.labels]
                # Any score will do for a post with no answer, as the labels correct it.
                stated = dataset.select(names).to_pandas().fillna(0)
                is_choice = isinstance(self.tasks[target.task], ChoiceTask)
                columns[target.column] = stated.sum(axis=1) if is_choice else 1 - (1 - stated).prod(axis=1)
            yield shard, pd.concat([posts, pd.DataFrame(columns)], axis=1).set_axis(posts.index + start)
            start += len(posts)

    def counted(self) -> Iterator[pd.DataFrame]:
        return (posts[posts[IS_COUNTED]] for _, posts in self.shards())

    def locate(self, known: pd.DataFrame) -> pd.DataFrame:
        """Return the corpus's row and `place` for each of these `identities`, under their index."""
        found = pd.concat(
            posts[posts["row_id"].isin(known["row_id"]) | posts["text"].isin(known["text"])]
            for _, posts in self.shards()
        )
        by_id = known["text"].isna()
        if found["row_id"][found["row_id"].duplicated()].isin(known["row_id"][by_id]).any():
            raise Refusal(
                "corpus.labelled: several files of the corpus have its ids. Add the posts' texts to it."
            )
        places = match_posts(found, known, by_id)
        if lacking := list(known["row_id"][places == NO_MATCH]):
            raise Refusal(
                f"corpus.labelled: {len(lacking)} post(s) are not in the corpus, or have another text there. "
                f"The first has the id {lacking[0][:MAX_QUOTED_CHARS]!r}."
            )
        return found.iloc[places].reset_index(names="place").set_axis(known.index)
