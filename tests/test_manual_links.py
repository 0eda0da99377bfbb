"""What the manual, and the code's messages and comments, point to is there."""

import re
from pathlib import Path

import pytest

from rl.config.schema import KEYS, SECTIONS
from tests.runs import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted({*MANUAL, *ROOT.glob("*.md")})
SOURCES = [
    ROOT / "Dockerfile",
    *(
        path
        for folder in ("rl", "configs", "examples", "benchmarks")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".toml", ".html", ".yaml", ".sbatch")
    ),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def leads_somewhere(link, start):
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    return target.exists() and (not anchor or anchor in anchors(target))


def links_in(page):
    return [each for each in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in each]


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links_in(page) if not leads_somewhere(link, page)] == []


def test_the_pages_that_messages_and_comments_name_exist():
    named = [
        (source.relative_to(ROOT), link)
        for source in SOURCES
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", source.read_text(encoding="utf-8"))
    ]
    assert named
    assert [each for each in named if not leads_somewhere(each[1], ROOT / "README.md")] == []


@each_page
def test_the_files_of_the_tree_that_a_page_names_exist(page):
    named = re.findall(r"`((?:rl|tests|configs|examples|benchmarks)/[\w./-]*)`", prose(page))
    real = [name for name in named if "NAME" not in name]
    assert [name for name in real if not (ROOT / name).exists()] == []


@each_page
def test_the_keys_that_a_page_names_exist(page):
    named = re.findall(rf"`((?:{'|'.join(SECTIONS)})\.\w+)(?:`| =)", prose(page))
    files = (".json", ".jsonl", ".toml", ".py", ".html", ".safetensors")
    assert [key for key in named if key not in KEYS and Path(key).suffix not in files] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_in(MANUAL[0])}
    assert set(MANUAL[1:]) - linked == set()


@pytest.mark.parametrize("link", ["gone.md", "page.md#gone", "#gone", "page.md#only-a-comment"])
def test_a_dead_link_would_be_noticed(link, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"# It's `here`\n[a](#its-here), [b]({link})\n```sh\n# Only a comment\n```\n")
    assert [each for each in links_in(page) if not leads_somewhere(each, page)] == [link]
