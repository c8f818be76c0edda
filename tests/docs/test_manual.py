"""The README and docs/ point only at things that exist. No command is run."""

import re
import shlex
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from slotwise.cli.main import build_app
from support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    for block in MarkdownIt().enable("table").parse(page.read_text()):
        yield block
        yield from block.children or ()


def anchors(page):
    """The headings, as GitHub names them."""
    titles = [title.content for mark, title in pairwise(tokens(page)) if mark.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def linked(page):
    """Each relative link's file and anchor."""
    for token in tokens(page):
        link = token.attrGet("href") or token.attrGet("src")
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def commands(page, program):
    """The arguments of each use of a program, and whether it stands in a code block rather than in a sentence."""
    for token in tokens(page):
        in_block = token.type == "fence" and token.info in ("sh", "")
        if in_block or token.type == "code_inline":
            for line in token.content.replace("\\\n", " ").splitlines():
                if found := re.match(rf"\s*(?:\w+=\S* +)*{program} +(.*)", line):
                    yield shlex.split(re.split(r" [&|>]", found[1])[0], comments=True), in_block


@pytest.fixture(scope="module")
def parser():
    return get_command(build_app())


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    for target, anchor in linked(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading #{anchor}"


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in linked(PAGES[0])}


@each_page
def test_every_slotwise_command_line_parses(page, parser):
    for (name, *arguments), in_block in commands(page, "slotwise"):
        if name == "--help":
            continue
        assert name in parser.commands
        # A sentence may name a command without the arguments that it needs.
        if in_block or arguments:
            parser.commands[name].make_context(name, arguments)


@each_page
def test_every_benchmark_that_is_named_exists(page):
    named = set(re.findall(r"python\s+-m\s+benchmarks\.(\w+)", page.read_text())) - {"NAME"}
    assert named <= {module.stem for module in (ROOT / "benchmarks").glob("*.py")}


@each_page
def test_every_make_target_that_is_named_exists(page):
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert {arguments[0] for arguments, _ in commands(page, "make") if arguments[0] != "-C"} <= targets
