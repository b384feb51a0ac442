"""Shows a link to a folder of the repository as plain text. MyST would call it broken."""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx


def _unlink(app: Sphinx, document: nodes.document) -> None:
    folder = Path(document["source"]).parent
    for link in list(document.findall(addnodes.pending_xref)):
        is_path = link["reftype"] == "myst" and link["refdomain"] != "doc" and "refid" not in link
        if is_path and (folder / link["reftarget"]).is_dir():
            link.replace_self(link.children)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _unlink)
