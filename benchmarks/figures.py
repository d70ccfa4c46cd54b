"""Generates the published tables, the chart and the README's figures from `results.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.chart import draw_chart
from benchmarks.measurement import RESULTS_PATH, Comparison, format_number, format_table

_ROOT = Path(__file__).parents[1]
_PAGES = (_ROOT / "README.md", _ROOT / "docs/performance.md", _ROOT / "benchmarks/results.md")
_CHART = _ROOT / "docs/performance.svg"
_BENCHMARK_ORDER = ("edit", "capture", "patch", "watch", "history", "cli", "memory")
_BLOCK = re.compile(r"<!-- (?!end )([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)


def main() -> None:
    """Rewrites the generated files."""
    for path, text in render_files(json.loads(RESULTS_PATH.read_text())).items():
        path.write_text(text)


def render_files(results: dict[str, Any]) -> dict[Path, str]:
    """Returns the chart, and each page with its `<!-- NAME -->` blocks filled from `results`."""
    tables = results["tables"]
    comparisons = [
        Comparison(**fields)
        for name in sorted(results["comparisons"], key=_BENCHMARK_ORDER.index)
        for fields in results["comparisons"][name]
    ]
    blocks = {name: format_table(table["cells"]) for name, table in tables.items()} | {
        "version": f"The figures were measured on version {_list_versions(tables.values())}.",
        "targets": _format_targets(comparisons),
        "machines": _format_machines(tables),
        "speed": _format_speed_summary(results),
    }
    pages = {path: path.read_text() for path in _PAGES}
    if missing := blocks.keys() - _BLOCK.findall("".join(pages.values())):
        raise SystemExit(f"No page has a block for: {', '.join(sorted(missing))}. Add it to results.md.")

    def fill_block(block: re.Match[str]) -> str:
        return f"<!-- {block[1]} -->\n\n{blocks.get(block[1], 'Not measured yet.')}\n\n<!-- end -->"

    chart = draw_chart([comparison for comparison in comparisons if comparison.baseline_name])
    return {path: _BLOCK.sub(fill_block, text) for path, text in pages.items()} | {_CHART: chart}


def _format_targets(comparisons: list[Comparison]) -> str:
    rows = [["Work", "Interlock", "Peer or baseline", "Ratio", "Target", "Result"]]
    for comparison in comparisons:
        target, baseline, unit = comparison.target, comparison.baseline, comparison.unit
        if target is None:
            continue
        if comparison.baseline_name:
            cells = [
                f"{comparison.baseline_name}: {format_number(baseline)} {unit}",
                comparison.speedup_text,
                f"{target:g}× faster" if target >= 1 else f"within {1 / target:g}×",
            ]
        else:
            cells = ["", "", f"{'at least' if comparison.is_rate else 'under'} {baseline:,} {unit}"]
        result = "met" if comparison.speedup >= target else "**missed**"
        rows.append([comparison.label, f"{format_number(comparison.value)} {unit}", *cells, result])
    return format_table(rows)


def _format_machines(tables: dict[str, Any]) -> str:
    names_by_run = defaultdict(list)
    for name, table in tables.items():
        names_by_run[table["version"], table["machine"]].append(name)
    rows = [[*run, ", ".join(names)] for run, names in names_by_run.items()]
    return format_table([["Version", "Machine", "Tables"], *rows])


def _format_speed_summary(results: dict[str, Any]) -> str:
    """Returns the README's list of headline figures."""
    tables = [results["tables"][name] for name in ("edit", "capture", "history")]
    header, single_agent_row, *_ = tables[0]["cells"]
    (_, interlock_ms), *peer_times = (
        (name.split()[0], cell.split()[0])
        for name, cell in zip(header[1:], single_agent_row[1:], strict=True)
    )
    peers = ", ".join(f"{name} {median} ms" for name, median in peer_times if name != "Unguarded")
    capture = {item["label"]: Comparison(**item).speedup_text for item in results["comparisons"]["capture"]}
    slowdown = max(1 / Comparison(**item).speedup for item in results["comparisons"]["history"])
    core_counts = sorted({re.findall(r"\d+ cores", table["machine"])[0] for table in tables})
    return (
        f"Measured on version {_list_versions(tables)}, on {' and '.join(core_counts)} "
        "([figures and method](docs/performance.md)):\n\n"
        f"- A guarded, durable edit takes {interlock_ms} ms. Peers that do the same work: {peers}.\n"
        f"- Among 100,000 files, an undoable edit is {capture['An undoable edit, 100,000 files']} and a "
        f"command {capture['An undoable command, 100,000 files']} than with shadow-git checkpoints.\n"
        f"  Among 1,000 files, a command is {capture['An undoable command, 1,000 files']}.\n"
        "- With 1,000,000 actions in history, starting, proposing and listing take at most "
        f"{slowdown:.2f}× as long as with none."
    )


def _list_versions(tables: Iterable[dict[str, Any]]) -> str:
    return " and ".join(sorted({table["version"] for table in tables}))


if __name__ == "__main__":
    main()
