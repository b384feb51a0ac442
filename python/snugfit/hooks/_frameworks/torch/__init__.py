"""The hook for PyTorch, which starts in `hook.install`."""
