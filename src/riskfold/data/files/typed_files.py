"""Parquet, Arrow, Stata and SPSS files, whose columns have types and may have value labels."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat

from riskfold.core.codebook import NOT_ANNOTATED
from riskfold.data.files.grid import RawTable

PARQUET = (".parquet", ".pq")
ERRORS = (pa.ArrowException, json.JSONDecodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
# Refuses too many rows, columns or unpacked bytes, before they are read.
CheckLimits = Callable[[int, int, int], None]


def read_parquet(content: bytes, check: CheckLimits) -> RawTable:
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    check(file.metadata.num_rows, file.metadata.num_columns, sum(group.total_byte_size for group in groups))
    table = file.read()
    return arrow_table(table.schema, table.to_batches())


def read_arrow(content: bytes, check: CheckLimits) -> RawTable:
    """Read a Feather file, or the stream that `datasets` saves to disk."""
    if content.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(content)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(content)
    kept, rows, size = [], 0, 0
    for batch in batches:
        kept.append(batch)
        check(rows := rows + batch.num_rows, batch.num_columns, size := size + batch.nbytes)
    return arrow_table(reader.schema, kept)


def arrow_table(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> RawTable:
    rows = (
        row
        for batch in batches
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    )
    return RawTable(schema.names, enumerate(rows, start=1), dict(_class_labels(schema)))


def _class_labels(schema: pa.Schema) -> Iterator[tuple[str, dict[int, str]]]:
    """Yield each column that `datasets` calls a `ClassLabel` or a list of them, with its names."""
    match json.loads((schema.metadata or {}).get(b"huggingface", "{}")):
        case {"info": {"features": dict(features)}}:
            for column, feature in features.items():
                match feature:
                    case (
                        {"names": list(names)}
                        | {"feature": {"names": list(names)}}
                        | [{"names": list(names)}]
                    ):
                        yield column, {-1: NOT_ANNOTATED, **dict(enumerate(names))}


def _read_statistical(read: Callable[..., Any], content: bytes, check: CheckLimits) -> RawTable:
    """Read a Stata or SPSS file. A value that it declares missing comes as None."""
    _, about = read(BytesIO(content), metadataonly=True, output_format="dict")
    rows = about.number_rows or 0
    check(rows, about.number_columns, rows * sum(about.variable_storage_width.values()))
    columns, about = read(BytesIO(content), output_format="dict")
    rows_read = enumerate(zip(*columns.values(), strict=True), start=1)
    return RawTable(list(columns), rows_read, about.variable_value_labels)


# By suffix.
READERS: dict[str, Callable[[bytes, CheckLimits], RawTable]] = {
    **dict.fromkeys(PARQUET, read_parquet),
    **dict.fromkeys([".arrow", ".feather"], read_arrow),
    **dict.fromkeys([".sav", ".zsav"], partial(_read_statistical, pyreadstat.read_sav)),
    ".dta": partial(_read_statistical, pyreadstat.read_dta),
}
