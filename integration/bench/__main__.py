"""With no names it runs them all, and writes the table and the chart into docs/."""

import re
import sys
from html import escape

from integration.bench import acp, changes, load, page, scale, screens, servers, steering, turns
from integration.sandbox import PROJECT

BENCHMARKS = {
    "screens": screens.idle_sessions,
    "warm": turns.warm,
    "cold": turns.cold,
    "first": turns.first,
    "now": steering.now,
    "deltas": steering.deltas,
    "acp": acp.turns,
    "command": turns.command,
    "a2a": servers.a2a,
    "relay": servers.relay,
    "hop": turns.hop,
    "changes": changes.large_folder,
    "scale": scale.large_home,
    "idle": turns.idle,
    "page": page.large_review,
    "load": load.under_load,
}
HEAD = (
    "| Measure | Threadline | Beside | Result | Target | | Samples |\n|---|---|---|---|---|---|---|"
)


def chart(rows):
    """A bar for each target: how much of what it allows is used."""

    def text(x, y, anchor, words):
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    judged = [(row.name, used) for row in rows if (used := row.judge()[2]) is not None]
    left, whole, step = 380, 160, 20
    height = step * (len(judged) + 2)
    parts = [f'<rect width="820" height="{height}" fill="#fff"/>']
    for number, (name, used) in enumerate(judged, 1):
        y, width = step * number + 10, max(min(used, 2) * whole, 1)
        colour, label = ("#2a7f62", "") if used <= 1 else ("#c4432b", ", missed")
        parts += [
            text(left - 8, y + 11, "end", name.replace("`", "")),
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>',
            text(left + max(width, whole) + 6, y + 11, "start", f"{max(used, 0):.0%}{label}"),
        ]
    parts.append(f'<path d="M{left + whole} 22V{height - 6}" stroke="#222"/>')
    parts.append(text(left + whole, 16, "middle", "the target (shorter is better)"))
    frame = f'viewBox="0 0 820 {height}" font-family="sans-serif" font-size="12" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    print(HEAD)
    rows = []
    for name in names or BENCHMARKS:
        for row in list(BENCHMARKS[name]()):
            print(row.line(), flush=True)
            rows.append(row)
    if not names:
        manual, table = (
            PROJECT / "docs/internals/benchmarks.md",
            [HEAD, *(row.line() for row in rows), ""],
        )
        text = re.sub(re.escape(HEAD) + r"\n(\|.*\n)+", "\n".join(table), manual.read_text("utf-8"))
        manual.write_text(text, "utf-8")
        manual.with_suffix(".svg").write_text(chart(rows), "utf-8")


main(sys.argv[1:])
