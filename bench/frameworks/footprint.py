"""What a workload tells contest.py about its process."""

import re
from pathlib import Path


def footprint() -> dict[str, object]:
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    libraries = Path("/proc/self/maps").read_text()
    loaded = [name for name in ("jemalloc", "tcmalloc", "snugfit") if f"/lib{name}" in libraries]
    return {"peak_bytes": int(peak_kib) * 1024, "loaded": loaded}
