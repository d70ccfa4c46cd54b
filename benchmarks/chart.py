"""Draws each comparison as a bar on a logarithmic scale, with its own light and dark backgrounds."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.measurement import Comparison

_WIDTH, _TOP, _ROW_HEIGHT = 900, 58, 24
_BASELINE_NAME_X, _LEFT, _RIGHT = 284, 470, 785
_STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d1d9e0;
  --ahead: #0969da; --behind: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --rule: #3d444d;
    --ahead: #4493f8; --behind: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: middle }
.paper { fill: var(--paper) } .faint { fill: var(--faint) } .rule { fill: var(--rule) }
.ink { fill: var(--ink) } .ahead { fill: var(--ahead) } .behind { fill: var(--behind) }
.middle { text-anchor: middle } .end { text-anchor: end }
"""


def draw_chart(comparisons: Sequence[Comparison]) -> str:
    """Returns the SVG for `comparisons`, each of which must have a `baseline_name`."""
    height = _TOP + _ROW_HEIGHT * len(comparisons) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img">',
        "<title>How many times faster or slower Interlock is than each peer or baseline</title>",
        f"<style>{_STYLE}</style>",
        _draw_box("paper", 0, 0, _WIDTH, height),
        *_iter_elements(comparisons),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _iter_elements(comparisons: Sequence[Comparison]) -> Iterator[str]:
    values = [
        0.25,
        4,
        *(value for comparison in comparisons for value in (comparison.speedup, comparison.target or 1)),
    ]
    low, high = math.log(min(values)), math.log(max(values))

    def to_x(speedup: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log(speedup) - low) / (high - low)

    yield _draw_text("", 16, 20, "Interlock against peers and baselines. A tick marks the target.")
    yield _draw_text("behind end", to_x(1) - 8, 20, "← slower")
    yield _draw_text("ahead", to_x(1) + 8, 20, "faster →")
    for speedup in (1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30, 100):
        if min(values) <= speedup <= max(values):
            yield _draw_text("faint middle", to_x(speedup), _TOP - 12, f"{max(speedup, 1 / speedup):g}×")
            yield _draw_box(
                "faint" if speedup == 1 else "rule",
                to_x(speedup) - 0.5,
                _TOP,
                1,
                _ROW_HEIGHT * len(comparisons),
            )
    for row, comparison in enumerate(comparisons):
        y, side = _TOP + _ROW_HEIGHT * (row + 0.5), "ahead" if comparison.speedup >= 1 else "behind"
        yield _draw_text("", 16, y, comparison.label)
        yield _draw_text("faint", _BASELINE_NAME_X, y, comparison.baseline_name)
        yield _draw_box(
            side, min(to_x(1), to_x(comparison.speedup)), y - 6, abs(to_x(comparison.speedup) - to_x(1)), 12
        )
        if comparison.target:
            yield _draw_box("ink", to_x(comparison.target) - 1, y - 9, 2, 18)
        yield _draw_text(f"{side} end", _WIDTH - 16, y, comparison.speedup_text)


def _draw_text(style: str, x: float, y: float, text: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(text.replace("`", ""))}</text>'


def _draw_box(style: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{style}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}"/>'
