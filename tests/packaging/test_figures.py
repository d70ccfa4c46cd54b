"""The published performance figures come from benchmarks/results.json."""

import json
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def figures(monkeypatch):
    """The generator's module, which is not installed."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return import_module("benchmarks.figures")


@pytest.fixture
def results(figures):
    return json.loads(figures.RESULTS_PATH.read_text())


def test_generated_files_match_results(figures, results):
    stale = [path.name for path, text in figures.render_files(results).items() if path.read_text() != text]
    assert stale == [], "Run `make figures`."


def test_changed_result_reaches_readme_and_detailed_table(figures, results):
    results["tables"]["edit"]["cells"][1][1] = "12345 (1 to 99999)"
    changed = {path.name for path, text in figures.render_files(results).items() if "12345" in text}
    assert changed == {"README.md", "results.md"}


def test_table_without_block_is_rejected(figures, results):
    results["tables"]["unpublished"] = results["tables"]["cli"]
    with pytest.raises(SystemExit, match="unpublished"):
        figures.render_files(results)
