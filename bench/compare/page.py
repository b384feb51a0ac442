"""Rewrites the measured sections of the docs page."""

import re
import textwrap
from pathlib import Path

from .chart import draw_chart
from .contenders import PROGRAMS
from .markdown import plain
from .measure import PARTS
from .results import Results
from .tables import detail_tables, long_tables, scaling_tables, sweep_tables, target_table


def provenance(results: Results) -> str:
    run = results.data["run"]
    peers = f" Peers: {', '.join(run['peers'])}." if run["peers"] else ""
    sentences = (
        f"Measured on {run['date']} on {plain(run['processor'])}, {run['cores']} cores, with "
        f"{plain(run['compiler'])} and {run['libc']}, in {run['rounds']} rounds. Other "
        f"programs used {run['foreign_cores']:.2f} cores meanwhile.{peers}"
    )
    return (
        f"```sh\n{run['command']}\n```\n\n{textwrap.fill(sentences, 100, break_on_hyphens=False)}"
    )


def rewrite_page(results: Results, page: Path) -> None:
    run = results.data["run"]
    if set(run["parts"]) != set(PARTS) or set(run["contenders"]) != set(PROGRAMS):
        raise RuntimeError("the last run was partial; run `make bench` without PARTS or CONTENDERS")
    chart = page.with_suffix(".png")
    image = f"![Time, memory and driver calls of snugfit and its peers]({chart.name})"
    sections = {
        "targets": [provenance(results), target_table(results), image],
        "sweep": list(sweep_tables(results)),
        "long": list(long_tables(results)) or ["The last run had no long traces."],
        "scaling": list(scaling_tables(results)),
        "details": list(detail_tables(results)),
    }
    text = page.read_text()
    for name, paragraphs in sections.items():
        found = re.search(f"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.DOTALL)
        if not found:
            raise RuntimeError(f"{page} has no begin and end comments for its {name}")
        text = "\n\n".join([text[: found.start(1)], *paragraphs, text[found.end(1) :]])
    draw_chart(results, chart)
    page.write_text(text)
