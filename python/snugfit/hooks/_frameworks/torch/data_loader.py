"""Lets the workers of PyTorch's DataLoader do their last acts."""

import sys
from typing import Any

from snugfit import _ending


def let_workers_end_properly() -> None:
    """Each sets a SIGTERM handler that calls C's _exit, and a persistent one ends by it."""
    module: Any = sys.modules.get("torch.utils.data._utils.signal_handling")
    set_plain_handlers = getattr(module, "_set_worker_signal_handlers", None)
    if set_plain_handlers is None:
        return

    def set_handlers() -> None:
        set_plain_handlers()
        _ending.act_before_sigterm_handler()

    module._set_worker_signal_handlers = set_handlers
