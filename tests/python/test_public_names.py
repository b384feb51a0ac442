"""All that can be reached without an underscore is in the manual, and is meant to be there."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from checkout import ROOT

import snugfit
from snugfit._hooked import frameworks

PACKAGE = Path(snugfit.__file__).parent
PAGE = (ROOT / "docs/python.md").read_text()
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", PAGE, re.DOTALL))


def is_public(name):
    return not name.startswith("_")


def public_modules():
    paths = (path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return sorted(name for name in names if all(map(is_public, name.split("."))))


def members_of(kind):
    """Those of its own and its bases, but not of Python's exceptions."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("snugfit")]
    return {name: each for base in bases for name, each in vars(base).items() if is_public(name)}


@pytest.fixture(params=public_modules())
def module(request):
    return importlib.import_module(request.param)


def test_a_module_has_no_stray_name(module):
    children = {name.removeprefix(f"{module.__name__}.") for name in public_modules()}
    assert set(filter(is_public, vars(module))) - children == set(module.__all__)


def test_the_manual_shows_every_name(module):
    names = {module.__name__, *module.__all__}
    for name in module.__all__:
        if inspect.isclass(kind := getattr(module, name)):
            names |= set(members_of(kind))
    assert {name for name in names if not re.search(rf"\b{re.escape(name)}\b", CODE)} == set()


def test_objects_have_no_attribute_beyond_those_of_their_class():
    pool = snugfit.Pool(limit="8MiB")
    with pytest.raises(snugfit.OutOfMemoryError) as refusal:
        pool.allocate("1GiB")
    for each in (pool, pool.stream(), pool.group(), refusal.value):
        assert set(filter(is_public, vars(each))) <= set(members_of(type(each)))


def test_every_class_and_function_has_a_docstring(module):
    things = {name: getattr(module, name) for name in module.__all__}
    for name, kind in list(things.items()):
        things |= {
            f"{name}.{member}": each
            for member, each in (vars(kind).items() if inspect.isclass(kind) else ())
            if is_public(member) and (callable(each) or isinstance(each, property))
        }
    assert module.__doc__
    assert [name for name, each in things.items() if not each.__doc__] == []


def test_every_field_is_described_by_its_class(module):
    for kind in filter(inspect.isclass, (getattr(module, name) for name in module.__all__)):
        fields = set(filter(is_public, inspect.get_annotations(kind)))
        assert fields <= set(re.findall(r":ivar (\w+):", kind.__doc__))


def test_a_type_checker_finds_every_hook(tmp_path):
    calls = "".join(f"snugfit.{name}.install(limit='1GiB')\n" for name in frameworks())
    assert "torch" in calls
    (tmp_path / "program.py").write_text(f"import snugfit\n{calls}")
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "."], cwd=tmp_path, check=True)
