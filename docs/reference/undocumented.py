"""Warns of each public class or function that has no documentation.

Some names need none, since it could only repeat them: fields, constants, properties, constructors,
destructors, operators, C++ getters, and an overload of the function before it.
"""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

_CHECKED = {"class", "exception", "function", "method", "struct"}
# Only constructors and destructors have a capital letter.
_CPP_NEEDS_NONE = re.compile(r"^[^(]*\b[A-Z]\w*\(|\boperator\b|\(\) const")


def _function_name(signature: str) -> str:
    return signature.partition("(")[0].split()[-1].lstrip("&*")


def _needs_text(entry: addnodes.desc, signature: str, previous: str) -> bool:
    if (entry["domain"], entry["objtype"]) != ("cpp", "function"):
        return True
    is_overload = _function_name(signature) == _function_name(previous)
    return not is_overload and not _CPP_NEEDS_NONE.search(signature)


def _has_text(entry: addnodes.desc) -> bool:
    """Of its own: its members' text does not count, nor does the line that Breathe adds."""
    return any(
        isinstance(part, nodes.paragraph) and not part.astext().startswith("Subclassed by")
        for part in entry[-1].children
    )


def _check(app: Sphinx, document: nodes.document) -> None:
    previous = "none"
    for entry in document.findall(addnodes.desc):
        if entry["objtype"] not in _CHECKED:
            continue
        signature = " ".join(entry[0].astext().split())
        if _needs_text(entry, signature, previous) and not _has_text(entry):
            logging.getLogger(__name__).warning(
                f"undocumented: {signature}", location=app.env.docname
            )
        previous = signature


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _check)
