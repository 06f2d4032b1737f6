"""The command `riskfold agree`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from riskfold.cli.options import CodebookOption, JsonOption, read_pairs
from riskfold.cli.reading import ReadingOption, codebook_reading
from riskfold.cli.terminal import closing_notes, interval_text, number_text, text_table
from riskfold.core.errors import Refusal

if TYPE_CHECKING:
    from riskfold.data.settings import AnnotatorFile


def agree(
    files: Annotated[
        list[Path], typer.Argument(help="A file for each annotator, or one that holds several.")
    ],
    codebook: CodebookOption,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help="The column of row_id, user, post or a task: once for all annotators, or once for each.",
        ),
    ] = None,
    as_json: JsonOption = False,
    reading: ReadingOption = None,
) -> None:
    """Measure how well annotators agree, with 95% intervals."""
    from riskfold.analysis.commands.agree import agreement_report

    report = agreement_report(annotator_files(files, column or []), codebook_reading(codebook, reading))
    print(json.dumps(report, allow_nan=False) if as_json else agreement_summary(report))


def annotator_files(paths: Sequence[Path], columns: Sequence[str]) -> list["AnnotatorFile"]:
    """Return a file for each annotator. A role that is named several times has a column for each."""
    from riskfold.data.settings import AnnotatorFile

    names = defaultdict(list)
    for text in columns:
        for role, name in read_pairs([text]).items():
            names[role].append(name)
    if len(paths) == 1:
        paths = [*paths] * max(map(len, names.values()), default=1)
    for role, given in names.items():
        if len(given) not in (1, len(paths)):
            raise Refusal(f"--column: name {role} once, or once for each of the {len(paths)} annotators.")
    return [
        AnnotatorFile(
            file=str(path), columns={role: given[index % len(given)] for role, given in names.items()}
        )
        for index, path in enumerate(paths)
    ]


def agreement_summary(report: Mapping[str, Any]) -> str:
    """Return the report as text for a terminal."""
    blocks = [f"{len(report['annotators'])} annotators; {report['posts']} posts have two of them or more."]
    for task, statistics in report["tasks"].items():
        intervals = report["intervals"][task]
        rows = [
            [name, number_text(value), interval_text(intervals[name])] for name, value in statistics.items()
        ]
        blocks.append(text_table(rows, right_aligned=[1], heading=f"{task} ({report['scored'][task]} posts)"))
        if task in report["labels"]:
            blocks.append(_by_label(task, report["labels"][task]))
        blocks += _by_pair(task, report["pairs"])
    return "\n\n".join([*blocks, *closing_notes(report, "--column")])


def _by_label(task: str, labels: Mapping[str, Any]) -> str:
    names = list(next(iter(labels.values()))["intervals"])
    rows = [["label", "posts given it", *names]]
    for label, found in labels.items():
        cells = (f"{number_text(found[name])} {interval_text(found['intervals'][name])}" for name in names)
        rows.append([label, found["posts"], *cells])
    return text_table(rows, right_aligned=[1], heading=f"{task}, by label")


def _by_pair(task: str, pairs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if not (sharing := [pair for pair in pairs if task in pair["tasks"]]):
        return
    names = list(dict.fromkeys(name for pair in sharing for name in pair["tasks"][task]))
    rows = [["first", "second", "posts", *names]]
    for pair in sharing:
        values = (number_text(pair["tasks"][task].get(name)) for name in names)
        rows.append([*pair["annotators"], pair["scored"][task], *values])
    yield text_table(rows, right_aligned=range(2, len(rows[0])), heading=f"{task}, by pair")
