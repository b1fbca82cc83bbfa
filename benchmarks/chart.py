"""Draw the README's chart, as SVG."""

WIDTH, LEFT, LONGEST, ROW = 720, 220, 370, 22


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
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 18}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
