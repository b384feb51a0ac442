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
    if not _needs_regions():
        return options
    print(
        f"snugfit: {_REGISTER_ALL} is set, so GPU pools use mode=regions, which can fragment",
        file=sys.stderr,
    )
    return ",".join(filter(None, [options, "mode=regions"]))


def _needs_regions() -> bool:
    return os.environ.get(_REGISTER_ALL) == "1" and _chosen_layout() is None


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
