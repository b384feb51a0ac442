"""What a process of the job does as it imports a framework."""

import importlib

from snugfit.hooks._install import HookError, note_left_alone


def install_or_leave_alone(name: str) -> None:
    """A bad limit or trace is not the framework's fault, and still raises."""
    try:
        importlib.import_module(f"snugfit.{name}").install()
    except HookError as error:
        note_left_alone(name, str(error))
