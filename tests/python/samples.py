"""Small files in other tools' formats."""

import json
import pickle

MIB = 1 << 20
GIB = 1 << 30


def frame(filename, line=1, name="forward"):
    return {"filename": filename, "line": line, "name": name}


def entry(action, size, addr=0, **more):
    return {"action": action, "size": size, "addr": addr, "stream": 0, **more}


def freed(size, addr):
    return [entry("free_requested", size, addr), entry("free_completed", size, addr)]


def oom(size, device_free):
    return {"action": "oom", "size": size, "device_free": device_free, "stream": 0}


def segment(size, *blocks, device=0):
    return {"device": device, "address": 0, "total_size": size, "stream": 0, "blocks": list(blocks)}


def block(size, address, state="active_allocated", frames=()):
    return {
        "address": address,
        "size": -(-size // 512) * 512,
        "requested_size": size,
        "state": state,
        "frames": list(frames),
    }


def snapshot(*histories, segments=(), expandable=False, protocol=4):
    content = {
        "segments": list(segments),
        "device_traces": list(histories),
        "allocator_settings": {"expandable_segments": expandable},
    }
    return pickle.dumps(content, protocol)


def failed_snapshot(request, device_free, *, name="forward", before=(), expandable=False):
    """8 GiB held, with 4 GiB live in every other GiB of it."""
    frames = [frame("/home/someone/model.py", 12, name)]
    history = [*before, entry("segment_alloc", 8 * GIB)]
    history += [entry("alloc", GIB, slot * GIB, frames=frames) for slot in range(8)]
    for slot in range(0, 8, 2):
        history += freed(GIB, slot * GIB)
    history.append(oom(request, device_free))
    survivors = [block(GIB, slot * GIB, frames=frames) for slot in range(1, 8, 2)]
    return snapshot(history, segments=[segment(8 * GIB, *survivors)], expandable=expandable)


def memory_event(ts, size, addr=None, *, total=None, device=0, name="[memory]"):
    arguments = {"Device Type": int(device >= 0), "Device Id": device, "Bytes": size}
    if addr is not None:
        arguments["Addr"] = addr
    if total is not None:
        arguments |= {"Total Allocated": total, "Total Reserved": 64 * MIB}
    return {"ph": "i", "name": name, "ts": ts, "pid": 1, "tid": 1, "args": arguments}


def profile(*events, **more):
    return b"\n" + json.dumps({"schemaVersion": 1, **more, "traceEvents": events}).encode()


OWN = """\
op,id,bytes,stream
alloc,1,4096,0
alloc,2,1000,0
free,1,4096,0
alloc,3,70,0
"""

RMM = """\
Thread,Time,Action,Pointer,Size,Stream
41,10:15:01.000001,allocate,0x7f0000000000,4096,0
41,10:15:01.000002,allocate,0x7f0000001000,1000,0x2
42,10:15:01.000003,free,0x7f0000000000,4096,0
41,10:15:01.000004,allocate,0x7f0000000000,70,0x55d0c0ffee00
"""

MINIMALLOC = """\
id,lower,upper,size
c,5,9,70
a,0,5,4096
b,2,9,1000
"""
