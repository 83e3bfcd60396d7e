"""The README and the pages of docs/, as prose and fenced blocks."""

import re
from dataclasses import dataclass

from environment import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"`([\w./-]+\.\w+)`(?:\]\(\S+\))?:\s*\Z")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    file: str | None  # that which the sentence before the block ends in


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCE.sub("", page.read_text())


def blocks_of(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        indent, language, code = match.groups()
        before = text[: match.start()]
        line, file = before.count("\n") + 1, FILE_NAME.search(before)
        yield Block(
            f"{name_of(page)}:{line}",
            language,
            re.sub(f"(?m)^{indent}", "", code),
            file[1] if file and language not in ("sh", "console", "text") else None,
        )


def holds(text, shown):
    """Whether `shown` is the text, but for its spacing, and for what `...` leaves out."""
    pieces = ["".join(piece.split()) for piece in re.split(r"(?:// )?\.\.\.", shown)]
    return re.fullmatch(".*?".join(map(re.escape, pieces)), "".join(text.split())) is not None
