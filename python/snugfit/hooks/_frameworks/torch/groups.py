"""CUDA tensors and graphs that give their memory back together, and keep their addresses."""

import contextlib
import ctypes
import sys
import threading
from types import TracebackType

from snugfit._api.arguments import text
from snugfit._api.tag import tag
from snugfit._errors import BadValueError
from snugfit.hooks import _shims
from snugfit.hooks._frameworks.torch import shims
from snugfit.hooks._install import HookError
from snugfit.hooks._lock import ForkSafeLock


class _Entered(threading.local):
    def __init__(self) -> None:
        self.groups: list[tuple[Group, contextlib.AbstractContextManager[None]]] = []


_entered = _Entered()
_groups: dict[str, "Group"] = {}
_lock = ForkSafeLock()


class Group:
    """Takes the CUDA tensors and graphs that a thread makes inside its `with` blocks."""

    def __init__(self, shim: _shims.Shim, name: str, number: int) -> None:
        self.name = name
        """The group's name, which is also its tensors' tag."""
        self._shim = shim
        self._number = ctypes.c_uint64(number)

    def __repr__(self) -> str:
        return f"snugfit.torch.group({self.name!r})"

    def __enter__(self) -> "Group":
        label = tag(self.name)
        label.__enter__()
        _entered.groups.append((self, label))
        self._send_to_innermost()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Generators and tasks end their blocks in any order.
        groups = _entered.groups
        index = max(index for index, (each, _) in enumerate(groups) if each is self)
        _, label = groups.pop(index)
        self._send_to_innermost()
        label.__exit__(None, None, None)

    @property
    def asleep(self) -> bool:
        """Whether its memory has been given back."""
        answer = ctypes.c_bool()
        self._shim.tell("is_asleep", self._number, ctypes.byref(answer))
        return answer.value

    def sleep(self, *, keep_contents: bool = True) -> None:
        """Waits for the GPU, and gives the memory back. Until wake(), nothing may touch it.

        The contents wait in host memory. Without `keep_contents` they are undefined after wake().
        """
        if failure := self._shim.call("sleep", self._number, ctypes.c_bool(keep_contents)):
            raise RuntimeError(failure)

    def wake(self) -> None:
        """Backs the same addresses again, or raises torch.OutOfMemoryError and stays asleep."""
        is_short = ctypes.c_bool()
        if failure := self._shim.call("wake", self._number, ctypes.byref(is_short)):
            if is_short:
                message = f"CUDA out of memory. Tried to wake {self.name!r}.\n{failure}"
                raise sys.modules["torch"].OutOfMemoryError(message)
            raise RuntimeError(failure)

    def _send_to_innermost(self) -> None:
        groups = _entered.groups
        self._shim.tell("enter_group", groups[-1][0]._number if groups else ctypes.c_uint64(0))


def group(name: str) -> Group:
    """The process's group of that name, which is also the tag of what is allocated in it."""
    if not text("name", name):
        raise BadValueError("a group needs a name")
    shim = shims.cuda
    if shim is None:
        raise HookError(
            "a group needs the CUDA hook: on a machine with an NVIDIA driver, import torch under "
            "`snugfit run`, or call snugfit.torch.install()"
        )
    with _lock:
        if name not in _groups:
            _groups[name] = Group(shim, name, len(_groups) + 1)
        return _groups[name]
