"""Turns PyTorch's stacks into a trace's, and picks the source line to blame for a block."""

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from snugfit import _core
from snugfit._readers.formats.history import Op, Tags

_PLUMBING = re.compile(r"(^|/)torch/|/lib/python[\d.]*/|^<frozen ")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_BACKWARD = re.compile(r"torch::autograd::(?:generated::)?(\w+Backward\d*|AccumulateGrad)::")
_OPERATOR = re.compile(r"at::_ops::(\w+)::call")
_TORCH = re.compile(r"(^|/)torch/")
# Every call of a module goes through these.
_WRAPPERS = {"_call_impl", "_wrapped_call_impl"}
_LONGEST_NAME = 200
_MOST_FRAMES = 512


class _Origin(Enum):
    USER = auto()
    LIBRARY = auto()
    PLUMBING = auto()
    NATIVE = auto()


class _File(NamedTuple):
    origin: _Origin
    # Folders often hold a user's name, and a report gets passed around.
    name: str
    package: str


def _file_at(path: str) -> _File:
    name = path.rpartition("/")[2][:_LONGEST_NAME]
    if not path.endswith((".py", ".ipynb")) and not path.startswith("<"):
        return _File(_Origin.NATIVE, name, "")
    # An environment is often named torch, so only the path inside it counts.
    *environment, inside = _INSTALLED.split(path)
    if _PLUMBING.search(inside):
        return _File(_Origin.PLUMBING, name, "torch" if _TORCH.search(inside) else "")
    if environment:
        return _File(_Origin.LIBRARY, name, re.split("[/.]", inside)[0][:_LONGEST_NAME])
    return _File(_Origin.USER, name, "")


def _text(frame: dict[Any, Any], key: str) -> str:
    value = frame.get(key)
    return value if isinstance(value, str) else ""


class Stacks:
    """Remembers by identity, since a snapshot shares its stacks and frames, and outlives this."""

    def __init__(self, trace: _core.Trace) -> None:
        self._trace = trace
        self._by_list: dict[int, tuple[str, int]] = {}
        self._by_frames: dict[tuple[int, ...], tuple[str, int]] = {}
        self._ids: dict[tuple[int, str], int] = {}
        self._files: dict[str, _File] = {}
        self._text_of = Tags()

    def __call__(self, frames: object) -> tuple[str, int]:
        """A block's tag and its stack, whose new frames are added to the trace."""
        if not isinstance(frames, list | tuple) or not frames:
            return "", 0
        origin = self._by_list.get(id(frames))
        if origin is None:
            key = tuple(map(id, frames))
            origin = self._by_frames.get(key)
            if origin is None:
                valid = [frame for frame in frames if isinstance(frame, dict)]
                label = self._label(valid)
                origin = self._by_frames[key] = label, self._stack(valid, label)
            self._by_list[id(frames)] = origin
        return origin

    def _stack(self, frames: list[dict[Any, Any]], label: str) -> int:
        lines = list(filter(None, map(self._line, frames)))[:_MOST_FRAMES]
        stack = 0
        for line in reversed(lines) if lines or not label else [label]:
            key = stack, self._text_of(line)
            if key not in self._ids:
                if len(self._ids) == _core.MAX_TRACE_TEXTS:
                    break
                self._ids[key] = len(self._ids) + 1
                self._trace.append(Op.FRAME, len(self._ids), 0, 0, 0, key[1], 0, stack)
            stack = self._ids[key]
        return stack

    def _line(self, frame: dict[Any, Any]) -> str:
        """PyTorch's own lines are kept, since a snapshot does not name the modules."""
        origin, _, package = self._file(frame)
        function = _text(frame, "name")[:_LONGEST_NAME]
        if (origin is not _Origin.USER and not package) or function in _WRAPPERS:
            return ""
        return f"{self._place(frame)} in {function}" + (f" [{package}]" if package else "")

    def _file(self, frame: dict[Any, Any]) -> _File:
        path = _text(frame, "filename")
        known = self._files.get(path)
        if known is None:
            known = self._files[path] = _file_at(path.replace("\\", "/"))
        return known

    def _place(self, frame: dict[Any, Any]) -> str:
        line = frame.get("line")
        return self._file(frame).name + (f":{line}" if isinstance(line, int) else "")

    def _label(self, frames: list[dict[Any, Any]]) -> str:
        innermost: dict[_Origin, dict[Any, Any]] = {}
        for frame in frames:
            origin = self._file(frame).origin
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
