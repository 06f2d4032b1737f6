"""Short and long tables in a real compiler."""

import re
import subprocess

import pytest

from riskfold.report.render.latex import latex
from riskfold.report.table import MarkedScore, Table
from riskfold.study.publishing import Tables


def scores(systems, metrics):
    header = ["system", *(f"metric{column}" for column in range(metrics))]
    rows = [[f"[run_{row}]", *[MarkedScore(0.5, 0.25, 0.75, marks="†")] * metrics] for row in range(systems)]
    return Table("Scores & more.", header, rows, ["A note on them. " * 20], Tables())


@pytest.fixture
def pages_of(program, tmp_path):
    def compiled(preamble, table):
        """The text of each page of a paper that has this table, and a short one after it."""
        body = r"See \ref{tab:first} and \ref{tab:next}. " + table + latex(scores(1, 1), "next")
        (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}{body}\\end{{document}}")
        for _ in range(2):
            command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-2000:]
        assert not re.search("Float too large|Overfull", done.stdout)
        text = subprocess.check_output(
            [program("pdftotext"), "-layout", tmp_path / "paper.pdf", "-"], text=True
        )
        assert "See 1 and 2." in text
        return text.split("\f")

    return compiled


def test_a_short_table_is_a_float_that_needs_neither_longtable_nor_one_column(pages_of):
    text = latex(scores(10, 2), "first")
    assert "longtable" not in text
    pages_of(r"\documentclass[twocolumn]{article}\usepackage{booktabs}", text)


@pytest.mark.parametrize(("metrics", "parts"), [(2, 1), (7, 2)])
def test_a_long_table_runs_over_pages_under_one_number(pages_of, metrics, parts):
    text = latex(scores(60, metrics), "first")
    assert r"\usepackage{longtable}" in text.splitlines()[0]
    assert (text.count(r"\begin{longtable}"), text.count(r"\begin{table}")) == (parts, 0)
    pages = pages_of(r"\documentclass{article}\usepackage{booktabs}\usepackage{longtable}", text)
    rows = [re.findall(r"\[run.(\d+)\]", page) for page in pages]
    assert sum(map(len, rows)) == 60 * parts + 1
    assert {int(row) for page in rows for row in page} == set(range(60))
    assert "Table 1" not in "".join(pages).split("Table 2")[1]
    with_rows = [page for page, found in zip(pages, rows, strict=True) if len(found) > 1]
    assert len(with_rows) > parts
    for page in with_rows:
        assert "Table 1: Scores & more." in page
        assert "system" in page
        assert page.count("0.5000") == page.count("[0.2500, 0.7500]")


@pytest.mark.parametrize(("metrics", "environment"), [(1, "table"), (4, "table*")])
def test_a_float_takes_one_column_only_if_it_fits_there(pages_of, metrics, environment):
    text = latex(scores(10, metrics), "first")
    assert re.findall(r"\\begin\{(table\*?)\}", text) == [environment]
    pages_of(r"\documentclass[twocolumn]{article}\usepackage{booktabs}", text)


def test_panels_are_even_and_need_no_longtable_if_each_fits_a_page(pages_of):
    text = latex(scores(16, 11), "first")
    assert re.findall(r"\\begin\{tabular\}\{@\{\}l(l+)", text) == ["llll", "llll", "lll"]
    assert r"\begin{table" not in text
    pages = pages_of(r"\documentclass[twocolumn]{article}\usepackage{booktabs}", text)
    assert "".join(pages).count("Table 1: Scores & more.") == 3


def test_a_name_of_any_length_stays_within_the_page(pages_of):
    table = Table("Names.", ["W" * 90, "x"], [["M" * 200, 1.0], ["long_name-" * 30, 2.0]], [], Tables())
    pages = pages_of(r"\documentclass[twocolumn]{article}\usepackage{booktabs}", latex(table, "first"))
    assert "".join(pages).count("M") == 200


def test_a_cell_that_is_longer_than_a_page_runs_over_pages(pages_of):
    table = Table("Words.", ["item", "text"], [["1", "so it goes " * 800]], [], Tables())
    pages = pages_of(r"\documentclass{article}\usepackage{booktabs,longtable}", latex(table, "first"))
    assert "".join(pages).count("goes") == 800
