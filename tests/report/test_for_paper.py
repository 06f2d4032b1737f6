"""The paper-sized study's tables, methods and checklist, as they go into a paper."""

import csv
import io
import re
import subprocess
from copy import copy
from dataclasses import replace

import pandas as pd
import pytest
from in_process import methods_text

from riskfold.report import catalogue
from riskfold.report.scoreboard import Scoreboard
from riskfold.report.text.checklist import checklist
from riskfold.run.jobs.report import _read_further
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("published")

MAIN = [
    "study/main",
    "risk",
    "evidence",
    "factors",
    "final",
    "confusion/risk",
    "study/comparisons",
    "study/data",
]
# A main table too, but of many columns.
MAIN.append(IN_PANELS := "diagnostic/risk")


@pytest.fixture(scope="module")
def paper(paper_study):
    return paper_study


@pytest.fixture(scope="module")
def scoreboard(paper):
    return read_scoreboard(paper, _read_further(paper))


@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_everything_compiles_with_no_overfull_box(paper, options, program, tmp_path):
    folder = paper.folder
    files = [folder.for_paper("methods.tex"), *sorted(folder.tables.rglob("*.tex"))]
    files += [folder.for_paper("checklist.tex"), folder.for_paper("appendix.tex")]
    body = "\n".join(rf"\input{{{path}}}" for path in files)
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,longtable}}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body} The end.\end{{document}}")
    for _ in range(2):
        command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:]
        assert not re.findall("(?:Overfull|Float too large).*", done.stdout)
    text = subprocess.check_output([program("pdftotext"), tmp_path / "paper.pdf", "-"], text=True)
    count = len(list(folder.tables.rglob("*.tex")))
    # Each table once, the checklist, and then all but the main ones again in the appendix.
    assert {int(number) for number in re.findall(r"Table (\d+):", text)} == set(
        range(1, 2 * count - len(MAIN) + 2)
    )


def test_a_main_table_is_one_float_and_the_others_are_in_the_appendix(paper):
    appendix = paper.folder.for_paper("appendix.tex").read_text()
    for name in catalogue.heldout_tables(paper) | catalogue.further_tables(paper):
        text = paper.folder.table(name, "tex").read_text()
        assert (text in appendix) == (name not in MAIN), name
        assert text.count(r"\begin{table") <= 1, name
        if name in MAIN and name != IN_PANELS:
            assert (text.count(r"\begin{table"), text.count(r"\begin{tabular}")) == (1, 1), name


def test_the_best_score_is_bold_and_the_final_one_underlined(paper):
    stored = pd.read_parquet(paper.folder.metrics).query("task == 'factors' and metric == 'macro_f1'")
    scores = stored.set_index("system")["value"].drop(["final", "gpt-5.4_published"])
    assert scores.idxmax() != paper.study.final["factors"]
    text = paper.folder.table("factors", "tex").read_text()
    assert re.findall(r"\\textbf\{([\d.]+)\}", text) == [f"{scores.max():.4f}"]
    assert re.findall(r"\\underline\{([\d.]+)\}", text) == [f"{scores[paper.study.final['factors']]:.4f}"]


def test_the_methods_say_what_the_config_says(paper):
    text = paper.folder.for_paper("methods.md").read_text()
    for words in (
        "200 posts from 30 users",
        "choose the writer's suicide risk level",
        "“Indicator”: the post does not explicitly mention suicide.",
        "The folds were grouped by user",
        "stratified by risk",
        "epochs = 2, batch size = 8, learning rate = 0.0001",
        "“mental-roberta_factors”, we set epochs = 12, learning rate = 3e-05",
        "qwen2.5-72b (Qwen/Qwen2.5-72B-Instruct",
        "For factors, we used rate-matched decisions (Feng et al., 2026)",
        "for each label. This choice used the posts that were scored",
        "for each label. This combination was fitted by nested cross-validation",
        "100 bootstrap samples. We resampled users",
        f"for {len(pd.read_csv(paper.folder.table('study/comparisons', 'csv')))} comparisons with Holm's",
        "Made-up predictions.",
    ):
        assert words in text


def test_the_methods_list_each_work_that_they_cite(paper):
    text, entries = paper.folder.for_paper("methods.md").read_text().split("**References**")
    cited = set(re.findall(r"(\w+)(?: et al\.| and \w+)?, (\d{4})\)", text))
    assert {("Dettmers", "2023"), ("Holm", "1979"), ("Varma", "2006")} <= cited
    assert set(re.findall(r"^- (\w+).*\((\d{4})\)\.", entries, re.MULTILINE)) == cited
    keys = re.findall(r"@misc\{(\w+),", paper.folder.for_paper("references.bib").read_text())
    assert sorted(keys) == sorted(name.lower() + year for name, year in cited)


def test_a_definition_that_pdflatex_cannot_set_stays_out_of_the_methods(scoreboard, monkeypatch):
    monkeypatch.setitem(scoreboard.codebook.tasks["risk"].labels, "Attempt", "≥ 1 attempt")
    assert "≥" not in methods_text(scoreboard)
    assert "“Attempt”" in methods_text(scoreboard)


def test_no_path_or_address_reaches_the_methods_or_the_checklist(scoreboard):
    study, heldout = scoreboard.study, scoreboard.heldout
    paths = {"qwen3-32b": "/home/ada/models/one", "llama3.3-70b": "ada/two"}
    backbones = {
        name: study.backbones[name].model_copy(update={"model": path}) for name, path in paths.items()
    }
    host = study.hosts["gpt-5.4"].model_copy(update={"model": "/home/ada/three.gguf"})
    changed = study.model_copy(update={"backbones": study.backbones | backbones, "hosts": {"gpt-5.4": host}})
    records = {
        **scoreboard.further.job_records,
        "qwen2.5-32b_all": {"train": [{"model_commit": "0123456789abcd"}]},
    }
    further = replace(scoreboard.further, local_backbones=["llama3.3-70b"], job_records=records)
    moved = Scoreboard(
        type(heldout)(heldout.tables, heldout.posts, changed, heldout.codebook), pd.DataFrame(), [], further
    )
    moved.scores = scoreboard.scores
    for text in (methods_text(moved), str(checklist(moved).rows)):
        assert not re.search(r"\bada\b|127\.0|writer0", text)
        assert all(
            words in text for words in ("(one", "local model two", "three.gguf", "revision 0123456789)")
        )


def test_a_model_card_names_a_served_file_without_its_folders(scoreboard):
    system = copy(next(system for system in scoreboard.lineup.systems.values() if system.host))
    host = system.host_settings.model_copy(update={"model": "/home/ada/three.gguf"})
    system.study = scoreboard.study.model_copy(update={"hosts": {system.host: host}})
    assert system.describe() == ["hosted", "three.gguf"]


def test_the_checklist_fills_in_what_is_known_and_marks_the_rest(paper):
    text = paper.folder.for_paper("checklist.csv").read_text()
    rows = {row["item"]: row for row in csv.DictReader(io.StringIO(text))}
    assert {int(re.match(r"\d+", item)[0]) for item in rows} == set(range(1, 20))
    assert "Gallifant" in rows["1"]["notes"]
    assert all(row["from this study"] or row["the author must add"] for row in rows.values())
    for item in ("5c", "8b", "13", "14a"):
        assert (rows[item]["from this study"], rows[item]["the author must add"]) == ("", "Everything.")
    stored = pd.read_parquet(paper.folder.metrics).set_index(["system", "task", "metric"])["value"]
    score = stored["final", "risk", "weighted_f1"]
    assert (
        f"the final system, 32b+72b_all, has cross-validated weighted F1 {score:.4f}"
        in rows["17"]["from this study"]
    )
