"""Files whose columns have types, and can have names for their codes: Parquet, Arrow, Stata and SPSS."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BytesIO
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat

from riskfold.core.codebook import NOT_ANNOTATED

ERRORS = (pa.ArrowException, json.JSONDecodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
# Refuses too many rows, columns or unpacked bytes, before they are read.
CheckLimits = Callable[[int, int, int], None]


class Columns(NamedTuple):
    """A table by columns."""

    names: list[str]
    values: Iterable[list[Any]]
    # By column: the name of each code.
    value_labels: Mapping[str, Mapping[Any, str]]


def read_parquet(content: bytes, check: CheckLimits) -> Columns:
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    check(file.metadata.num_rows, file.metadata.num_columns, sum(group.total_byte_size for group in groups))
    return _columns(file.read())


def read_arrow(content: bytes, check: CheckLimits) -> Columns:
    """A Feather file, or the stream that `datasets` saves to disk."""
    if content.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(content)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(content)
    kept, rows, size = [], 0, 0
    for batch in batches:
        kept.append(batch)
        check(rows := rows + batch.num_rows, batch.num_columns, size := size + batch.nbytes)
    return _columns(pa.Table.from_batches(kept, reader.schema))


def _columns(table: pa.Table) -> Columns:
    values = (column.to_pylist() for column in table.columns)
    return Columns(table.column_names, values, dict(class_labels(table.schema)))


def class_labels(schema: pa.Schema) -> Iterator[tuple[str, dict[int, str]]]:
    """Each column that Hugging Face's `datasets` calls a `ClassLabel` or a list of them, with its names."""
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


def read_stata(content: bytes, check: CheckLimits) -> Columns:
    return _read_with(pyreadstat.read_dta, content, check)


def read_spss(content: bytes, check: CheckLimits) -> Columns:
    return _read_with(pyreadstat.read_sav, content, check)


def _read_with(read: Callable[..., Any], content: bytes, check: CheckLimits) -> Columns:
    """A value that the file declares missing comes as None."""
    _, about = read(BytesIO(content), metadataonly=True, output_format="dict")
    rows = about.number_rows or 0
    check(rows, about.number_columns, rows * sum(about.variable_storage_width.values()))
    columns, about = read(BytesIO(content), output_format="dict")
    return Columns(list(columns), map(list, columns.values()), about.variable_value_labels)
