"""What the manual links to, names and quotes is there, and it names all that users can set."""

import functools
import re

import pytest

from command_line import succeed
from environment import ROOT
from manual import PAGES, blocks_of, holds, name_of, prose_of

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)

TREE_PATH = (
    r"(?<![\w/$.])(?:bench|cli|cmake|examples|include|plugins|python|src|tests|tools)/[\w./*-]*"
)


def links_of(page):
    """Gives each file that a page links to, with the anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def spans_of(page):
    """The code within a page's sentences and tables."""
    return " ; ".join(re.findall(r"`([^`]+)`", prose_of(page)))


@functools.cache
def whole_manual():
    return "".join(page.read_text() for page in PAGES)


def sources(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links_of(readme)}


@each_page
def test_the_files_and_targets_that_it_names_exist(page):
    paths = [path.rstrip("./") for path in re.findall(TREE_PATH, spans_of(page))]
    assert [path for path in paths if not any(ROOT.glob(path))] == []
    code = spans_of(page) + "".join(f" ; {block.code}" for block in blocks_of(page))
    targets = re.findall(r"(?:^|[;&] )make ([a-z][\w-]*)", code, re.MULTILINE)
    rules = " ".join(re.findall(r"^([\w -]+):(?!=)", sources("Makefile"), re.MULTILINE)).split()
    assert set(targets) <= set(rules)


@each_page
def test_what_it_quotes_of_a_source_is_there(page):
    for block in blocks_of(page):
        if block.file and (ROOT / block.file).exists():
            assert holds((ROOT / block.file).read_text(), f"...{block.code}..."), block.place


def test_it_names_every_flag():
    commands = re.findall(r"^  ([a-z]+)  ", succeed("--help"), re.MULTILINE)
    assert {"upscale", "trtexec"} <= set(commands)
    pages = "".join(succeed(command, "--help") for command in commands)
    flags = set(re.findall(r"^  (--[\w-]+)", pages, re.MULTILINE))
    assert flags <= set(re.findall(r"--[\w-]+", whole_manual()))


def test_the_page_of_options_has_every_key_and_variable():
    keys = re.findall(r'\{"(\w+)", options_parse', sources("src/engine/options.c"))
    variables = re.findall(r'"((?:BRAZEN|TRTEXEC)_\w+)"', sources("src/**/*.c", "cli/**/*.c"))
    assert "precision" in keys and "BRAZEN_DEVICE" in variables
    assert {*keys, *variables} <= set(spans_of(ROOT / "docs/options.md").split())
