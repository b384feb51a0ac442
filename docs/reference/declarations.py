"""A directive that shows the public declarations of a header, or of a Doxygen group, in order.

Breathe's own directive for a header shows private members, and sorts the names.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

_shown: set[str] = set()


def _declarations(compound: Element) -> Iterator[tuple[Element, str]]:
    """Each with the name that Breathe finds it by. A class shows its own members and classes."""
    name = compound.findtext("compoundname", "")
    if compound.get("kind") in ("class", "struct"):
        if name.count("::") <= 1:
            yield compound, name
        return
    for member in compound.iter("memberdef"):
        own_name = member.findtext("name", "")
        if compound.get("kind") != "namespace":
            yield member, own_name
        elif member.get("kind") == "function":
            types = ("".join(each.itertext()) for each in member.iterfind("param/type"))
            yield member, f"{name}::{own_name}({', '.join(types)})"
        else:
            yield member, f"{name}::{own_name}"


@cache
def _by_place(folder: Path) -> dict[str, dict[str, int]]:
    """Breathe's directives and their lines, by group, or by header for those in no group."""
    compounds = [each for path in folder.glob("*.xml") for each in parse(path).iter("compounddef")]
    group_of = {
        child.get("refid") or child.get("id"): group.findtext("compoundname", "")
        for group in compounds
        if group.get("kind") == "group"
        for child in (*group.iter("innerclass"), *group.iter("memberdef"))
    }
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for compound in compounds:
        for declared, name in _declarations(compound):
            location = declared.findall("location")[0].attrib
            place = group_of.get(declared.get("id"), Path(location["file"]).name)
            places[place][f"{{doxygen{declared.get('kind')}}} {name}"] = int(location["line"])
    return dict(places)


def _places(env: BuildEnvironment) -> dict[str, dict[str, int]]:
    return _by_place(Path(env.config.breathe_projects[env.config.breathe_default_project]))


class Declarations(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        place = self.arguments[0]
        _shown.add(place)
        if "." in place:
            preface = f"{{doxygenfile}} {place}\n:sections: detaileddescription"
        else:
            preface = f"{{doxygengroup}} {place}\n:desc-only:\n:no-title:"
        lines = _places(self.env).get(place, {})
        directives = [preface, *sorted(lines, key=lines.__getitem__)]
        return self.parse_text_to_nodes("".join(f"```{each}\n```\n" for each in directives))


def _warn_of_the_rest(app: Sphinx, env: BuildEnvironment) -> None:
    for place in sorted(_places(env).keys() - _shown):
        logging.getLogger(__name__).warning(f"no page in docs/reference shows {place}")


def setup(app: Sphinx) -> None:
    app.add_directive("declarations", Declarations)
    app.connect("env-check-consistency", _warn_of_the_rest)
