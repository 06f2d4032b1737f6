"""The manual's links, and the files of this repository that it names."""

import re

import pytest
from studies import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r'\]\(([^)]+)\)|src="([^"]+)"', prose(page))
    return [link or image for link, image in found if "://" not in link + image]


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_manual_stays_short():
    assert len(PAGES) <= 18
    assert sum(len(page.read_text().split()) for page in PAGES) < 30_000


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    listed = {link.partition("#")[0] for link in links(readme)}
    assert [page.name for page in manual if f"docs/{page.name}" not in listed] == []


def test_the_modules_that_the_manual_names_exist():
    named = {name for page in PAGES for name in re.findall(r"\b\w+/[\w/]+\.py\b", prose(page))}
    assert "store/store.py" in named
    roots = REPOSITORY, REPOSITORY / "src/riskfold"
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
