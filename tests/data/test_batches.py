"""A file that is read in batches gives the posts that it gives when it is read whole."""

import csv
import gzip
import json
import random
import tracemalloc

import pandas as pd
import pytest
import zstandard
from planted import CODEBOOK

from riskfold.core.codebook import Codebook
from riskfold.core.errors import Refusal
from riskfold.data.corpus.batches import read_batches
from riskfold.data.corpus.read import read_posts
from riskfold.data.corpus.rows import further_columns
from riskfold.data.files import large_files
from riskfold.data.tools import exports

BOOK = Codebook.parse(CODEBOOK, "The codebook")
PIECES = ["rain", "total", 'a "quote"', "a, b", "two\nlines", "crlf\r\nend", "é😀", "\u2028x", " pad "]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(large_files, "LARGE_BYTES", 300)
    monkeypatch.setattr(large_files, "SHEET_ROWS", 7)


def invented(count=60):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(PIECES, k=rng.randint(1, 3))) for _ in range(count - 1)]
    return pd.DataFrame({"row_id": [f"p{number}" for number in range(count)], "post": [*texts, "last"]})


def reddit(frame, path):
    records = [
        {"id": row_id, "author": "a", "title": text, "selftext": "[removed]"} for row_id, text in frame.values
    ]
    # A key that only the last record has.
    records[-1] = {"id": "c", "author": "b", "body": "a comment", "created_utc": 17}
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(zstandard.compress(text[:999]) + zstandard.compress(text[999:]))


def unquoted(frame, path):
    """Its first quotation mark comes late."""
    path.write_text("row_id\tpost\n" + "".join(f"{n}\tfine\n" for n in range(60)) + 'a\t"so\nb\tit goes"\n')


STREAMED = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "bom.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "title.csv": lambda frame, path: path.write_bytes(b"A title\n\n" + frame.to_csv(index=False).encode()),
    "no ids.csv.gz": lambda frame, path: frame[["post"]].to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "a.tsv.bz2": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "unquoted.tsv": unquoted,
    "a.jsonl.xz": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=25),
    "RS_2020.zst": reddit,
}
WHOLE = {
    "utf16.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16"),
    "late.csv": lambda frame, path: path.write_bytes(b"post\n" + b"fine\n" * 99 + b"caf\xe9\n"),
    "table.json": lambda frame, path: frame.to_json(path),
    "r.txt": lambda frame, path: path.write_text('"post"\n' + "".join(f'"{n}","a"\n' for n in range(60))),
    "a.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", [*STREAMED, *WHOLE])
def test_the_batches_hold_the_posts_of_the_whole_file(name, tmp_path, monkeypatch):
    (STREAMED | WHOLE)[name](invented(), path := tmp_path / name)
    whole = read_posts(path, BOOK, [])
    if name in STREAMED:
        monkeypatch.setattr(exports, "read_table", None)
    batches = list(read_batches(path, BOOK, {}, 5))
    assert max(len(rows.texts) for rows in batches) == 5
    assert [pair for rows in batches for pair in rows.texts.items()] == list(whole.texts.items())
    assert [pair for rows in batches for pair in rows.numbers.items()] == list(whole.numbers.items())
    assert list(pd.concat(rows.frame["post"] for rows in batches)) == list(whole.frame["post"])
    assert {rows.has_ids for rows in batches} == {whole.has_ids}


def test_further_columns_come_along(tmp_path):
    reddit(invented(), path := tmp_path / "RS.zst")
    kept = pd.concat(
        further_columns(rows.frame) for rows in read_batches(path, BOOK, {}, 5, ["created_utc", "x"])
    )
    assert (list(kept["created_utc"]), set(kept["x"])) == ([""] * 59 + ["17"], {""})


def test_faults_far_into_a_file_are_refused_with_their_rows(tmp_path):
    def refusal(frame, path=tmp_path / "posts.csv"):
        frame.to_csv(path, index=False)
        with pytest.raises(Refusal) as caught:
            list(read_batches(path, BOOK, {}, 5))
        return str(caught.value)

    assert "row 52 has that of row 5" in refusal(invented().replace({"row_id": {"p50": "p3"}}))
    assert "row 61, column 'post': the post is empty" in refusal(invented().replace({"post": {"last": ""}}))
    (path := tmp_path / "cut.csv.gz").write_bytes(gzip.compress(invented().to_csv().encode())[:-20])
    with pytest.raises(Refusal, match="Cannot read"):
        list(read_batches(path, BOOK, {}, 5))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(large_files, "SHEET_ROWS", 50)

    def peak(count):
        (path := tmp_path / f"{count}.csv").write_text("post\n" + ("rain " * 2000 + "\n") * count)
        tracemalloc.start()
        assert sum(len(rows.texts) for rows in read_batches(path, BOOK, {}, 50)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(2000) < 1.5 * peak(400)
