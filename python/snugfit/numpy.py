"""The hook for NumPy. Importing this module does not import NumPy."""

from snugfit.hooks._frameworks.numpy import install

__all__ = ["install"]
