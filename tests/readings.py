"""Counts what a study's entailment reader is given, in all of its processes."""

import json
from collections import Counter
from itertools import product

import preloaded

COUNTING = """
import json, sys
if sys.argv[1] in ("job", "sample"):
    from riskfold.systems.probe.readers.entailment import EntailmentReader

    def counted(reader, texts, statements, read=EntailmentReader.read):
        with open("read.jsonl", "a") as file:
            file.write(json.dumps([texts, statements]) + "\\n")
        return read(reader, texts, statements)

    EntailmentReader.read = counted
"""


def counting_reads(study):
    """The environment for its commands."""
    return study.on_start_up(preloaded.client_code(hook=COUNTING))


def pairs_read(study):
    """Each text and statement since the last call."""
    path = study.root / "read.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return Counter(pair for line in lines for pair in product(*json.loads(line)))
