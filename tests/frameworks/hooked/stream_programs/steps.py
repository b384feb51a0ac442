"""What a program is made of. Tensors, events, pools, graphs, streams and threads are numbers."""

from dataclasses import dataclass, field, fields

STREAMS = 4  # Stream 0 is the default stream.
THREADS = 3  # Thread 0 is the main thread, and the last never allocates.
LARGEST_TENSOR = 12 << 20
PATTERNS = 1 << 12

step = dataclass(frozen=True, repr=False)


@step
class Step:
    """A call that `thread` makes with `stream` current. Threads take turns."""

    stream: int = field(default=0, kw_only=True)
    thread: int = field(default=0, kw_only=True)

    def __repr__(self):
        ordered = sorted(fields(self), key=lambda item: item.kw_only)
        values = ((item, getattr(self, item.name)) for item in ordered)
        words = (f"{item.name}={value}" for item, value in values if value != item.default)
        return f"{type(self).__name__}({', '.join(words)})"


@step
class Allocate(Step):
    tensor: int
    size: int
    mem_pool: int | None = None  # Made at its first use.


@step
class Fill(Step):
    tensor: int
    pattern: int


@step
class Read(Step):
    tensor: int


@step
class RecordStream(Step):
    tensor: int


@step
class Drop(Step):
    tensor: int


@step
class DropMemPool(Step):
    mem_pool: int


@step
class EmptyCache(Step):
    pass


@step
class AskForTheWholeLimit(Step):
    """A request that must fail, after the allocator has tried all that it can."""


@step
class WaitStream(Step):
    other: int


@step
class RecordEvent(Step):
    event: int


@step
class WaitEvent(Step):
    event: int


@step
class SynchronizeEvent(Step):
    event: int


@step
class SynchronizeStream(Step):
    pass


@step
class SynchronizeDevice(Step):
    pass


@step
class BeginCapture(Step):
    """Unlike torch.cuda.graph, it does not synchronise first. The other streams carry on."""

    graph: int
    shares_pool_of: int | None = None
    relaxed: bool = False


@step
class EndCapture(Step):
    pass


@step
class Replay(Step):
    graph: int


@step
class DropGraph(Step):
    graph: int


@step
class Stall(Step):
    pass


@step
class Resume(Step):
    pass


@dataclass(frozen=True)
class Program:
    limit: int  # The bytes that it may reserve.
    steps: list[Step]

    def __str__(self):
        lines = (f"    {item},  # {number}" for number, item in enumerate(self.steps))
        return "\n".join([f"Program({self.limit}, [", *lines, "])"])
