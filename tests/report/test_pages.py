"""The pages in a real browser, and the LaTeX in a real compiler."""

import re
import subprocess
from base64 import b64decode

import pandas as pd
import pytest
from in_process import AWKWARD, table
from planted import PHRASES

pytestmark = pytest.mark.xdist_group("published")


def test_the_report_is_one_offline_file_that_opens_with_the_result(published, visit):
    page = visit(published.folder.report)
    composite = table(published, "final")["composite"]
    said = page.locator("[data-topic=composite]").inner_text()
    assert all(composite[column] in said for column in ("score", "score low", "score high"))
    said = page.locator("[data-topic='composite, test']").inner_text()
    assert f"test, it scores {table(published, 'study/test')['composite']['score']}" in said
    on_test = table(published, "study/test")["risk, weighted F1"]["score"]
    assert f"both scores {on_test}" in page.locator("#findings-risk [data-topic=Test]").inner_text()
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 9
    page.get_by_role("navigation").get_by_text("Scores by label").click()
    assert page.get_by_role("rowheader", name=AWKWARD).count() == 1
    assert page.locator("header .notice").inner_text() == f"Invented: {AWKWARD}."
    assert page.locator("b").count() == 0


def test_nothing_meant_for_sharing_holds_a_post_a_user_or_a_path(published):
    folder = published.folder
    private = re.compile(
        "|".join(["quokka", "writer[PQT]", r"\b[PQT]\d{5}", "onerror", *PHRASES, str(folder.root.parent)])
    )
    shared = [
        folder.report,
        folder.model_card,
        folder.macros,
        folder.metrics,
        folder.test_metrics,
        folder.thresholds,
    ]
    shared += [*folder.tables.rglob("*.*"), *folder.for_paper("").iterdir()]
    assert len(shared) > 60
    for path in shared:
        text = pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        held = b" ".join(map(b64decode, re.findall(r'charset=utf-8;base64,([^"]*)', text))).decode()
        assert not private.search(re.sub(r'base64,[^"]*', "", text) + held), path
    assert private.search(folder.errors_page.read_text())


def test_the_figures_hold_no_post_either(published, program):
    for path in (published.folder.root / "figures").rglob("*.pdf"):
        text = subprocess.check_output([program("pdftotext"), path, "-"], text=True)
        assert AWKWARD in text
        assert not re.search("quokka|writer|kite", text)


def test_the_latex_compiles_and_fits_the_page(published, program, tmp_path):
    def compiled(body):
        preamble = rf"\documentclass{{article}}\usepackage{{booktabs}}\input{{{published.folder.macros}}}"
        (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
        command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    body = r"Score \rfscore{tf_idf}{risk}{weighted_f1} \rfinterval{tf_idf}{risk}{weighted_f1} "
    body += r"of \rfcount{users}, "
    body += r"\rfscore{final (test)}{overall}{composite}, \rfholm{first}{majority}{risk}{qwk}.\clearpage"
    done = compiled(
        body + "".join(rf"\input{{{path}}}\clearpage" for path in published.folder.tables.rglob("*.tex"))
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.search("Float too large|Overfull .* in alignment", done.stdout)
    text = subprocess.check_output([program("pdftotext"), tmp_path / "paper.pdf", "-"], text=True)
    row, on_test = (
        table(published, "details/risk")["tf_idf"],
        table(published, "study/test")["composite"]["score"],
    )
    interval = f"[{row['weighted F1 low']}, {row['weighted F1 high']}]"
    assert text.startswith(f"Score {row['weighted F1']} {interval} of 40, {on_test}, ")
    assert "& 5% $x$ <b>" in text
    assert "riskfold has no score/gone/risk/qwk" in compiled(r"\rfscore{gone}{risk}{qwk}").stdout
