"""Draw the charts, as SVG."""

import math

WIDTH, LEFT, LONGEST, ROW = 720, 220, 370, 22
MARKS = {
    "peer": ("#7d8790", "The two peers"),
    "fp32": ("#0b7fab", "Ours in fp32"),
    "int8": ("#d9730d", "Ours in int8"),
}


def draw(title, groups):
    """`groups` maps a heading to its bars: a name, a ratio, a note, and whether it is a peer's."""
    scale = LONGEST / max(ratio for bars in groups.values() for _, ratio, _, _ in bars)
    y = 26
    parts = [f'<text x="12" y="{y}" font-size="15" font-weight="bold">{title}</text>']
    for heading, bars in groups.items():
        y += ROW + 8
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{heading}</text>')
        for name, ratio, note, is_peer in bars:
            y += ROW
            length, colour = round(ratio * scale), "#9aa4ae" if is_peer else "#0b7fab"
            parts += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y}">{ratio:.1f}× ({note})</text>',
            ]
    return _svg(parts, y + 18)


def scatter(title, series):
    """`series` maps a name to its points: a ratio, a score, and a key of `MARKS`."""
    ratios, scores, _ = zip(*sum(series.values(), []), strict=True)
    low, high = math.floor(min(scores) - 0.3), math.ceil(max(scores) + 0.3)
    first, last = min(ratios) / 1.3, max(ratios) * 1.3

    def place(ratio, score):
        x = 50 + 650 * math.log(ratio / first) / math.log(last / first)
        return round(x), round(330 - 260 * (score - low) / (high - low))

    parts = [f'<text x="12" y="26" font-size="15" font-weight="bold">{title}</text>']
    for i, (colour, name) in enumerate(MARKS.values()):
        parts.append(f'<text x="{12 + 150 * i}" y="48" fill="{colour}">● {name}</text>')
    for score in range(low, high + 1):
        _, y = place(first, score)
        parts += [
            f'<path d="M50 {y}H700" stroke="#e6e9ec"/>',
            f'<text x="24" y="{y + 4}">{score}</text>',
        ]
    for ratio in (r for r in (1, 2, 5, 10, 20, 50, 100) if first < r < last):
        parts.append(
            f'<text x="{place(ratio, low)[0]}" y="350" text-anchor="middle">{ratio}×</text>'
        )
    for name, points in series.items():
        places = [place(ratio, score) for ratio, score, _ in points]
        line = " ".join(f"{x},{y}" for x, y in sorted(places))
        parts.append(f'<polyline points="{line}" fill="none" stroke="#9aa4ae"/>')
        for (x, y), (_, _, kind) in zip(places, points, strict=True):
            parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="{MARKS[kind][0]}"/>')
        x, y = min(places)
        parts.append(f'<text x="{x - 5}" y="{y - 10}">{name}</text>')
    return _svg(parts, 364)


def _svg(parts, height):
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
