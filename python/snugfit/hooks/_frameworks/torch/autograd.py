"""Follows PyTorch's operators for a trace, with an observer that every thread shares."""

import threading
from typing import Any

from snugfit import _core
from snugfit.hooks._frameworks.torch import shims
from snugfit.hooks._shims import Shim


def install(torch: Any) -> None:
    Shim(shims.recipe(torch, "autograd")).install(_core.JOIN_PASSES)
    _copy_observers_as_threads_start(torch)


def _copy_observers_as_threads_start(torch: Any) -> None:
    """Keeps a forked child from hanging on PyTorch's lock of its observers.

    A thread's first operator copies them under that lock. With ours among them the copy needs
    malloc, which waits for a fork in progress, so the child would often inherit the lock held. Here
    the copy is made with the GIL, which `os.fork` needs too.
    """
    thread_type: Any = threading.Thread
    plain_bootstrap = thread_type._bootstrap_inner
    enable_observers = torch.autograd._enable_record_function

    def bootstrap(thread: threading.Thread) -> None:
        enable_observers(True)  # They are on already: only the copy is wanted.
        plain_bootstrap(thread)

    thread_type._bootstrap_inner = bootstrap
