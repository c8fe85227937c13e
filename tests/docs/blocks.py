"""The manual as its reader's browser sees it: examples, links and headings."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@dataclass(frozen=True)
class Example:
    """A fenced or indented block, or one command of a block of shell."""

    page: str
    #: The anchor of the second-level heading above it.
    section: str
    line: int
    language: str
    text: str

    @property
    def topic(self):
        """Examples of one topic run together. Each integration starts afresh, and any other page is one topic."""
        return self.section if self.page == "integrations" else self.page

    def __str__(self):
        return f"{PAGES[self.page].relative_to(ROOT)}:{self.line}"

    @property
    def numbered(self):
        """The text, such that a traceback gives the page's own line numbers."""
        return "\n" * (self.line - 1) + self.text


def examples_of(page):
    found, section, tokens = [], "", _tokens(PAGES[page])
    for place, token in enumerate(tokens):
        if token.type == "heading_open" and token.tag == "h2":
            section = _anchor(tokens[place + 1].content)
        elif token.type in ("fence", "code_block"):
            first, text = token.map[0] + 1 + (token.type == "fence"), token.content
            parts = re.finditer(r"(?:.*\\\n)*.+" if token.info == "sh" else r"(?s).+", text)
            found += [
                Example(page, section, first + text.count("\n", 0, each.start()), token.info, each[0])
                for each in parts
            ]
    return found


def links_of(path):
    return [each.attrs.get("href") or each.attrs["src"] for each in _inline(path, "link_open", "image")]


def spans_of(path):
    """What stands between backticks."""
    return [each.content for each in _inline(path, "code_inline")]


def anchors_of(path):
    tokens = _tokens(path)
    headings = [tokens[place + 1].content for place, each in enumerate(tokens) if each.type == "heading_open"]
    return list(map(_anchor, headings))


def _anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def _inline(path, *types):
    return [child for token in _tokens(path) for child in token.children or () if child.type in types]


@cache
def _tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text())
