"""The hook for CuPy, which starts in `hook.install`."""
