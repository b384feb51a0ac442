"""The hook for TensorFlow. Importing this module does not import TensorFlow."""

from snugfit.hooks._frameworks.tensorflow import install

__all__ = ["install"]
