"""Several studies in one paper, in a real compiler."""

import subprocess

import in_process
import pytest

from riskfold.core.errors import Refusal
from riskfold.report.render.formats import FORMATS
from riskfold.report.render.macros import macros
from riskfold.report.tables.scores import details
from riskfold.run.jobs import report as report_jobs
from riskfold.run.jobs import tables as table_jobs
from riskfold.study.publishing import Tables


def test_studies_with_a_prefix_share_a_paper_with_one_that_has_none(tmp_path, program):
    config = in_process.write_study(tmp_path, intervals={"resamples": 100})
    plan = in_process.run(tmp_path, config, pages=False)
    scoreboard = table_jobs.read_scoreboard(plan, report_jobs._read_further(plan))
    value = scoreboard.main("first", "risk").value
    preamble, body, expected = [], [], []
    # Each study shows the score with other digits, so that none can pass for another.
    for number, prefix in enumerate(["cams", "", "New"], start=1):
        style = Tables(latex_prefix=prefix, digits=number)
        scoreboard.study = plan.study.model_copy(update={"tables": style})
        preamble.append(macros(scoreboard))
        label = f"tab:{prefix}:risk" if prefix else "tab:risk"
        body.append(rf"Table~\ref{{{label}}} has \rf{prefix}score{{first}}{{risk}}{{weighted_f1}}.\par")
        body.append(FORMATS["tex"](details(scoreboard, "risk"), "risk"))
        expected.append(f"Table {number} has {value:.{number}f}.")
    lines = [r"\documentclass{article}\usepackage{booktabs}", *preamble, r"\begin{document}", *body]
    (tmp_path / "paper.tex").write_text("\n".join([*lines, r"\end{document}"]))
    for _ in range(2):
        command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:]
    assert "multiply" not in done.stdout
    text = subprocess.check_output([program("pdftotext"), tmp_path / "paper.pdf", "-"], text=True)
    assert [sentence for sentence in expected if sentence not in text] == []


@pytest.mark.parametrize("prefix", ["cams2", "my-study", "é", "a b"])
def test_a_prefix_must_fit_the_name_of_a_command(prefix):
    with pytest.raises(Refusal, match=r"latex_prefix: .* only the letters"):
        Tables.parse({"latex_prefix": prefix}, "The study config")
