"""The files of the folder `for_paper`: the methods, the checklist and the appendix."""

from collections.abc import Mapping

from riskfold.report.catalogue import in_order
from riskfold.report.render.formats import FORMATS, escape_markdown
from riskfold.report.render.latex import appendix, running_text
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.table import Table
from riskfold.report.text.checklist import checklist
from riskfold.report.text.methods import paragraph

PAPER_FILES = ("methods.md", "methods.tex", "appendix.tex", *(f"checklist.{ending}" for ending in FORMATS))


def paper_texts(scoreboard: Scoreboard, tables: Mapping[str, Table]) -> dict[str, str]:
    """Return the text of each of `PAPER_FILES`, given all the study's tables."""
    methods, items = paragraph(scoreboard), checklist(scoreboard)
    return {
        "methods.md": escape_markdown(methods) + "\n",
        "methods.tex": running_text(methods),
        "appendix.tex": appendix(in_order(scoreboard, tables)),
        **{f"checklist.{ending}": render(items, "for_paper/checklist") for ending, render in FORMATS.items()},
    }
