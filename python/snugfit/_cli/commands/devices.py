"""List the devices that snugfit can open here, and for each kind that it cannot, the reason.

Give a name to 'snugfit replay --device' or to snugfit.Pool.
"""

import argparse

from snugfit import _core
from snugfit._cli import options
from snugfit._cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    output = Output(as_json=arguments.json)
    rows = []
    devices: list[dict[str, object]] = []
    for name, info in _core.list_devices():
        if isinstance(info, str):
            rows.append((name, "not found", info))
            devices.append({"name": name, "available": False, "reason": info})
            continue
        size = _core.format_bytes(info["total_bytes"]) if info["total_bytes"] else "unknown size"
        pool = "pages" if info["page_bytes"] else "regions only"
        rows.append((name, size, f"{info['description']} ({pool})"))
        keys = ("description", "memory_type", "total_bytes", "page_bytes")
        devices.append({"name": name, "available": True, **{key: info.get(key) for key in keys}})
    output.table(rows, right=(1,))
    output.result({"devices": devices})
    return 0
