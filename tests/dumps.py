"""Planted posts as Reddit's dumps hold them."""

import json

import pandas as pd
import zstandard

from riskfold.run.jobs.corpus.answers import run_answer
from riskfold.run.jobs.corpus.posts import run_read
from riskfold.run.jobs.corpus.scores import run_score
from riskfold.run.jobs.corpus.summary import run_summary


def write_dump(path, posts, months):
    """Comments, a line each, in zstd. `months` has one for each post."""
    lines = [
        {"id": post.row_id, "author": post.anon_user_id, "body": post.post}
        | {"created_utc": int(pd.Timestamp(f"{month}-15", tz="UTC").timestamp())}
        for post, month in zip(posts.itertuples(), months, strict=True)
    ]
    path.write_bytes(zstandard.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))


def shard_mb(path, shards):
    """The size that cuts this file into so many shards."""
    return path.stat().st_size / 1e6 / (shards - 0.5)


def run_corpus(corpus):
    """All of its jobs, without Snakemake."""
    corpus.store()
    for key in corpus.files:
        run_read(corpus.plan, key)
    for shard in corpus.shards:
        for name in corpus.tasks_of:
            run_score(corpus.plan, name, shard)
        run_answer(corpus.plan, shard)
    run_summary(corpus.plan)
