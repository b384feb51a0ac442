"""Import this module to put CuPy's arrays on the pool that PyTorch uses."""

import cupy

import snugfit.hooks

_lenders = {}


def allocate(nbytes: int) -> cupy.cuda.MemoryPointer:
    device, current = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
    if (device, current.ptr) not in _lenders:
        pool = snugfit.hooks.shared_pool(f"cuda:{device}")
        # A borrowed stream must stay alive, so CuPy's object is kept too.
        _lenders[device, current.ptr] = pool, pool.stream(current.ptr), current
    pool, stream, _ = _lenders[device, current.ptr]
    buffer = pool.allocate(nbytes, stream=stream, tag="cupy")
    memory = cupy.cuda.UnownedMemory(buffer.address, nbytes, buffer, device)
    return cupy.cuda.MemoryPointer(memory, 0)


cupy.cuda.set_allocator(allocate)
