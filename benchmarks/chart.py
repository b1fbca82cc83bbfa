"""Draw accuracy against speed, as SVG."""

import math
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 760, 400
LEFT, RIGHT, TOP, BOTTOM = 56, 740, 70, 350
OURS, OTHERS, GRID = "#0b6fa4", "#66707a", "#e9ecef"


class Point(NamedTuple):
    name: str
    speed: float
    score: float


def scatter(title, subtitle, points, levels, paces):
    """`levels` maps names to scores that have no speed, and `paces` to speeds without a score."""
    scores = [*(each.score for each in points), *levels.values()]
    speeds = [*(each.speed for each in points), *paces.values()]
    low, high = math.floor(min(scores) - 0.3), math.ceil(max(scores) + 0.3)
    first, last = min(speeds) / 1.4, max(speeds) * 1.5

    def x_of(speed):
        return round(LEFT + (RIGHT - LEFT) * math.log(speed / first) / math.log(last / first))

    def y_of(score):
        return round(BOTTOM - (BOTTOM - TOP) * (score - low) / (high - low))

    parts = [
        _text(12, 24, title, 'font-size="15" font-weight="bold"'),
        _text(12, 44, subtitle, f'fill="{OTHERS}"'),
        _text((LEFT + RIGHT) // 2, HEIGHT - 12, "Words a second", 'text-anchor="middle"'),
        _text(12, TOP - 8, "LAS"),
    ]
    for score in range(low, high + 1):
        parts.append(f'<path d="M{LEFT} {y_of(score)}H{RIGHT}" stroke="{GRID}"/>')
        parts.append(_text(LEFT - 8, y_of(score) + 4, str(score), 'text-anchor="end"'))
    for speed in (n * 10**power for power in range(1, 7) for n in (1, 3)):
        if first < speed < last:
            parts.append(_text(x_of(speed), BOTTOM + 18, f"{speed:,}", 'text-anchor="middle"'))
    dashed, grey = f'stroke="{OTHERS}" stroke-dasharray="4 4"', f'fill="{OTHERS}"'
    for name, score in levels.items():
        parts.append(f'<path d="M{LEFT} {y_of(score)}H{RIGHT}" {dashed}/>')
        parts.append(_text(LEFT + 4, y_of(score) + 15, name, grey))
    for name, speed in paces.items():
        parts.append(f'<path d="M{x_of(speed)} {TOP}V{BOTTOM}" {dashed}/>')
        parts.append(_text(x_of(speed) - 6, BOTTOM - 8, name, f'{grey} text-anchor="end"'))
    placed = []
    for point in sorted(points, key=lambda each: -each.speed):
        x, y = x_of(point.speed), y_of(point.score)
        parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="{OURS}"/>')
        half = round(3.5 * len(point.name))
        x, y = min(max(x, LEFT + half), WIDTH - half), y - 10
        if any(abs(x - a) < half + size and abs(y - b) < 14 for a, b, size in placed):
            y += 29  # Below the point, where the place above it is taken.
        placed.append((x, y, half))
        parts.append(_text(x, y, point.name, f'fill="{OURS}" text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            "<style>text { stroke: white; stroke-width: 4px; paint-order: stroke }</style>",
            *parts,
            "</svg>\n",
        ]
    )


def _text(x, y, text, style=""):
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
