"""Draws the HTML report's charts as inline SVG."""

import html
import math
from collections import defaultdict
from itertools import groupby

from repro_audit.report.document import Bars, HeatMap, Plot
from repro_audit.report.text import printable

SHADES = 8
# The plot's size, and the edges of the area that holds its points.
WIDTH, HEIGHT = 720, 300
LEFT, RIGHT, TOP, BOTTOM = 72, 696, 12, 252


def escape(text: str) -> str:
    return html.escape(printable(text))


def bars(chart: Bars) -> str:
    if not chart.counts:
        return ""
    largest = max(number for _, number in chart.counts) or 1
    rows = "".join(
        f"<span>{escape(label)}</span><span>{number:,}</span>"
        f'<svg><rect width="{number and max(0.4, 100 * number / largest):.1f}%" height="100%" rx="2"/></svg>'
        for label, number in chart.counts
    )
    return _figure(chart.title, f'<div class="bars">{rows}</div>')


def heat_map(chart: HeatMap) -> str:
    """One path per shade, which is a tenth of the size of one rectangle per cell."""
    columns = max(map(len, chart.cells), default=0)
    if not columns:
        return ""
    strokes: defaultdict[int, list[str]] = defaultdict(list)
    for y, row in enumerate(chart.cells):
        x = 0
        for shade, run in groupby(map(_shade, row)):
            length = len(list(run))
            strokes[shade].append(f"M{x} {y}.5h{length}")
            x += length
    paths = "".join(_shaded(shade, "".join(moves)) for shade, moves in sorted(strokes.items()))
    key = "".join(_shaded(shade, f"M{shade} .5h1") for shade in range(SHADES + 1))
    height = min(320, max(32, 16 * len(chart.cells)))
    axes = [f"{way}: {escape(label)}" for way, label in (("across", chart.x_label), ("down", chart.y_label)) if label]
    return _figure(
        chart.title,
        f'<svg class="heat" role="img" aria-label="{escape(chart.title)}" height="{height}" '
        f'viewBox="0 0 {columns} {len(chart.cells)}" preserveAspectRatio="none">{paths}</svg>'
        f'<p class="dim key"><span>{"; ".join(axes)}</span>'
        f'none <svg class="heat" viewBox="0 0 {SHADES + 1} 1">{key}</svg> all</p>',
    )


def plot(chart: Plot) -> str:
    points = [(x, y) for x, y in chart.points if math.isfinite(x) and math.isfinite(y)]
    if not points:
        return ""
    xs = _span([x for x, _ in points] + [x for x, _ in chart.x_ticks])
    ys = _span([0.0, *(y for _, y in points)])
    parts = []
    for y in _ticks(ys):
        at = _place(y, ys, BOTTOM, TOP)
        parts.append(f'<path class="grid" d="M{LEFT} {at}H{RIGHT}"/>{_label(LEFT - 8, at + 4, f"{y:.3g}", "end")}')
    ticks = chart.x_ticks or [(x, f"{x:.3g}") for x in _ticks(xs)]
    for x, text in ticks[:: math.ceil(len(ticks) / 12)]:
        at = _place(x, xs, LEFT, RIGHT)
        parts.append(f'<path class="grid" d="M{at} {TOP}V{BOTTOM + 4}"/>{_label(at, BOTTOM + 18, text)}')
    # Points that share a pixel are drawn once, which bounds the size.
    dots = dict.fromkeys(f"M{_place(x, xs, LEFT, RIGHT)} {_place(y, ys, BOTTOM, TOP)}h0" for x, y in points)
    parts += [
        f'<path class="dots" d="{"".join(dots)}"/>',
        _label((LEFT + RIGHT) // 2, HEIGHT - 8, chart.x_label),
        f'<g transform="rotate(-90)">{_label(-(TOP + BOTTOM) // 2, 14, chart.y_label)}</g>',
    ]
    svg = f'<svg class="plot" role="img" aria-label="{escape(chart.title)}" viewBox="0 0 {WIDTH} {HEIGHT}">'
    return _figure(chart.title, f"{svg}{''.join(parts)}</svg>")


def _figure(title: str, body: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{body}</figure>"


def _shade(share: float) -> int:
    """Rounds up, so that a single differing element shows."""
    return math.ceil(min(share, 1) * SHADES) if share > 0 else 0


def _shaded(shade: int, moves: str) -> str:
    look = f'stroke-opacity="{0.25 + 0.75 * shade / SHADES:.2f}"' if shade else 'class="none"'
    return f'<path {look} d="{moves}"/>'


def _span(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    return (low, high) if high / 4 - low / 4 > 1e-300 else (low, low + max(1.0, abs(low) / 1024))


def _place(value: float, span: tuple[float, float], start: int, end: int) -> int:
    # Halving keeps the differences finite over the whole range of float64.
    return round(start + (end - start) * ((value / 2 - span[0] / 2) / (span[1] / 2 - span[0] / 2)))


def _ticks(span: tuple[float, float]) -> list[float]:
    """About five round numbers."""
    rough = span[1] / 5 - span[0] / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
    return [step * index for index in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


def _label(x: int, y: int, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
