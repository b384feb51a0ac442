"""The hook for PyTorch. Importing this module does not import PyTorch."""

from snugfit.hooks._frameworks.torch.groups import Group, group
from snugfit.hooks._frameworks.torch.hook import install

__all__ = ["Group", "group", "install"]
