"""The hook for CuPy. Importing this module does not import CuPy."""

from snugfit.hooks._frameworks.cupy.hook import install

__all__ = ["install"]
