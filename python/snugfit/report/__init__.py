"""The report: one page, whose size does not grow with the trace."""

import base64
import html
import json
import os
from importlib import resources
from string import Template

from plotly.offline import get_plotlyjs

from snugfit import Holder, _core
from snugfit._core import format_bytes
from snugfit.formats.source import Progress
from snugfit.run_file import RunFile
from snugfit.text import holder_name, printable
from snugfit.verdict import Verdict

_COLUMNS = 1200
_ROWS = 480
_HOLDERS_LISTED = 15
# Paul Tol's muted scheme, which colour-blind readers can tell apart.
_COLOURS = ["#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933"]
_OTHERS_COLOUR = "#b4b9c2"


def starts_as_report(start: bytes) -> bool:
    return start.startswith(b"<!DOCTYPE html>") and b": snugfit report</title>" in start


def render(run: RunFile, verdict: Verdict | None, progress: Progress) -> str:
    holders = run.holders()
    coloured = holders[: len(_COLOURS)]
    drawing, limit = _draw(run, verdict, [holder.tag for holder in coloured], progress)
    data = {
        "columns": drawing["columns"],
        "eventsPerColumn": drawing["events_per_column"],
        "originalHeld": drawing["original_held"],
        "spanBytes": drawing["span_bytes"],
        "rows": _ROWS,
        "cells": base64.b64encode(drawing["cells"]).decode(),
        "names": [*(holder_name(holder.tag) for holder in coloured), "other blocks"],
        "colours": [*_COLOURS[: len(coloured)], _OTHERS_COLOUR],
        "roomBytes": verdict and verdict.room_bytes,
        "failure": verdict
        and {
            "event": verdict.failure["event"],
            "liveBytes": verdict.failure["live_bytes"],
            "requestedBytes": verdict.failure["requested_bytes"],
        },
    }
    limited = f"under a limit of {format_bytes(limit)}" if limit else "with room to spare"
    return Template(_asset("page.html")).substitute(
        title=_escape(os.path.basename(run.path)),
        description=_escape(run.describe()),
        notices=_notices(run, verdict),
        figures=_figures(run, drawing["replay"]),
        replay=f"replayed on a simulated device {limited}",
        holders=_holder_rows(holders),
        style=_asset("page.css"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script=_asset("page.js"),
    )


def _draw(
    run: RunFile, verdict: Verdict | None, tags: list[str], progress: Progress
) -> tuple["_core.Drawing", int]:
    """A failed run is drawn in the room that it had, if all of it fits there."""
    room = verdict.room_bytes if verdict else None
    if room:
        drawing = _core.draw(run.trace, room, _COLUMNS, _ROWS, tags, progress)
        if drawing["replay"]["completed"]:
            return drawing, room
    drawing = _core.draw(run.trace, 0, _COLUMNS, _ROWS, tags, progress)
    if error := drawing["replay"]["error"]:
        raise error
    return drawing, 0


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _notices(run: RunFile, verdict: Verdict | None) -> str:
    notices = [f'<p class="notice">Warning: {_escape(text)}.</p>' for text in run.warnings]
    if verdict is not None:
        advice = "".join(f"<li>{_escape(text)}</li>" for text in verdict.advice)
        notices.append(
            f'<section id="verdict" class="notice{" fits" if verdict.would_fit else ""}">'
            f"<h2>Verdict: {verdict.headline}</h2>"
            f"<p>A request for {format_bytes(verdict.failure['requested_bytes'])} failed. "
            f"{_escape(verdict.reason)}</p>"
            f"<p><strong>{_escape(verdict.outcome)}</strong> {_escape(verdict.caveat)}</p>"
            f"<ul>{advice}</ul></section>"
        )
    return "\n".join(notices)


def _figures(run: RunFile, replay: "_core.ReplayResult") -> str:
    figures = {
        "Peak live": run.trace.peak_live_bytes(),
        "Peak held by snugfit": replay["peak_held_bytes"],
    }
    if original := run.trace.original_peak_held_bytes():
        figures["Peak held in the original run"] = original
    return "\n".join(
        f"<div><dt>{name}</dt><dd>{format_bytes(size)}</dd></div>" for name, size in figures.items()
    )


def _holder_rows(holders: list[Holder]) -> str:
    total = max(sum(holder.bytes for holder in holders), 1)
    listed, rest = holders[:_HOLDERS_LISTED], holders[_HOLDERS_LISTED:]
    if rest:
        size, blocks = sum(each.bytes for each in rest), sum(each.blocks for each in rest)
        listed.append(Holder(f"({len(rest):,} more)", size, blocks))
    colours = _COLOURS + [_OTHERS_COLOUR] * len(listed)
    return "\n".join(
        f'<tr><td><span class="swatch" style="background:{colour}"></span>'
        f"{_escape(holder_name(holder.tag))}</td><td>{format_bytes(holder.bytes)}</td>"
        f"<td>{holder.bytes / total:.1%}</td><td>{holder.blocks:,}</td></tr>"
        for holder, colour in zip(listed, colours, strict=False)
    )
