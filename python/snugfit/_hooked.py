"""Which frameworks have a hook."""

import os


def frameworks() -> list[str]:
    """Each public module here has a framework's import name, and exports its hook's `install`."""
    files = os.listdir(os.path.dirname(__file__))
    return sorted(name[:-3] for name in files if name.endswith(".py") and name[0].isalpha())
