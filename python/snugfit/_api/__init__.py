"""The classes and functions that `snugfit` exports: thin layers over the extension, `_core`."""
