"""The files of the folder `for_paper`: the methods with their references, the checklist and the appendix."""

from collections.abc import Mapping

from riskfold.report.catalogue import in_order
from riskfold.report.render.formats import FORMATS, escape_markdown
from riskfold.report.render.latex import appendix, running_text
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Table
from riskfold.report.text import methods
from riskfold.report.text.checklist import checklist

PAPER_FILES = (
    *("methods.md", "methods.tex", "references.bib", "appendix.tex"),
    *(f"checklist.{ending}" for ending in FORMATS),
)
WHERE_REFERENCES_ARE = "% The works that are cited here are in references.bib, beside this file.\n"


def _in_markdown(written: list[methods.Paragraph]) -> str:
    blocks = [f"{f'**{heading}.** ' if heading else ''}{escape_markdown(text)}" for heading, text in written]
    entries = (f"- {escape_markdown(work.entry)}" for work in methods.references(written))
    return "\n\n".join([*blocks, "**References**", "\n".join(entries)]) + "\n"


def paper_texts(scoreboard: Scoreboard, tables: Mapping[str, Table]) -> dict[str, str]:
    """Return the text of each of `PAPER_FILES`, given all the study's tables."""
    written, items = methods.paragraphs(scoreboard), checklist(scoreboard)
    return {
        "methods.md": _in_markdown(written),
        "methods.tex": WHERE_REFERENCES_ARE + "\n".join(running_text(*paragraph) for paragraph in written),
        "references.bib": "\n".join(work.bibtex for work in methods.references(written)),
        "appendix.tex": appendix(in_order(scoreboard, tables)),
        **{f"checklist.{ending}": render(items, "for_paper/checklist") for ending, render in FORMATS.items()},
    }
