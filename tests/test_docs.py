"""The Markdown files lead where they say, and leave nothing out."""

import re
from pathlib import Path

import pytest

from tests.support.program import PROJECT

MANUAL = sorted(PROJECT.glob("docs/*.md"))
PAGES = [*sorted(PROJECT.glob("*.md")), *MANUAL, *sorted(PROJECT.glob("examples/*/*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path if path else page).resolve(), anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links(PROJECT / "README.md")}
    assert [page.name for page in MANUAL if page.resolve() not in linked] == []


def test_the_architecture_page_names_every_make_target():
    (targets,) = re.findall(r"^\.PHONY: (.+)", (PROJECT / "Makefile").read_text(), re.MULTILINE)
    named = re.findall(r"`make ([\w-]+)", (PROJECT / "docs/architecture.md").read_text())
    assert set(targets.split()) - set(named) == set()
