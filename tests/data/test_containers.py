"""Compression, layouts of JSON, quoting, encodings, and files whose columns have types."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import zstandard
from invented_posts import LEVELS, POSTS, TABLE, TASKS, TOPICS, assert_all_posts, json_lines, read, save

from riskfold.core.errors import Refusal
from riskfold.data.files import sheets

CSV = TABLE.to_csv(index=False).encode()


def zipped(files):
    with ZipFile(content := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def long_window(content):
    """As `zstd --long=31` writes a stream: its frame asks for 2 GiB."""
    packer = zstandard.ZstdCompressor().compressobj()
    frame = packer.compress(content) + packer.flush()
    return frame[:5] + bytes([(31 - 10) << 3]) + frame[6:]


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: long_window(content[:50]) + long_window(content[50:]),
    "zip": lambda content: zipped({"in/posts.csv": content, "__MACOSX/._posts.csv": "x", "README.txt": "x"}),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_whole_and_within_the_limit(tmp_path, monkeypatch, suffix):
    pack, name = PACKERS[suffix], f"posts.csv.{suffix}"
    assert_all_posts(read(save(tmp_path, name, pack(CSV))))
    with pytest.raises(Refusal, match="Cannot read"):
        read(save(tmp_path, name, pack(CSV)[:-9]))
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 5_000)
    bomb = pack(CSV + b"\n" * 500_000)
    assert len(bomb) < 5_000
    with pytest.raises(Refusal, match="the limit of"):
        read(save(tmp_path, name, bomb))


def test_compression_is_known_by_content(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet.gz", compression="gzip")
    assert_all_posts(read(tmp_path / "a.parquet.gz"))
    assert_all_posts(read(save(tmp_path, "packed.csv", gzip.compress(CSV))))
    skipped_frame = b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0"
    assert_all_posts(read(save(tmp_path, "a.csv.zst", skipped_frame + zstandard.compress(CSV))))


def test_a_dump_needs_no_suffix_of_its_format(tmp_path):
    assert_all_posts(read(save(tmp_path, "RS_2020-01.zst", long_window(json_lines(POSTS).encode()))))


def test_an_archive_of_several_files_needs_one_chosen(tmp_path):
    path = save(tmp_path, "all.zip", zipped({"train.csv": CSV, "test.csv": "post\nOther."}))
    with pytest.raises(Refusal, match=r"reading\.part; choose from: train\.csv, test\.csv"):
        read(path)
    assert_all_posts(read(path, part="train.csv"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_json_layout_of_pandas(tmp_path, orient, indent):
    assert_all_posts(
        read(save(tmp_path, "a.json", pd.DataFrame(POSTS).to_json(orient=orient, indent=indent)))
    )


@pytest.mark.parametrize(
    "text", [json.dumps(pd.DataFrame(POSTS).to_dict("list")), json.dumps({"posts": POSTS}), json_lines(POSTS)]
)
def test_other_json_layouts(tmp_path, text):
    assert_all_posts(read(save(tmp_path, "a.json", text)))


def joined(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def test_quotation_marks_in_unquoted_cells_never_swallow_rows(tmp_path):
    draw = random.Random(0)
    for _ in range(200):
        posts = [
            draw.choice(['"so it goes', 'a 12"', 'the "word" here', '"One" two', "calm"]) for _ in range(6)
        ]
        path = save(tmp_path, "a.tsv", joined([["post", "level"], *([post, "low"] for post in posts)]))
        assert read(path, {"level": TASKS["level"]}).frame["post"].to_list() == posts


def test_rows_that_could_be_one_quoted_cell_need_the_key(tmp_path):
    level = {"level": TASKS["level"]}
    path = save(tmp_path, "a.csv", joined([["post", "level"], ['"One', "low"], ['Two"', "high"]], ","))
    with pytest.raises(Refusal, match=r"row 2: .*reading\.quotes"):
        read(path, level)
    assert read(path, level, quotes="none").frame["post"].to_list() == ['"One', 'Two"']
    assert read(path, level, quotes="doubled").frame["post"].to_list() == ["One,low\nTwo"]


@pytest.mark.parametrize("separator", ["\t", ",", ";", " "])
@pytest.mark.parametrize("row_names", [True, False])
def test_write_table_of_r(tmp_path, separator, row_names):
    rows = [list(TABLE), *map(list, TABLE.rename(lambda i: str(i + 1)).itertuples(index=row_names))]
    quoted = [['"' + cell.replace('"', '\\"') + '"' for cell in row] for row in rows]
    assert_all_posts(read(save(tmp_path, "a.txt", joined(quoted, separator))))


def test_a_stray_byte_is_named_with_its_line(tmp_path):
    content = 'post\n"I can’t\nrest"\nfine\n'.encode() + b"it\x92s late\n"
    with pytest.raises(Refusal, match=r"line 5 holds the byte 0x92"):
        read(save(tmp_path, "a.csv", content), TASKS)


@pytest.mark.parametrize(
    ("encoding", "post"),
    [("gb18030", "最近工作很多"), ("shift_jis", "最近よく眠れません"), ("cp1251", "Сегодня много работы")],
)
def test_an_older_encoding_of_another_script_is_never_read_as_western(tmp_path, encoding, post):
    level, text = {"level": TASKS["level"]}, f"post,level\n{post},low\n"
    with pytest.raises(Refusal, match=r"reading\.encoding"):
        read(save(tmp_path, "a.csv", text.encode(encoding)), level)
    for content in (text.encode(encoding), text.encode()):
        assert read(save(tmp_path, "a.csv", content), level, encoding=encoding).frame["post"].item() == post


@pytest.mark.parametrize("name", ["a.dta", "a.sav", "a.zsav"])
def test_value_labels_of_stata_and_spss(tmp_path, name):
    # The codes run against the labels' order, and 2 means no.
    ticks = {f"topics_{topic}": [1 if topic in post["topics"] else 2 for post in POSTS] for topic in TOPICS}
    table = TABLE.drop(columns="topics").assign(
        level=[3 - LEVELS.index(level) for level in TABLE["level"]], **ticks
    )
    names = {"level": {3: "Low", 2: "Medium", 1: "High"}, **{column: {1: "Yes", 2: "No"} for column in ticks}}
    if name == "a.dta":
        pyreadstat.write_dta(table, tmp_path / name, variable_value_labels=names)
    else:
        pyreadstat.write_sav(table, tmp_path / name, variable_value_labels=names, compress=name == "a.zsav")
    assert_all_posts(read(tmp_path / name))


def class_labels(table, features):
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_class_labels_of_hugging_face(tmp_path, name):
    levels, topics = sorted(LEVELS), sorted(TOPICS)
    coded = [
        post | {"level": levels.index(post["level"]), "topics": list(map(topics.index, post["topics"]))}
        for post in POSTS
    ]
    features = {"level": {"names": levels}, "topics": {"feature": {"names": topics}}}
    table = class_labels(pa.Table.from_pylist(coded), features)
    if name == "a.parquet":
        pq.write_table(table, tmp_path / name)
    else:
        with pa.ipc.new_stream(tmp_path / name, table.schema) as stream:
            stream.write_table(table)
    assert_all_posts(read(tmp_path / name))


def test_multi_hot_labels_are_read_in_the_order_that_the_file_names(tmp_path):
    order, path = TOPICS[::-1], tmp_path / "a.parquet"
    coded = [post | {"topics": [int(label in post["topics"]) for label in order]} for post in POSTS]
    pq.write_table(class_labels(pa.Table.from_pylist(coded), {"topics": {"feature": {"names": order}}}), path)
    assert_all_posts(read(path))
    # The codebook's key is for the files that name no order.
    assert_all_posts(read(path, codes={"topics": "multi-hot"}))


def test_a_class_label_that_is_a_number_goes_by_its_name(tmp_path):
    table = pa.table({"post": ["a", "b", "c"], "level": [1, 2, -1]})
    pq.write_table(class_labels(table, {"level": {"names": ["1", "2", "3"]}}), tmp_path / "a.parquet")
    rows = read(tmp_path / "a.parquet", {"level": TASKS["level"] | {"labels": ["1", "2", "3"]}})
    assert rows.frame["level"].to_list() == ["2", "3", None]


PRINTERS = {
    "numpy": lambda items: np.array2string(np.array(items, dtype=object), max_line_width=12),
    "numpy repr": lambda items: repr(np.array(items, dtype=object)),
    "numpy scalars": lambda items: repr(list(np.array(items))),
    "r": lambda items: f"c({json.dumps(items)[1:-1]})" if items else "character(0)",
    "tuple": lambda items: repr(tuple(items)),
}


@pytest.mark.parametrize("printer", PRINTERS)
def test_lists_as_programs_print_them(tmp_path, printer):
    table = pd.DataFrame(POSTS).map(lambda cell: PRINTERS[printer](cell) if isinstance(cell, list) else cell)
    assert_all_posts(read(save(tmp_path, "a.csv", table.to_csv(index=False, quoting=csv.QUOTE_ALL))))


@pytest.mark.parametrize(
    "cell",
    [
        "[[ 3  7]]",
        "[array([3, 7])]",
        "[3 4 5 6]",
        "[3 7]",
        "[{'start': 3, 'end': 7}\n {'start': 3, 'end': 7}]",
    ],
)
def test_offsets_as_numpy_prints_them(tmp_path, cell):
    path = save(
        tmp_path, "a.csv", pd.DataFrame({"post": ["No rest."], "evidence": [cell]}).to_csv(index=False)
    )
    assert set(read(path, {"evidence": TASKS["evidence"]}).frame["evidence"].item()) == {"rest"}


def test_an_array_that_numpy_has_shortened_is_refused(tmp_path):
    path = save(tmp_path, "a.csv", f"post,evidence\n{'word ' * 300},{np.arange(1200)}\n")
    with pytest.raises(Refusal, match="left out the middle"):
        read(path, {"evidence": TASKS["evidence"]})
