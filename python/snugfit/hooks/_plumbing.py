"""Tells the extension which files are never to blame for a block."""

import os
import sys
import sysconfig

from snugfit import _core


def declare() -> None:
    """Call it again once PyTorch is imported."""
    folders = [
        os.path.dirname(os.path.dirname(__file__)),
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("scripts"),
        os.environ.get("TORCHINDUCTOR_CACHE_DIR"),
    ]
    # Such code is generated, as a dataclass's is, unless it is the whole program.
    generated = ["<frozen ", "<eval_with_key>"] + ["<string>"] * ("-c" not in sys.orig_argv)
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    _core.set_plumbing(
        [_as_prefix(folder) for folder in folders if folder] + generated,
        _as_prefix(os.path.dirname(torch)) if torch else "",
    )


def _as_prefix(folder: str) -> str:
    """The extension reads a file's name with the same replacement."""
    return os.path.join(folder, "").encode(errors="replace").decode()
