"""Checks the manual against the code that it describes."""

import re

import pytest

from interlock import Client
from interlock_common.config.settings import Settings
from interlock_common.config.types import Section
from support.locations import REPOSITORY_ROOT
from support.manual import read_section

DOCS = sorted(REPOSITORY_ROOT.glob("docs/*.md"))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_setting_names(section, prefix=""):
    for name, value in section:
        yield from iter_setting_names(value, f"{name}.") if isinstance(value, Section) else [prefix + name]


SETTINGS = set(iter_setting_names(Settings()))


@pytest.mark.parametrize("page", [*sorted(REPOSITORY_ROOT.glob("*.md")), *DOCS], ids=lambda page: page.name)
def test_every_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (REPOSITORY_ROOT / "README.md").read_text(), re.M)
    assert sorted(listed) == [page.name for page in DOCS]


def test_documented_limits_match_defaults():
    listed = dict(re.findall(r"^\| `(.*?)` \| `(.*?)` \|", read_section("settings", "Limits"), re.M))
    assert {name for name in SETTINGS if name.startswith("limits.")} <= listed.keys()
    for name, value in listed.items():
        table, key = name.split(".")
        assert Settings.model_validate({table: {key: value}}) == Settings(), name


def test_every_documented_setting_exists():
    tables = "|".join({name.split(".")[0] for name in SETTINGS if "." in name})
    named = {name for page in DOCS for name in re.findall(rf"`((?:{tables})\.\w+)[` ]", read_prose(page))}
    assert named
    assert named <= SETTINGS


def test_every_promise_links_existing_tests():
    page = (REPOSITORY_ROOT / "docs/promises.md").read_text()
    promises, checks = (
        re.findall(r"^\| \*\*(\w+)\*\* \|(.*)", part, re.M) for part in page.split("## Tests")
    )
    assert [name for name, _ in checks] == [name for name, _ in promises] != []
    for name, row in checks:
        tests = re.findall(r"\[`(test_\w+)`\]\(\.\./(.*?)\)", row)
        assert tests, name
        for test, path in tests:
            assert f"def {test}(" in (REPOSITORY_ROOT / path).read_text()


def test_every_python_client_method_is_documented():
    named = set(
        re.findall(
            r"`(\w+)[(`]", read_prose(REPOSITORY_ROOT / "docs/clients.md").split("\n## TypeScript\n")[0]
        )
    )
    assert {name for name in vars(Client) if not name.startswith("_")} <= named
