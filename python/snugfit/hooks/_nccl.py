"""What NCCL needs to be told about memory whose pages move, where the user has not said."""

import os
import re
import sys
from pathlib import Path

_REGISTER_ALL = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
_GRAPH_REGISTER = "NCCL_GRAPH_REGISTER"


def environment() -> dict[str, str]:
    """NCCL would register a captured collective's buffers, and keep that after they have moved."""
    stays_put = _needs_regions() or _chosen_layout() in ("regions", "direct")
    return {} if stays_put or _is_set(_GRAPH_REGISTER) else {_GRAPH_REGISTER: "0"}


def pool_options(options: str) -> str:
    """The options of each GPU's pool, with what registering all of its memory needs."""
    if _needs_regions():
        _say(f"{_REGISTER_ALL} is set, so GPU pools use mode=regions, which can fragment")
        return ",".join(filter(None, [options, "mode=regions"]))
    if _registers_all() and _chosen_layout() == "pages":
        _say(f"{_REGISTER_ALL} does nothing with mode=pages, whose memory may move")
    return options


def _say(notice: str) -> None:
    print(f"snugfit: {notice}", file=sys.stderr)


def _registers_all() -> bool:
    """By either of its names, and in any of PyTorch's words for yes."""
    value = os.environ.get(_REGISTER_ALL, os.environ.get(_REGISTER_ALL.removeprefix("TORCH_"), ""))
    return value.lower() in ("1", "y", "yes", "t", "true")


def _needs_regions() -> bool:
    return _registers_all() and _chosen_layout() is None


def _chosen_layout() -> str | None:
    options = os.environ.get("SNUGFIT_CONF", "").lower()
    chosen = re.search(r"\b(?:mode|allocator)\s*[=:]\s*(pages|regions|direct)\b", options)
    return chosen[1] if chosen else None


def _is_set(name: str) -> bool:
    """The environment overrides NCCL's files, so those count too."""
    files = (
        os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf"),
        "/etc/nccl.conf",
    )
    return name in os.environ or any(_file_sets(Path(file), name) for file in files)


def _file_sets(file: Path, name: str) -> bool:
    try:
        return re.search(rb"^%s=" % name.encode(), file.read_bytes(), re.MULTILINE) is not None
    except OSError:
        return False
