"""The files that a study reads and never writes."""

from collections.abc import Iterator
from pathlib import Path

from riskfold.core.sources import AnswerFiles
from riskfold.data.files.download import download_path, file_name
from riskfold.study.config import Study
from riskfold.study.corpus import matching_files


def input_paths(study: Study) -> Iterator[tuple[str, Path]]:
    """Yield (config key, path) for each place where an input may lie, relative to the study's folder."""
    labelled = [source.path(study.labelled_folder) for source in study.labelled]
    yield from (("labelled", path) for path in labelled)
    downloads = [("labelled", source.download) for source in study.labelled]
    downloads.append(("data.download", study.data.download))
    for key, part in study.evaluation_sets.items():
        if part.file:
            yield key, part.path(study.labelled_folder if part.download else None)
            downloads.append((key, part.download))
    yield from (("annotators", source.path) for source in study.annotators)
    yield from (("corrections", source.path()) for source in study.corrections)
    yield from (
        ("corpus.labelled", source.path()) for source in (study.corpus.labelled if study.corpus else [])
    )
    for pattern in study.corpus.files if study.corpus else []:
        yield from (("corpus", path) for path in matching_files(str(_expanded(pattern))) or [Path(pattern)])
    named = {
        "codebook": study.codebook,
        "unlabelled": study.unlabelled,
        "transfer": study.transfer,
        "folds.table": study.folds.table,
    }
    named |= {f"backbones.{name}.model": backbone.model for name, backbone in study.backbones.items()}
    for name, entry in study.systems.items():
        if not isinstance(entry, AnswerFiles):
            continue
        key = f"systems.{name}"
        named[f"{key}.file"] = entry.file
        named[f"{key}.unlabelled_file"] = entry.unlabelled_file
        named[f"{key}.test_file"] = entry.test_file
        named |= {f"{key}.test_files.{test}": file for test, file in entry.test_files.items()}
        if entry.download:
            downloads.append((f"{key}.download", entry.download))
            # A copy beside a labelled file is read in place of the download.
            yield from ((f"{key}.download", path.parent / file_name(entry.download)) for path in labelled)
    yield from ((key, download_path(source)) for key, source in downloads if source)
    yield from ((key, _expanded(path)) for key, path in named.items() if path)


def _expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        # The home of a user whom this machine does not know.
        return Path(path)
