"""The pools that the frameworks of one process share."""

import os
import re
from dataclasses import dataclass

from snugfit import _core, _damage, _ending
from snugfit._api.pool import Pool
from snugfit._errors import BadValueError
from snugfit.hooks import _nccl, _plumbing
from snugfit.hooks._install import HookError
from snugfit.hooks._lock import ForkSafeLock
from snugfit.hooks._settings import Settings

_settings: Settings | None = None
_lock = ForkSafeLock()


@dataclass(frozen=True)
class Usage:
    """What one framework has taken from one pool.

    :ivar allocation_count: Requests served, but for empty ones.
    :ivar live_bytes: What it has allocated and not yet freed, as requested.
    :ivar peak_live_bytes: The most that `live_bytes` has been.
    """

    allocation_count: int
    live_bytes: int
    peak_live_bytes: int


def configure(wanted: Settings) -> None:
    """Sets the pools up once. Later callers may ask for the same again, or for nothing."""
    global _settings
    _plumbing.declare()
    indifferent = wanted == Settings()
    with _lock:
        if _settings is not None:
            if not indifferent and wanted != _settings:
                raise HookError(
                    "the shared pools are already set up differently: give limit, trace and "
                    "guard to the first install() only, before any shared_pool(), or to "
                    "`snugfit run` if you use it"
                )
            return
        settings = Settings.inherited() if indifferent else wanted
        host, cuda = settings.options()
        trace, log = os.fsencode(settings.own_trace()), os.fsencode(settings.report_log or "")
        _core.configure_shared_pools(host, _nccl.pool_options(cuda), trace, os.path.dirname(log))
        stack = _core.shared_stack("host")
        if _core.is_guarded(stack):
            _damage.watch_shared_pools()
        if log or _core.is_recorded(stack):
            _ending.act_at_every_end()
        if log:
            _core.start_run_report(log)
        _settings = settings


def are_recorded() -> bool:
    return _core.is_recorded(_core.shared_stack("host"))


def shared_pool(device: str = "host") -> Pool:
    """The pool that the hooks use for "host" or a GPU such as "cuda:0"."""
    name = _full_name(device)
    configure(Settings())
    return Pool.__new__(Pool)._adopt(_core.shared_stack(name))


def usage(device: str = "host") -> dict[str, Usage]:
    """Each hooked framework's use of a device's shared pool, by its module's name."""
    wanted = _full_name(device)
    for stack, frameworks in _core.describe_shared_pools():
        if stack.info()["name"] == wanted:
            return {name: Usage(*figures) for name, figures in frameworks.items()}
    return {}


def _full_name(device: str) -> str:
    if not re.fullmatch(r"host|cuda(:[0-9]+)?", device):
        raise BadValueError(f"frameworks share pools on 'host' and 'cuda:N', not {device!r}")
    return "cuda:0" if device == "cuda" else device
