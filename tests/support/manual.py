"""Reads sections of the manual, for tests that run them or compare them with the code."""

import re

from support.locations import REPOSITORY_ROOT

DOCS = REPOSITORY_ROOT / "docs"


def read_section(page, heading):
    """Returns the text under `heading` in `page`, up to the next heading of the same or a higher level."""
    text = (DOCS / f"{page}.md").read_text()
    start = re.search(rf"^(#+) {re.escape(heading)}\n", text, re.M)
    assert start, f"{page}.md has no heading {heading}"
    return re.split(rf"\n\n#{{1,{len(start[1])}}} ", text[start.end() :])[0]


def read_code_blocks(page, heading, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", read_section(page, heading), re.S)
