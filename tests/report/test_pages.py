"""The pages in a real browser, and the LaTeX in a real compiler."""

import re
import subprocess

import pandas as pd
import pytest
from in_process import AWKWARD, MARKUP, table
from planted import LEVELS, PHRASES
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.xdist_group("published")


@pytest.fixture(scope="module")
def visit(program):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"))

        def open_page(path):
            page, events = browser.new_page(), []
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", events.append)
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            return page

        yield open_page


def test_the_report_is_one_offline_file_that_opens_with_the_result(published, visit):
    page = visit(published.folder.report)
    composite = table(published, "final")["composite"]
    card = page.locator("main > section:first-child .card").last.inner_text()
    assert all(composite[column] in card for column in ("score", "score low", "score high"))
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 6
    assert page.get_by_role("rowheader", name=AWKWARD).count() == 1
    assert page.locator("b").count() == 0


def test_the_filter_shows_the_posts_with_that_error(published, visit):
    root, page = published.folder.root.parent, visit(published.folder.errors_page)
    gold, said = (
        pd.read_csv(root / f"{name}.csv", index_col="row_id") for name in ("labelled", "second_labelled")
    )
    rank = {level: index for index, level in enumerate(LEVELS)}

    def shown(kind):
        page.get_by_label("Show").select_option(kind)
        return page.locator("article strong").all_inner_texts()

    page.get_by_label("System").select_option("second")
    assert shown("risk: too low") == list(said.index[said["risk"].map(rank) < gold["risk"][:110].map(rank)])
    assert shown("risk: no answer") == list(gold.index[110:])
    assert page.locator("output").inner_text() == "10 of 120 posts"
    assert len(shown("all posts")) == 100
    page.get_by_role("button").click()
    assert page.locator("article").count() == 120


def test_a_post_that_holds_markup_stays_text_under_its_highlights(published, visit):
    page = visit(published.folder.errors_page)
    post = page.locator(".post").first
    assert post.text_content() == f"{MARKUP} P"
    assert post.locator("mark.gold").all_inner_texts() == ["red kite"]
    assert post.locator("mark.predicted").all_inner_texts() == ["blue lamp"]
    assert page.locator("img, b").count() == 0
    assert published.folder.errors_page.stat().st_mode & 0o077 == 0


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
    shared += folder.tables.rglob("*.*")
    assert len(shared) > 60
    for path in shared:
        text = pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        assert not private.search(re.sub(r'base64,[^"]*', "", text)), path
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
