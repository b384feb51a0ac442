"""What is known of one refused request, whether from a trace or from a log."""

from dataclasses import dataclass
from enum import Enum

from snugfit._core import format_bytes


class Cause(str, Enum):
    FRAGMENTATION = "fragmentation"
    TOO_MUCH_LIVE_DATA = "too_much_live_data"
    OUTSIDE_MEMORY = "outside_memory"
    ALLOCATOR_LIMIT = "allocator_limit"
    UNKNOWN = "unknown"

    @property
    def headline(self) -> str:
        return {
            Cause.OUTSIDE_MEMORY: "memory taken outside the allocator",
            Cause.ALLOCATOR_LIMIT: "a limit on the allocator",
        }.get(self, self.value.replace("_", " "))


class Framework(str, Enum):
    """Whose allocator refused, as far as that changes the advice."""

    PYTORCH = "PyTorch"
    PYTORCH_ASYNC = "PyTorch (cudaMallocAsync)"
    PYTORCH_HIP = "PyTorch (HIP)"
    PYTORCH_XPU = "PyTorch (XPU)"
    PYTORCH_NPU = "PyTorch (NPU)"
    PYTORCH_MLU = "PyTorch (MLU)"
    PYTORCH_MUSA = "PyTorch (MUSA)"
    PYTORCH_MPS = "PyTorch (MPS)"
    PYTORCH_CPU = "PyTorch (CPU)"
    TENSORFLOW = "TensorFlow"
    JAX = "JAX or XLA"
    TENSORFLOW_OR_JAX = "TensorFlow or JAX"
    CUPY = "CuPy"
    RMM = "RMM"
    PADDLE = "Paddle"
    ONNX_RUNTIME = "ONNX Runtime"
    SNUGFIT = "snugfit"
    OTHER = "job"


@dataclass(frozen=True)
class Finding:
    cause: Cause
    reason: str


@dataclass(frozen=True)
class Failure:
    """A figure that the file does not give is None."""

    framework: Framework
    requested_bytes: int | None = None
    live_bytes: int | None = None
    held_bytes: int | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    tag: str = ""
    resized_from_bytes: int | None = None
    most_held_bytes: int | None = None
    # A cap that the user set, beside the device's own figures.
    cap_bytes: int | None = None
    # The size of a pool that says nothing of its device. `available_bytes` is what is left of it.
    pool_limit_bytes: int | None = None
    # What the process has on the device outside this allocator: its context and libraries.
    own_overhead_bytes: int | None = None
    # Among the live bytes: private pools, and the allocator's own rounding.
    private_bytes: int | None = None
    rounding_bytes: int | None = None
    # All that a compiled program needs at once.
    program_bytes: int | None = None
    has_expandable_segments: bool | None = None
    # Where the allocator's own words settle the cause.
    stated: Finding | None = None
    is_past_largest_block: bool = False
    is_on_the_host: bool = False
    # A limit that snugfit found would do, and that the device has room for.
    sufficient_limit_bytes: int | None = None
    # snugfit refused, and its options were not to blame.
    is_snugfits_own: bool = False

    @property
    def needed_bytes(self) -> int | None:
        if self.requested_bytes is None or self.live_bytes is None:
            return None
        return self.live_bytes + self.requested_bytes

    @property
    def booked_bytes(self) -> int:
        """The most that the allocator is known to have counted as its own."""
        return max(self.held_bytes or 0, self.live_bytes or 0)


_SNUGFITS_FINDINGS = {
    "partly_used_pages": Finding(
        Cause.FRAGMENTATION,
        "snugfit found enough free only in pages that live blocks or other groups share.",
    ),
    "graph_memory": Finding(
        Cause.FRAGMENTATION, "snugfit found enough free only in memory that graphs keep in place."
    ),
    "pending_frees": Finding(
        Cause.FRAGMENTATION,
        "Enough had been freed, but queued work still used it, and the request could not wait.",
    ),
    "address_space": Finding(
        Cause.ALLOCATOR_LIMIT, "snugfit had the memory, but no run of addresses was long enough."
    ),
    "largest_allocation": Finding(
        Cause.ALLOCATOR_LIMIT, "The device gives no single piece of memory as large as the request."
    ),
    "outside_memory": Finding(
        Cause.OUTSIDE_MEMORY,
        "The live data and the request would have fitted, but snugfit found that other "
        "allocators, libraries or processes had the memory.",
    ),
    "driver_refusal": Finding(
        Cause.UNKNOWN, "The driver refused, though it did not report a shortage."
    ),
}


def snugfits_finding(cause: str, needed_bytes: int) -> Finding | None:
    """`cause` is one of snugfit's own, which sees more than the figures show."""
    if cause != "too_much_live_data":
        return _SNUGFITS_FINDINGS.get(cause)
    return Finding(
        Cause.TOO_MUCH_LIVE_DATA,
        f"The live data and the request come to {format_bytes(needed_bytes)}, which with their "
        "padding is more than snugfit had room for.",
    )
