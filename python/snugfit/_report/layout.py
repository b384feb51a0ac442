"""Draws an allocator's own chunks, as a log lists them, in rows that read like text."""

from collections.abc import Iterator

from snugfit._core import format_bytes
from snugfit._readers.logs.excerpt import Layout

_ROWS = 8
_WIDTH = 1200
_ROW_HEIGHT = 30
_BAR_HEIGHT = 22


def draw_layout(layout: Layout, requested_bytes: int | None) -> str:
    total = sum(map(abs, layout.runs))
    holes = [-run for run in layout.runs if run < 0]
    shapes, start = [], 0
    for run in layout.runs:
        if run == 0:
            row, left = divmod(start * _ROWS * _WIDTH / total, _WIDTH)
            shapes.append(f'<path d="M{left:.2f} {row * _ROW_HEIGHT - 3}v{_BAR_HEIGHT + 6}"/>')
        kind = "live" if run > 0 else "free"
        shapes += _bars(start, abs(run), total, kind, f"{format_bytes(abs(run))} {kind}")
        start += abs(run)
    caption = (
        f"Blue is in use and white is free, by address; a line parts two regions. Of "
        f"{format_bytes(total)}, {format_bytes(sum(holes))} is free, and the largest hole is "
        f"{format_bytes(max(holes, default=0))}."
    )
    request = ""
    if requested_bytes:
        bars = list(_bars(0, min(requested_bytes, total), total, "request", "The failed request"))
        request = f"<p>The request, to the same scale:</p>{_picture(bars, len(bars))}"
    return (
        '<section id="map"><h2>Where the memory lay when the request failed</h2>'
        f'{_picture(shapes, _ROWS)}<p class="quiet">{caption}</p>{request}</section>'
    )


def _picture(shapes: list[str], rows: int) -> str:
    box = f"-1 -4 {_WIDTH + 2} {rows * _ROW_HEIGHT}"
    return (
        f'<svg viewBox="{box}" role="img" aria-label="A map of addresses">{"".join(shapes)}</svg>'
    )


def _bars(start: int, size: int, total: int, kind: str, title: str) -> Iterator[str]:
    """One for each row that these bytes reach."""
    left, right = (offset * _ROWS * _WIDTH / total for offset in (start, start + size))
    for row in range(int(left // _WIDTH), _ROWS):
        first, last = max(left - row * _WIDTH, 0), min(right - row * _WIDTH, _WIDTH)
        if last <= first:
            return
        yield (
            f'<rect class="{kind}" x="{first:.2f}" y="{row * _ROW_HEIGHT}" '
            f'width="{last - first:.3f}" height="{_BAR_HEIGHT}"><title>{title}</title></rect>'
        )
