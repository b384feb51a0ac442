"""What the framework hooks share: one pool for each device, and who is using it."""

from snugfit.hooks._install import HookError
from snugfit.hooks._pools import Usage, shared_pool, usage

__all__ = ["HookError", "Usage", "shared_pool", "usage"]

for _name in __all__:
    globals()[_name].__module__ = __name__
