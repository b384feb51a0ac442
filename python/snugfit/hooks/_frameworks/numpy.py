"""Puts NumPy's memory on the shared pools."""

import importlib
from typing import Any

from snugfit import _core
from snugfit.hooks import _pools
from snugfit.hooks._install import installing
from snugfit.hooks._settings import Limit, Settings, TracePath


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts the data of new arrays, in all threads, on snugfit's host pool, or raises HookError.

    Call it once. The arguments are those of `snugfit.torch.install`.
    """
    settings = Settings.of(limit, trace, guard)
    with installing("numpy", oldest=(1, 22)) as numpy:
        core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
        array_api = importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API
        memory_error = importlib.import_module(f"{core}._exceptions")._ArrayMemoryError
        _pools.configure(settings)
        _core.install_numpy_handler(array_api)
        _explain_refusals(memory_error)


def _explain_refusals(memory_error: Any) -> None:
    """A handler can only return null, so our explanation is added to NumPy's exception here."""
    plain_init, plain_str = memory_error.__init__, memory_error.__str__

    def init(self: Any, *arguments: object) -> None:
        plain_init(self, *arguments)
        self._snugfit_explanation = _core.take_numpy_refusal()

    def text(self: Any) -> str:
        explanation = self._snugfit_explanation
        return str(plain_str(self)) + (f"\nsnugfit: {explanation}" if explanation else "")

    memory_error.__init__, memory_error.__str__ = init, text
    memory_error._snugfit_explanation = None
