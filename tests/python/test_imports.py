"""The package's modules import only downwards, wherever in a file the import stands."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import snugfit

PACKAGE = Path(snugfit.__file__).parent
# Bottom first. The public modules, which only re-export, are "snugfit".
LAYERS = [
    ("_core", "_errors", "_hooked", "_text", "_ending", "_damage"),
    ("_api",),
    ("hooks", "_readers"),
    ("_run", "_analysis"),
    ("_report",),
    ("snugfit",),
    ("_cli",),
    ("__main__",),
]


def imports_in(package):
    """Each module, with those of the package that it names. The extension counts as a leaf."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    modules = {*paths, f"{package.name}._core"}

    def named(node):
        if isinstance(node, ast.Import):
            return [each.name for each in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        assert node.level == 0, "imports are absolute"
        names = [f"{node.module}.{each.name}" for each in node.names]
        return [name if name in modules else node.module for name in names]

    return {
        module: {name for node in ast.walk(ast.parse(path.read_text())) for name in named(node)}
        & modules
        for module, path in paths.items()
    }


def refuse_cycles(package):
    graphlib.TopologicalSorter(imports_in(package)).prepare()


def test_no_import_is_circular():
    refuse_cycles(PACKAGE)


@pytest.mark.parametrize(
    "back", ["def late():\n    import toy.b", "if TYPE_CHECKING:\n    from toy.b import B"]
)
def test_a_hidden_cycle_is_found(tmp_path, back):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/a.py").write_text(back)
    (tmp_path / "toy/b.py").write_text("from toy import a")
    with pytest.raises(graphlib.CycleError):
        refuse_cycles(tmp_path / "toy")


def test_a_part_imports_only_itself_and_lower_layers():
    heights = {part: height for height, parts in enumerate(LAYERS) for part in parts}

    def part_of(module):
        part = f"{module}.".split(".")[1]
        return part if part.startswith("_") or part == "hooks" else "snugfit"

    upwards = [
        f"{module} imports {other}"
        for module, others in imports_in(PACKAGE).items()
        for other in others
        if part_of(other) != part_of(module)
        and heights[part_of(other)] >= max(heights[part_of(module)], 1)
    ]
    assert upwards == []


def test_the_run_command_loads_nothing_that_only_the_others_need():
    program = (
        "import sys; from snugfit._cli.main import main; main(['run', 'true']); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "snugfit._run.job" in loaded
    assert loaded & {"rich", "plotly", "msgspec", "snugfit._readers"} == set()
