"""The hook for ONNX Runtime. Importing this module does not import ONNX Runtime."""

from snugfit.hooks._frameworks.onnxruntime.hook import install

__all__ = ["install"]
