"""Picks, from a PyTorch stack, the source line to blame for a block."""

import re
from enum import Enum, auto
from typing import Any

_PLUMBING = re.compile(r"(^|/)torch/|/lib/python[\d.]*/|^<frozen ")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_BACKWARD = re.compile(r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::")
_OPERATOR = re.compile(r"at::_ops::(\w+)::call")
_LONGEST_NAME = 200


class _Origin(Enum):
    USER = auto()
    LIBRARY = auto()
    PLUMBING = auto()
    NATIVE = auto()


def _origin(path: str) -> _Origin:
    if not path.endswith((".py", ".ipynb")) and not path.startswith("<"):
        return _Origin.NATIVE
    # An environment is often named torch, so only the path inside it counts.
    *environment, inside = _INSTALLED.split(path)
    if _PLUMBING.search(inside):
        return _Origin.PLUMBING
    return _Origin.LIBRARY if environment else _Origin.USER


def _text(frame: dict[Any, Any], key: str) -> str:
    value = frame.get(key)
    return value if isinstance(value, str) else ""


class Labeller:
    """Remembers by identity, since a snapshot shares its stacks; the caller keeps them alive."""

    def __init__(self) -> None:
        self._labels: dict[int, str] = {}
        self._files: dict[str, tuple[_Origin, str]] = {}

    def __call__(self, frames: object) -> str:
        if not isinstance(frames, list | tuple) or not frames:
            return ""
        label = self._labels.get(id(frames))
        if label is None:
            label = self._label([frame for frame in frames if isinstance(frame, dict)])
            self._labels[id(frames)] = label
        return label

    def _file(self, frame: dict[Any, Any]) -> tuple[_Origin, str]:
        path = _text(frame, "filename")
        known = self._files.get(path)
        if known is None:
            portable = path.replace("\\", "/")
            # Folders often hold a user's name, and a report gets passed around.
            known = _origin(portable), portable.rpartition("/")[2][:_LONGEST_NAME]
            self._files[path] = known
        return known

    def _place(self, frame: dict[Any, Any]) -> str:
        line = frame.get("line")
        return self._file(frame)[1] + (f":{line}" if isinstance(line, int) else "")

    def _label(self, frames: list[dict[Any, Any]]) -> str:
        innermost: dict[_Origin, dict[Any, Any]] = {}
        for frame in frames:
            origin = self._file(frame)[0]
            innermost.setdefault(origin, frame)
            if origin is _Origin.USER:
                break
        user, library = innermost.get(_Origin.USER), innermost.get(_Origin.LIBRARY)
        blamed = library or user or innermost.get(_Origin.PLUMBING)
        if blamed:
            label = f"{self._place(blamed)} in {_text(blamed, 'name')[:_LONGEST_NAME]}"
            return f"{label}, from {self._place(user)}" if library and user else label
        # The backward pass runs on a thread with no Python stack.
        names = [_text(frame, "name")[:_LONGEST_NAME] for frame in reversed(frames)]
        for pattern, prefix in ((_BACKWARD, "backward pass: "), (_OPERATOR, "aten::")):
            if match := next(filter(None, map(pattern.match, names)), None):
                return prefix + match[1]
        return ""
