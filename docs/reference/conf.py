"""Sphinx's settings for `make docs`. Its source folder is the repository's root."""

import sys
from pathlib import Path

from sphinx.application import Sphinx

import snugfit

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))

project = "snugfit"
release = snugfit.__version__
extensions = [
    "breathe",
    "myst_parser",
    "sphinx.ext.autodoc",
    # These lie beside this file.
    "declarations",
    "folder_links",
    "undocumented",
]

root_doc = "docs/reference/index"
include_patterns = ["*.md", "*/README.md", "docs/*.md", "docs/reference/**.md"]
exclude_patterns = [".*", "build"]

# The manual is written for GitHub: its anchors, its quotes, and languages that Pygments lacks.
myst_heading_anchors = 6
myst_ref_domains = ["std"]
smartquotes = False
suppress_warnings = ["misc.highlighting_failure", "toc.empty_glob"]

breathe_projects = {project: HERE.parents[1] / "build/docs-work/xml"}
breathe_default_project = project
breathe_default_members = ("members", "protected-members", "undoc-members")
breathe_domain_by_extension = {"h": "c"}
breathe_show_define_initializer = True
breathe_show_enumvalue_initializer = True
breathe_show_include = False
maximum_signature_line_length = 90

autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "BaseException",
}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
default_role = "py:obj"

html_theme = "furo"
html_title = f"{project} {release}"
html_extra_path = ["index.html"]
html_copy_source = html_show_copyright = False
toc_object_entries_show_parents = "hide"
# A browser does not let a page on disk fetch the others.
html_show_search_summary = False


def _hide_constructor(
    app: Sphinx, kind: str, name: str, thing: object, options: object, signature: str, returns: str
) -> tuple[str, str] | None:
    """Programs construct only a Pool. It and the hooks make the other objects."""
    return ("", "") if kind == "class" and signature and name != "snugfit.Pool" else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", _hide_constructor)
