"""The report: one page, whose size does not grow with the trace."""

import base64
import html
import json
from collections.abc import Mapping
from importlib import resources
from string import Template

from plotly.offline import get_plotlyjs

from snugfit import _core
from snugfit._analysis.diagnosis import Diagnosis
from snugfit._analysis.holdings import CATEGORIES, Holdings, by_category
from snugfit._analysis.verdict.verdict import Verdict
from snugfit._api.records import Holder
from snugfit._core import format_bytes
from snugfit._readers.formats.source import Progress
from snugfit._readers.log_file import LogFile
from snugfit._readers.run_file import RunFile
from snugfit._report.flame import flame_graph
from snugfit._report.layout import draw_layout
from snugfit._text import file_name, holder_name, printable

_COLUMNS = 1200
_ROWS = 480
_HOLDERS_LISTED = 15
# Paul Tol's muted scheme, which colour-blind readers can tell apart.
_COLOURS = ["#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933"]
_OTHERS_COLOUR = "#b4b9c2"
# His light scheme, on which dark text can be read.
_CATEGORY_COLOURS = {
    "parameters": "#77aadd",
    "gradients": "#44bb99",
    "optimizer": "#eedd88",
    "activations": "#ee8866",
    "other": "#cfd3da",
}


def starts_as_report(start: bytes) -> bool:
    return start.startswith(b"<!DOCTYPE html>") and b": snugfit report</title>" in start


def render(file: RunFile | LogFile, diagnosis: Diagnosis, progress: Progress) -> str:
    if isinstance(file, LogFile):
        parts = _parts_for_a_log(file)
    else:
        parts = _parts_for_a_trace(file, diagnosis, progress)
    return Template(_asset("page.html")).substitute(
        parts,
        title=_escape(file_name(file.path)),
        notices=_notices(file, diagnosis),
        style=_asset("page.css"),
    )


def _parts_for_a_log(file: LogFile) -> dict[str, str]:
    figures, body = {}, ""
    if (message := file.message) is not None:
        failure = message.failure
        figures = {
            "Request": failure.requested_bytes,
            "Live": failure.live_bytes,
            "Held": failure.held_bytes,
            "Still free to take": failure.available_bytes,
        }
        if message.layout is not None:
            body += draw_layout(message.layout, failure.requested_bytes)
        body += _holders("Largest holders that the log names", file.holders(), [])
    return {"description": _escape(file.describe()), "figures": _figures(figures), "body": body}


def _parts_for_a_trace(run: RunFile, diagnosis: Diagnosis, progress: Progress) -> dict[str, str]:
    verdict, holdings, holders = diagnosis.verdict, diagnosis.holdings, run.holders()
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
        "kinds": _kinds(run, drawing) if holdings.categories else [],
        "flame": flame_graph(run),
        "categories": {
            key: {"name": name, "colour": _CATEGORY_COLOURS[key]}
            for key, name in CATEGORIES.items()
        },
        "roomBytes": verdict and verdict.room_bytes,
        "failure": run.refused
        and {
            "event": run.refused["event"],
            "liveBytes": run.refused["live_bytes"],
            "requestedBytes": run.refused["requested_bytes"],
        },
    }
    limited = f"under a limit of {format_bytes(limit)}" if limit else "with room to spare"
    figures = {
        "Peak live": run.trace.peak_live_bytes(),
        "Peak held by snugfit": drawing["replay"]["peak_held_bytes"],
        "Peak held in the original run": run.trace.original_peak_held_bytes() or None,
    }
    return {
        "description": f"{_escape(run.describe())}; replayed on a simulated device {limited}",
        "figures": _figures(figures),
        "body": Template(_asset("replay.html")).substitute(
            holders=_holders("Largest holders at the peak", holders, _COLOURS),
            kinds=_kinds_section(holdings),
            flame=_asset("flame.html") if data["flame"] else "",
            unknown=_escape(" ".join(holdings.unknown)),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            plotly=get_plotlyjs(),
            script=_asset("page.js") + _asset("holdings.js"),
        ),
    }


def _kinds(run: RunFile, drawing: "_core.Drawing") -> list[dict[str, int]]:
    """One for each column of the drawing."""
    step = drawing["events_per_column"]
    columns = _core.kinds_over_time(run.trace, step)
    return [
        by_category(zip(_core.KINDS, columns[event // step], strict=True))
        for event, *_ in drawing["columns"]
    ]


def _kinds_section(holdings: Holdings) -> str:
    if holdings.categories is None:
        return ""
    figures = {CATEGORIES[key]: size for key, size in holdings.categories.items()}
    mapped = {"Mapped parameters, outside the pool": holdings.mapped_bytes or None}
    return Template(_asset("kinds.html")).substitute(figures=_figures(figures | mapped))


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
    return (resources.files("snugfit._report") / "assets" / name).read_text(encoding="utf-8")


def _escape(text: str) -> str:
    return html.escape(printable(text))


def _notices(file: RunFile | LogFile, diagnosis: Diagnosis) -> str:
    verdict = diagnosis.verdict
    warnings = file.warnings + (verdict.warnings if verdict else [])
    notices = [f'<p class="notice">Warning: {_escape(text)}.</p>' for text in warnings]
    advice = f"<ul>{''.join(map(_advice_item, diagnosis.advice))}</ul>"
    if verdict is not None:
        size = verdict.failure.requested_bytes
        request = "A request" if size is None else f"A request for {format_bytes(size)}"
        notices.append(
            f'<section id="verdict" class="notice{" fits" if verdict.is_good_news else ""}">'
            f"<h2>Verdict: {verdict.cause.headline}</h2>"
            f"<p>{request} failed. {_escape(verdict.reason)}</p>"
            f"<p><strong>{_escape(f'{verdict.caution} {verdict.outcome}'.strip())}</strong> "
            f"{_escape(verdict.caveat)}</p>{advice}</section>"
        )
    elif diagnosis.failed_requests or isinstance(file, LogFile):
        notices.append(f'<p class="notice fits">{_escape(" ".join(diagnosis.summary))}</p>')
    if verdict is None and diagnosis.advice:
        notices.append(f'<section id="advice"><h2>To need less</h2>{advice}</section>')
    return "\n".join([*notices, _growth(diagnosis.holdings)])


def _growth(holdings: Holdings) -> str:
    if not holdings.leaks:
        return holdings.growth and f'<p class="quiet">{holdings.growth}</p>'
    rows = "\n".join(
        f"<tr><td>{_escape(holder_name(leak.tag))}</td><td>{format_bytes(leak.bytes_per_step)}</td>"
        f"<td>{format_bytes(leak.grown_bytes)}</td></tr>"
        for leak in holdings.leaks[:_HOLDERS_LISTED]
    )
    return Template(_asset("leaks.html")).substitute(title=holdings.growth, rows=rows)


def _advice_item(advice: str) -> str:
    sentence, _, code = "\n".join(map(_escape, advice.split("\n"))).partition("\n")
    return f"<li>{sentence}{code and f'<pre>{code}</pre>'}</li>"


def _figures(figures: Mapping[str, int | None]) -> str:
    return "\n".join(
        f"<div><dt>{name}</dt><dd>{format_bytes(size)}</dd></div>"
        for name, size in figures.items()
        if size is not None
    )


def _holders(title: str, holders: list[Holder], colours: list[str]) -> str:
    rows = _holder_rows(holders, colours)
    return Template(_asset("holders.html")).substitute(title=title, rows=rows) if rows else ""


def _holder_rows(holders: list[Holder], colours: list[str]) -> str:
    total = max(sum(holder.bytes for holder in holders), 1)
    listed, rest = holders[:_HOLDERS_LISTED], holders[_HOLDERS_LISTED:]
    if rest:
        size, blocks = sum(each.bytes for each in rest), sum(each.blocks for each in rest)
        listed.append(Holder(f"({len(rest):,} more)", size, blocks))
    colours = colours + [_OTHERS_COLOUR] * len(listed)
    return "\n".join(
        f'<tr><td><span class="swatch" style="background:{colour}"></span>'
        f"{_escape(holder_name(holder.tag))}</td><td>{format_bytes(holder.bytes)}</td>"
        f"<td>{holder.bytes / total:.1%}</td><td>{holder.blocks:,}</td></tr>"
        for holder, colour in zip(listed, colours, strict=False)
    )
