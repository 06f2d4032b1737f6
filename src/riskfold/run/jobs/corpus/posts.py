"""The copy of a file's posts. Unlike a compressed file, it can be read from any post on."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskfold.core import storage
from riskfold.core.checksums import file_checksum
from riskfold.core.errors import Refusal, refusing_full_disk
from riskfold.data.cells.dates import numeric_days, read_dates
from riskfold.data.corpus.batches import first_filled, read_batches, user_columns
from riskfold.data.corpus.rows import Rows, further_role
from riskfold.data.tools.reddit import is_placeholder
from riskfold.plan.corpus import CorpusFile, CorpusPlan, Shard, reading_of
from riskfold.plan.plan import Plan
from riskfold.run.attempts import RUN_VARIABLE, attempt

log = logging.getLogger(__name__)

# The posts that are read, scored and saved at a time. Stored scores are laid out by it.
BATCH_POSTS = 1024
DATE_COLUMNS = ("created_utc", "created_at", "date", "timestamp")
# Enough to count a month's users, and too few to tell who among a site's millions one of them is.
USER_CODES = 2**16
SCHEMA = pa.schema(
    [
        ("row_id", pa.string()),
        ("row", pa.int64()),
        ("text", pa.large_string()),
        ("month", pa.string()),
        ("user_code", pa.int32()),
    ]
)


def run_read(plan: Plan, key: str) -> None:
    corpus = CorpusPlan.of_job(plan)
    file = corpus.files[key]
    job, path, counts = corpus.read_job(file), plan.folder.corpus_posts(key), Counter[str]()
    with attempt(plan.folder, job), refusing_full_disk():
        with storage.atomic(path) as scratch:
            with pq.ParquetWriter(
                scratch, _schema(corpus), compression="zstd", write_page_checksum=True
            ) as writer:
                for table, counted in _tables(corpus, file):
                    writer.write_table(table)
                    counts.update(counted)
            if file_checksum(Path(file.path)) != file.checksum:
                raise Refusal(f"{file.path} has changed since this run began. Run the workflow again.")
        job.write_record([path], is_large=True, run=os.environ.get(RUN_VARIABLE), **counts)
    log.info("%s holds %d posts. %d bad row(s) were dropped.", file.path, counts["posts"], counts["dropped"])


def _schema(corpus: CorpusPlan) -> pa.Schema:
    return pa.schema([*SCHEMA, *((further_role(name), pa.string()) for name in corpus.subgroup_columns)])


def _tables(corpus: CorpusPlan, file: CorpusFile) -> Iterator[tuple[pa.Table, dict[str, int]]]:
    """Yield each batch of the copy, and count its posts, posts with no user, and dropped rows."""
    codebook, columns = reading_of(corpus.plan)
    users, subgroups = user_columns(codebook, columns), corpus.subgroup_columns
    named = corpus.settings.date_column
    dates = list(DATE_COLUMNS) if named is None else [named] if named else []
    has_dates, has_users, filled = False, False, set[str]()
    keep, drops = [*users, *dates, *subgroups], corpus.settings.drop_bad_rows

    def batches() -> Iterator[Rows]:
        return read_batches(Path(file.path), codebook, columns, BATCH_POSTS, keep, drop_bad_rows=drops)

    @cache
    def days_of_file() -> set[str]:
        """Collect the file's dates in a pass of its own. Only those such as 03/04/2021 need it."""
        return {day for rows in batches() for day in numeric_days(first_filled(rows, dates))}

    for rows in batches():
        ids, names = list(rows.frame.index), first_filled(rows, users)
        times = read_dates(first_filled(rows, dates), f"corpus.date_column: {file.path}", days_of_file)
        has_dates, has_users = has_dates or times.notna().any(), has_users or (names != "").any()
        by_subgroup = {name: first_filled(rows, [name]) for name in subgroups}
        for name, values in by_subgroup.items():
            if values.any():
                filled.add(name)
                if values.equals(names) or values.equals(rows.frame["post"].astype(object)):
                    raise Refusal(
                        f"corpus.by: {name!r} holds the users or the posts, and cannot make subgroups."
                    )
        # A post with no user counts as the only one of its writer.
        known = (names != "") & ~names.map(is_placeholder)
        names = names.where(known, file.key + names.index.astype(str))
        cells = [
            ids,
            [rows.numbers[row_id] for row_id in ids],
            [rows.texts[row_id] for row_id in ids],
            pa.array(times.dt.strftime("%Y-%m"), pa.string(), from_pandas=True),
            (pd.util.hash_array(names.to_numpy(dtype=object)) % USER_CODES).astype(np.int32),
            *by_subgroup.values(),
        ]
        counted = {"posts": len(ids), "no_user": int((~known).sum()), "dropped": len(rows.dropped)}
        yield pa.table(cells, schema=_schema(corpus)), counted
    if named and not has_dates:
        raise Refusal(f"corpus.date_column: {file.path} has no column {named!r} with dates in it.")
    if corpus.settings.by and (lacking := set(subgroups) - filled):
        raise Refusal(f"corpus.by: {file.path} has no column {min(lacking)!r} with values in it.")
    if "user" in columns and not has_users:
        raise Refusal(f"corpus.columns.user: {file.path} has no column {columns['user']!r} with users in it.")


def shard_batches(corpus: CorpusPlan, shard: Shard) -> list[pd.DataFrame]:
    """Read a shard's posts. Their index is their position in the file, padded with zeros."""
    job, path = corpus.read_job(shard.file), corpus.folder.corpus_posts(shard.file.key)
    # The whole copy is too large for each of its shards to check. Its pages have checksums of their own.
    if not job.is_done():
        job.require_done()
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            positions = shard.positions(file.metadata.num_rows)
            sizes = np.array([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
            ends = sizes.cumsum()
            groups = np.flatnonzero((ends > positions.start) & (ends - sizes < positions.stop))
            skipped = positions.start - (ends - sizes)[groups[0]]
            table = file.read_row_groups(groups.tolist()).slice(skipped, len(positions))
    except (OSError, pa.ArrowException):
        job.require_done()
        raise
    return in_batches(table.to_pandas().set_axis([f"{position:012}" for position in positions]))


def in_batches(posts: pd.DataFrame) -> list[pd.DataFrame]:
    return [posts.iloc[start : start + BATCH_POSTS] for start in range(0, len(posts), BATCH_POSTS)]


def texts_digest(batches: list[pd.DataFrame]) -> str:
    return storage.digest([storage.digest(batch["text"].to_dict()) for batch in batches])
