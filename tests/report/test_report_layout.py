"""The report's layout in a real browser: on a phone, after sorting, by keyboard and in print."""

import pytest
from playwright.sync_api import expect

from riskfold.report.figures import plots
from riskfold.report.table import Mark

pytestmark = pytest.mark.xdist_group("published")
STUDIES = ["demo_study", "paper_study", "published", "troubled_study", "users_study"]
every_study = pytest.mark.parametrize("study", STUDIES, indirect=True)
PHONE, DESKTOP, PAPER = 390, 1280, 680
# Each stretch of letters, digits and full stops that lies on two lines.
BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const range = new Range(), broken = [];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/[a-z0-9][a-z0-9.]*[a-z0-9]/gi)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (word[0].length < 30 && range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


@pytest.fixture
def study(request):
    return request.getfixturevalue(request.param)


def as_printed(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 800})
    return page


def scroll_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


@every_study
def test_every_link_and_tooltip_has_its_target(study, show_report):
    page = show_report(study)
    anchors = page.evaluate("[...document.querySelectorAll('[id]')].map(node => node.id)")
    named = page.evaluate(
        """[...document.querySelectorAll('[href^="#"], [aria-describedby]')].flatMap(node =>
            (node.getAttribute('aria-describedby') ?? decodeURI(node.hash.slice(1))).trim().split(' '))"""
    )
    assert len(set(anchors)) == len(anchors)
    assert len(named) > 50
    assert set(named) - set(anchors) == set()
    assert page.locator("a:not([href])").count() == 0


@every_study
def test_on_a_phone_every_figure_is_whole_and_legible(study, show_report):
    page = show_report(study, PHONE, unfolded=True)
    images = page.locator("figure img").evaluate_all(
        """images => Promise.all(images.map(async image => {
            await image.decode();
            const {left, right, width} = image.getBoundingClientRect();
            return [left, right, width / image.naturalWidth];
        }))"""
    )
    assert len(images) == len(list((study.folder.root / "figures").rglob("*.png")))
    for left, right, scale in images:
        assert 0 <= left < right <= PHONE
        assert plots.STYLE["font.size"] * plots.DPI / 72 * scale >= 11


@every_study
def test_no_word_breaks_and_the_page_never_scrolls_sideways(study, show_report):
    page = show_report(study, PHONE, unfolded=True)
    assert (page.evaluate(BROKEN_WORDS), scroll_width(page)) == ([], PHONE)
    page.set_viewport_size({"width": DESKTOP, "height": 800})
    assert (page.evaluate(BROKEN_WORDS), scroll_width(page)) == ([], DESKTOP)
    # Chromium shrinks a printed page that is too wide, which other browsers cut.
    as_printed(page)
    assert (page.evaluate(BROKEN_WORDS), scroll_width(page)) == ([], PAPER)


def test_on_a_phone_a_short_name_stays_on_one_line(demo_study, show_report):
    page = show_report(demo_study, PHONE, unfolded=True)
    lines = page.get_by_text("smollm2-135m_all", exact=True).evaluate_all(
        """names => names.map(name => {
            const range = new Range();
            range.selectNodeContents(name);
            return new Set([...range.getClientRects()].map(box => box.top)).size;
        })"""
    )
    assert len(lines) > 20
    assert set(lines) == {1}


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_heading_s_tooltip_covers_no_row_after_sorting(demo_study, show_report, width):
    page = show_report(demo_study, width, unfolded=True)
    exhibit, tip = page.locator("[id='tables/details/risk']"), page.get_by_role("tooltip")
    heading = exhibit.locator("thead button[aria-describedby]").first
    for sort in (heading.click, lambda: heading.press("Enter")):
        sort()
        expect(tip).to_be_in_viewport(ratio=1)
        box = tip.bounding_box()
        assert box["y"] + box["height"] <= exhibit.locator("tbody tr").first.bounding_box()["y"]


@pytest.mark.parametrize(
    ("study", "anchor", "totals"),
    [
        ("demo_study", "tables/study/compute", [-1]),
        ("demo_study", "tables/final", [-2, -1]),
        ("demo_study", "tables/length/risk", [0]),
        ("published", "tables/study/test", [-1]),
        ("troubled_study", "tables/missing/risk", [0]),
    ],
    indirect=["study"],
)
def test_sorting_leaves_a_total_in_its_place(study, show_report, anchor, totals):
    exhibit = show_report(study, unfolded=True).locator(f"[id='{anchor}']")
    written, *orders = exhibit.evaluate(
        """exhibit => {
            const rows = () => [...exhibit.querySelector('tbody').rows].map(row => row.textContent);
            const sorts = [...exhibit.querySelectorAll('thead button')].flatMap(button => [button, button]);
            return [rows(), ...sorts.map(button => { button.click(); return rows(); })];
        }"""
    )
    assert any(rows != written for rows in orders)
    for rows in orders:
        assert [rows[index] for index in totals] == [written[index] for index in totals]
        assert sorted(rows) == sorted(written)


@pytest.mark.parametrize("study", ["paper_study", "troubled_study"], indirect=True)
def test_every_mark_takes_the_focus_and_has_a_legend_beside_it(study, show_report):
    page = show_report(study, unfolded=True)
    marks = page.locator("sup").evaluate_all(
        """marks => marks.map(mark => {
            const legend = mark.closest('.card, .exhibit').querySelector(':scope > .legend');
            return [mark.textContent, mark.tabIndex, legend?.textContent ?? ''];
        })"""
    )
    assert len({mark for text, _, _ in marks for mark in text}) > 1
    assert all(tab_index == 0 and set(text) <= set(legend) for text, tab_index, legend in marks)
    for place in (".answers", ".ranking", "td"):
        mark = page.locator(f"{place} sup").first
        mark.focus()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Tab")
        expect(mark).to_be_focused()
        meaning = page.locator(f"[id='mark-{Mark(mark.inner_text()[0])}']").inner_text()
        expect(page.get_by_role("tooltip")).to_contain_text(meaning)
        expect(page.locator(".legend").get_by_text(meaning).first).to_be_visible()


def test_the_printed_checklist_is_one_table_with_several_words_to_a_line(demo_study, show_report):
    page = as_printed(show_report(demo_study))
    table = page.locator("[id='for_paper/checklist'] table:visible")
    number, *texts = table.locator("thead th").evaluate_all("cells => cells.map(cell => cell.offsetWidth)")
    assert table.count() == 1
    assert number < 60
    assert min(texts) > 140
