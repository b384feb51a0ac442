"""Installs each framework's hook as the framework is imported.

`snugfit run` puts this folder on PYTHONPATH, so every Python descendant loads this file, whatever
its version and environment. It must stay quick, and import only the standard library until a
framework appears.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_awaited = set(os.environ.get("SNUGFIT_HOOKS", "").split())


def _install(framework: str) -> None:
    try:
        from snugfit._run.hooking import install_or_leave_alone
    except ImportError as error:
        _note_without_snugfit(
            f"{framework} is not on snugfit: {sys.executable} cannot import snugfit ({error}): "
            "install it in that environment"
        )
    else:
        install_or_leave_alone(framework)
    _awaited.discard(framework)


def _note_without_snugfit(note: str) -> None:
    print(f"snugfit: {note}", file=sys.stderr)
    path = os.environ.get("SNUGFIT_LEFT_ALONE_LOG", "")
    if os.access(path, os.W_OK):
        with open(path, "ab") as log:
            log.write(os.fsencode(f"{note}\n"))


class _HookingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if module.__spec__ is not None:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if name in _awaited:
            _install(name)


class _HookingFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _awaited:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:  # A bare folder of that name has none.
                    spec.loader = _HookingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def _run_shadowed_sitecustomize() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _HookingFinder())
    for _framework in sorted(_awaited.intersection(sys.modules)):
        _install(_framework)
    _run_shadowed_sitecustomize()
