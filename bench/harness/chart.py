"""Draws the benchmark's speeds as bars."""

ROW, LEFT, LONGEST = 20, 140, 380


def chart(seconds: dict[str, dict[str, float]]) -> str:
    """`seconds` is by workload, then by loader. The first loader is marked."""
    parts, top = [], 28
    for workload, times in seconds.items():
        top += ROW + 6
        parts.append(f'<text x="12" y="{top}" font-weight="bold">{workload}</text>')
        for place, (loader, time) in enumerate(times.items()):
            top += ROW
            width, colour = LONGEST * min(times.values()) / time, "#94a3b8" if place else "#0f766e"
            parts += [
                f'<text x="{LEFT - 8}" y="{top}" text-anchor="end">{loader}</text>',
                f'<path d="M{LEFT} {top - 12}h{width:.0f}v15H{LEFT}z" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6:.0f}" y="{top}">{time:.2f} s</text>',
            ]
    size = f'width="{LEFT + LONGEST + 70}" height="{top + ROW}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        '<text x="12" y="22">Speed from files to Parquet. A longer bar is faster.</text>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
