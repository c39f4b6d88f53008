"""Tables in Markdown, and the chart."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from load import Figures

Rows = dict[str, dict[str, Figures]]


def table(heading: list[str], rows: Iterable[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in [heading, *rows]]
    print("", lines[0], "|---|" + "--:|" * (len(heading) - 1), *lines[1:], sep="\n", flush=True)


def number(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def ratio(ours: Figures, theirs: Figures) -> str:
    """That of the medians, with the least and the most of any one round."""
    rounds = [a / b for a, b in zip(ours.runs, theirs.runs, strict=True)]
    return f"{ours.cpu_micros / theirs.cpu_micros:.2f} ({min(rounds):.2f} to {max(rounds):.2f})"


def compare(rows: Rows, *peers: str) -> None:
    """Prints the CPU time of all sides, our ratio to each of the peers, and the other figures of the first row."""
    names = list(dict.fromkeys(name for sides in rows.values() for name in sides))
    costs = [
        [work, *(number(sides[name].cpu_micros) if name in sides else "" for name in names)]
        for work, sides in rows.items()
    ]
    table(["µs of CPU per request", *names], costs)
    ratios = [
        [work, *(ratio(sides["toolbus"], sides[peer]) if peer in sides else "" for peer in peers)]
        for work, sides in rows.items()
    ]
    table(["toolbus against", *peers], ratios)
    work, sides = next(iter(rows.items()))
    others = [
        [name, number(it.per_second), f"{it.p50_millis:.2f}", f"{it.p99_millis:.2f}", number(it.megabytes)]
        for name, it in sides.items()
    ]
    table([work, "Requests/s", "p50, ms", "p99, ms", "Peak MB"], others)


def chart(rows: Rows, path: Path) -> None:
    """A group of bars for each row, with a scale of its own."""
    parts, y = [], 6
    for work, sides in rows.items():
        y += 26
        parts.append(f'<text x="16" y="{y}" font-weight="600">{escape(work)}</text>')
        most = max(it.cpu_micros for it in sides.values())
        for name, it in sorted(sides.items(), key=lambda side: side[1].cpu_micros):
            y, width = y + 22, round(it.cpu_micros / most * 500)
            colour = "#3b5bdb" if name == "toolbus" else "#b6bdc9"
            parts.append(f'<text x="112" y="{y}" text-anchor="end">{escape(name)}</text>')
            parts.append(f'<rect x="120" y="{y - 12}" width="{width}" height="15" rx="2" fill="{colour}"/>')
            parts.append(f'<text x="{126 + width}" y="{y}">{number(it.cpu_micros)} µs</text>')
        y += 8
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y + 10}" font-family="sans-serif"'
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    path.write_text("\n".join([f'{frame} font-size="13" fill="#1a1f29">', paper, *parts, "</svg>\n"]))
