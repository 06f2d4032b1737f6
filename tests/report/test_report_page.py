"""The report in a real browser, for the paper's study and for the demo."""

import re
import subprocess
from collections import Counter
from functools import partial

import pandas as pd
import pytest
from in_process import table
from matplotlib.figure import Figure
from playwright.sync_api import expect

from riskfold.report.figures import plots as figures
from riskfold.report.table import Mark, legend
from riskfold.run.jobs.tables import read_scoreboard

pytestmark = pytest.mark.xdist_group("published")
either_study = pytest.mark.parametrize("study", ["paper_study", "demo_study"], indirect=True)
DETAILS = "tables/details/risk"


@pytest.fixture
def study(request):
    return request.getfixturevalue(getattr(request, "param", "paper_study"))


@pytest.fixture
def open_report(study, show_report):
    return partial(show_report, study)


def by_id(page, anchor):
    return page.locator(f"[id='{anchor}']")


def go_to(page, anchor):
    page.locator(f"nav a[href='#{anchor}']").click()
    expect(by_id(page, anchor)).to_have_attribute("open", "")
    return by_id(page, anchor)


def row_names(exhibit):
    names = exhibit.locator("tbody th").all_text_contents()
    return [re.sub(r"(\s+(best|final))+$", "", name.strip()) for name in names]


@either_study
def test_it_opens_with_the_best_and_the_final_system_and_is_short(study, open_report):
    page, stored = open_report(), pd.read_parquet(study.folder.metrics)
    for task, final in study.study.final.items():
        rows = stored[(stored["task"] == task) & (stored["metric"] == study.codebook.tasks[task].metric)]
        scores = rows.set_index("system").drop("final")
        held_out = [
            name for name in scores.index if getattr(study.study.ensembles.get(name), "is_held_out", True)
        ]
        best, card = scores.loc[held_out, "value"].idxmax(), by_id(page, f"findings-{task}")
        text = re.sub("[†‡§]", "", card.locator(".answers").inner_text())
        for name in (best, final):
            value, low, high = scores.loc[name, ["value", "low", "high"]]
            assert re.search(f"{re.escape(name)}.*{re.escape(f'{value:.4f} [{low:.4f}, {high:.4f}]')}", text)
        if best != final:
            rank = (scores["value"] > scores.loc[final, "value"]).sum() + 1
            assert re.search(rf"It ranks {rank}\w\w of {len(scores)}", text)
        if len(scores) > 1:
            assert best in card.locator("li:has(.role.best)").inner_text()
            assert final in card.locator("li:has(.role.final)").inner_text()
    expect(page.locator("[data-topic=Best]").first).to_be_in_viewport()
    # The main table starts open, and has a row for each system.
    main_table = by_id(page, "tables/study/main").bounding_box()
    assert page.evaluate("document.documentElement.scrollHeight") - main_table["height"] < 5000


@either_study
def test_only_the_demo_guides_a_newcomer(study, open_report):
    page = open_report()
    assert page.locator("#next").count() == (study.study.study == "demo")
    if study.study.study == "demo":
        assert page.locator("#trained li > .name:first-child").all_inner_texts() == list(
            study.lineup.tasks_of
        )
        assert "riskfold init my-study" in page.locator("#next").inner_text()


@either_study
def test_the_main_table_starts_open_with_its_best_scores_in_bold(study, open_report):
    page, rows = open_report(), table(study, "study/main")
    expect(page.locator("main details[open]")).to_have_id("tables/study/main")
    bold = by_id(page, "tables/study/main").locator("td strong").all_inner_texts()
    assert len(bold) == len(study.lineup.tasks)
    assert set(bold) <= {cell for row in rows.values() for cell in row.values()}


@either_study
def test_sorting_and_open_tables_outlast_back_and_a_reload(study, open_report):
    page, rows = open_report(), table(study, "details/risk")
    exhibit, by_mae = go_to(page, DETAILS), sorted(rows, key=lambda name: -float(rows[name]["MAE"]))
    sort = exhibit.get_by_role("button", name="MAE", exact=True)
    assert row_names(exhibit) == list(rows) != by_mae
    sort.click()
    assert row_names(exhibit) == by_mae
    other = go_to(page, "tables/study/compute")
    expect(page.locator("nav")).to_be_in_viewport()
    page.go_back()
    expect(other).not_to_have_attribute("open", "")
    page.goto("about:blank")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(exhibit.locator("thead")).to_be_in_viewport()
        assert row_names(exhibit) == by_mae
        assert exhibit.locator("[aria-sort=descending]").inner_text() == "MAE"
    sort.click()
    assert row_names(exhibit) == sorted(rows, key=lambda name: float(rows[name]["MAE"]))
    sort.click()
    assert row_names(exhibit) == list(rows)


def test_every_file_has_an_anchor_and_is_held_as_it_is_on_disk(study, open_report):
    page, root = open_report(), study.folder.root
    files = {
        path
        for part in ("tables", "figures", "for_paper")
        for path in (root / part).rglob("*.*")
        if path.suffix != ".json"
    }
    held = page.evaluate(
        """Object.fromEntries([...document.querySelectorAll('a[download]')].map(
            link => [link.ariaLabel.replace('Save ', ''), atob(link.href.split(',')[1])]))"""
    )
    anchors = page.evaluate("[...document.querySelectorAll('[id]')].map(node => node.id)")
    assert len(files) > 90
    for path in files:
        name = path.relative_to(root)
        assert held[str(name)].encode("latin-1") == path.read_bytes(), name
        assert name.stem in ("appendix", "references") or str(name.with_suffix("")) in anchors


@either_study
def test_a_link_opens_a_figure_whose_files_are_saved_and_copied(study, open_report):
    page, folder = open_report(permissions=["clipboard-read", "clipboard-write"]), study.folder
    page.goto("about:blank")
    page.goto(f"{folder.report.as_uri()}#figures/confusion/risk")
    expect(by_id(page, "figures/confusion/risk")).to_be_in_viewport()
    for name in ("figures/confusion/risk.png", "figures/confusion/risk.pdf", "tables/confusion/risk.csv"):
        with page.expect_download() as saving:
            page.get_by_label(f"Save {name}").click()
        assert saving.value.suggested_filename == f"confusion-risk.{name[-3:]}"
        assert saving.value.path().read_bytes() == (folder.root / name).read_bytes()
    go_to(page, "tables/risk")
    for name in ("figures/intervals/risk.png", "tables/risk.md"):
        page.get_by_label(f"Copy {name}").click()
        expect(page.get_by_role("status")).to_have_text(f"Copied {name}")
    assert page.evaluate("navigator.clipboard.readText()") == folder.table("risk", "md").read_text()


def test_each_note_is_said_once_and_reaches_each_of_its_tables(study, open_report):
    page = open_report()
    # The methods and the checklist go into a paper by themselves, and so repeat what they must.
    text, uses = " ".join(page.locator("main > :not(#paper)").all_text_contents()), Counter()
    notes_of = page.evaluate(
        """Object.fromEntries([...document.querySelectorAll('.exhibit > .notes')].map(notes => [
            notes.parentElement.id,
            [notes, ...[...notes.querySelectorAll('a')].map(link => document.querySelector(link.hash))]
                .map(node => node.textContent).join(' ')]))"""
    )
    for path in study.folder.tables.rglob("*.md"):
        for note in path.read_text().replace("\\", "").strip().split("\n\n")[3:]:
            if note in legend("".join(Mark)):
                continue
            # The first word of a warning is left to its heading.
            uses[words := note.removeprefix("Warning: ")[1:]] += 1
            assert words in notes_of[str(path.relative_to(study.folder.root).with_suffix(""))]
    assert max(uses.values()) > 20
    assert [note for note in uses if text.count(note) > sum(note in other for other in uses)] == []
    assert text.count(study.study.notice) == 1


def test_the_keyboard_reaches_a_table_its_terms_and_its_sorting(open_report):
    page = open_report()
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the findings")).to_be_in_viewport()
    page.locator(f"nav a[href='#{DETAILS}']").press("Enter")
    exhibit, tip = by_id(page, DETAILS), page.get_by_role("tooltip")
    expect(exhibit).to_have_attribute("open", "")
    for _ in range(15):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "QWK":
            break
    expect(tip).to_contain_text("Quadratic weighted kappa")
    page.keyboard.press("Enter")
    assert exhibit.locator("[aria-sort]").inner_text() == "QWK"
    page.keyboard.press("Escape")
    expect(tip).to_be_hidden()
    terms = set(page.locator("#terms dt").all_text_contents())
    assert {"composite", "QWK", "sensitivity"} <= terms


@either_study
def test_on_a_narrow_screen_only_tables_scroll_and_their_row_names_stay(open_report):
    page = open_report(390)
    page.get_by_text("Contents", exact=True).click()
    expect(go_to(page, DETAILS).locator("thead")).to_be_in_viewport()
    expect(page.locator("nav a").first).to_be_hidden()
    expect(page.get_by_text("Contents", exact=True)).to_be_in_viewport()
    page = open_report(390, unfolded=True)
    scrolled = page.evaluate(
        """[...document.querySelectorAll('.scroll:has(table)')].map(box => {
            box.scrollLeft = 1e4;
            const name = box.querySelector('tbody th').getBoundingClientRect();
            return [box.scrollLeft, name.left, name.right];
        })"""
    )
    assert sum(distance > 0 for distance, _, _ in scrolled) > 5
    assert all(0 <= left < right < 200 for distance, left, right in scrolled if distance)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(open_report, scheme):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    page = open_report(unfolded=True, color_scheme=scheme)
    pairs = page.evaluate(
        """() => {
            const behind = node => {
                const colour = getComputedStyle(node).backgroundColor;
                return colour.startsWith('rgba') ? behind(node.parentElement) : colour;
            };
            const texts = [...document.querySelectorAll('body, body *')].filter(node => node.textContent);
            return [...new Set(texts.map(node => `${getComputedStyle(node).color};${behind(node)}`))];
        }"""
    )
    shades = [list(map(luminance, pair.split(";"))) for pair in pairs]
    assert (shades[0][0] > shades[0][1]) == (scheme == "dark")
    assert min(max(pair) / min(pair) for pair in shades) >= 4.5


@either_study
def test_the_printed_page_loses_no_number(study, open_report, program, tmp_path):
    page = open_report()
    unfolded = page.locator("main details[open]").count()
    page.pdf(path=tmp_path / "report.pdf", format="A4", margin={"left": "15mm", "right": "15mm"})
    text = subprocess.check_output([program("pdftotext"), "-raw", tmp_path / "report.pdf", "-"], text=True)
    score, written = re.compile(r"\d\.\d{4}"), Counter()
    for path in study.folder.tables.rglob("*.md"):
        written.update(score.findall(path.read_text().split("\n\n")[1]))
    assert written.total() > 400
    assert written - Counter(score.findall(text)) == Counter()
    assert page.locator("main details[open], .printed").count() == unfolded


def test_figures_have_readable_labels_and_no_legend_over_their_curves(study, open_report):
    page = open_report()
    image = go_to(page, "tables/risk").locator("img")
    pixels_per_point = image.evaluate("image => image.width / image.naturalWidth") * figures.DPI / 72
    assert figures.STYLE["font.size"] * pixels_per_point >= 12
    scoreboard = read_scoreboard(study)
    for draw in (figures.calibration, figures.misses):
        draw(figure := Figure(layout="constrained"), scoreboard, "risk")
        figure.draw_without_rendering()
        (legend,), (axes,) = figure.legends, figure.axes
        assert not legend.get_window_extent().overlaps(axes.get_window_extent())
        assert legend.get_window_extent().x1 <= figure.bbox.x1
        assert any("final)" in label.get_text() for label in legend.get_texts())
