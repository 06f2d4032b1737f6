"""Which reader a backbone is, by its files."""

import json
from pathlib import Path

from riskfold.llm.readers import SENTENCE_ENCODER_FILE, ReaderName, reader_name
from riskfold.systems.probe.readers.base import Reader
from riskfold.systems.probe.readers.embedding import EmbeddingReader
from riskfold.systems.probe.readers.entailment import EntailmentReader
from riskfold.systems.probe.readers.language import LanguageReader

READERS: dict[ReaderName, type[Reader]] = {
    "entailment": EntailmentReader,
    "language": LanguageReader,
    "embedding": EmbeddingReader,
}


def reader_type(folder: Path) -> type[Reader]:
    config = json.loads((folder / "config.json").read_bytes())
    return READERS[reader_name(config, (folder / SENTENCE_ENCODER_FILE).is_file())]
