"""The hook for ONNX Runtime, which starts in `hook.install`."""
