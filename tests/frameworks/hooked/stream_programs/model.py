"""Decides whether a program is right on PyTorch's caching allocator, however the GPU is timed.

The rules are those of c10/cuda/CUDACachingAllocator.cpp:

- A freed block serves only requests on the stream that allocated it, and in the same pool. It may
  do so at once. The model knows no addresses, so a new tensor may overlap every such block.
- A block that was named to record_stream is held until the work that those streams had queued at
  its free has finished.
- Memory reaches another stream or pool only through cudaFree, which waits for the device. No
  program may count on that wait, since there may be nothing to free.
- A graph's pool is its own for as long as a graph uses it. A replay writes to every block that its
  capture allocated, whoever has that block now.

Where it is simpler, the model refuses a right program. It must never accept a wrong one.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from stream_programs import steps

# A vector clock: how many fills, reads and replays of each stream. `|` joins two.
Clock = Counter


class Refused(Exception):
    """The step could go wrong on PyTorch. The model is as it was before the step."""


class Race(Refused):
    def __init__(self, other):
        super().__init__(f"it races with stream {other}")
        self.other = other


def require(condition, reason):
    if not condition:
        raise Refused(reason)


@dataclass
class History:
    """The work that has been queued on some memory."""

    writes: Clock = field(default_factory=Clock)
    uses: Clock = field(default_factory=Clock)


@dataclass
class Tensor:
    size: int
    stream: int
    mem_pool: int | None
    graph: "Graph | None"  # The one whose capture allocated it.
    history: History
    pattern: int | None = None
    recorded_streams: set[int] = field(default_factory=set)
    live: bool = True


@dataclass(eq=False)
class Graph:
    stream: int
    relaxed: bool
    history: History  # One for all the memory of its pool.
    body: list[steps.Step] = field(default_factory=list)
    overwrites: list[Tensor] = field(default_factory=list)
    earlier_in_pool: list["Graph"] = field(default_factory=list)
    live: bool = True


class Model:
    def __init__(self):
        self.tensors = {}
        self.graphs = {}
        self.events = {}
        self.dropped_mem_pools = set()
        self.capture = None
        # For each read that runs, in the order of queuing: the tensor's size and pattern.
        self.expected = []
        self._queued = [Clock() for _ in range(steps.STREAMS)]
        self._finished = Clock()  # As far as the host knows.
        self._uses_of_freed = defaultdict(Clock)  # By stream and MemPool.

    def apply(self, step):
        if self.capture is None:
            self._apply_eagerly(step)
        elif step.stream == self.capture.stream:
            self._apply_in_capture(step)
        else:
            beside = steps.Allocate | steps.Fill | steps.Read | steps.Drop
            require(isinstance(step, beside), "not beside a capture")
            if isinstance(step, steps.Allocate):
                require(step.mem_pool is None, "no MemPool beside a capture")
                require(self.capture.relaxed, "PyTorch's cudaMalloc would invalidate the capture")
            self._apply_eagerly(step)

    def _apply_eagerly(self, step):
        stream = step.stream
        match step:
            case steps.Allocate(_, _, mem_pool):
                require(mem_pool not in self.dropped_mem_pools, "the MemPool is gone")
                earlier = self._uses_of_freed[stream, mem_pool]
                self._add_tensor(step, None, History(earlier.copy(), earlier.copy()))
            case steps.Fill(tensor) | steps.Read(tensor):
                known = isinstance(step, steps.Fill) or self._tensor(tensor).pattern is not None
                require(known, "its bytes are unknown")
                self._require_order(stream, step, self._tensor(tensor))
                self._queue(stream, step)
            case steps.RecordStream(tensor):
                if stream != self._tensor(tensor).stream:
                    self.tensors[tensor].recorded_streams.add(stream)
            case steps.Drop(tensor):
                self._drop(self._tensor(tensor))
            case steps.DropMemPool(mem_pool):
                self.dropped_mem_pools.add(mem_pool)
            case steps.WaitStream(other):
                self._queued[stream] |= self._queued[other]
            case steps.RecordEvent(event):
                self.events[event] = self._queued[stream].copy()
            case steps.WaitEvent(event):
                self._queued[stream] |= self._event(event)
            case steps.SynchronizeEvent(event):
                self._finished |= self._event(event)
            case steps.SynchronizeStream():
                self._finished |= self._queued[stream]
            case steps.SynchronizeDevice():
                for clock in self._queued:
                    self._finished |= clock
            case steps.BeginCapture():
                self._begin_capture(step)
            case steps.Replay(graph):
                self._replay(stream, self._graph(graph))
            case steps.DropGraph(graph):
                self._graph(graph).live = False
            case steps.EmptyCache() | steps.AskForTheWholeLimit() | steps.Stall() | steps.Resume():
                pass
            case _:
                raise Refused("only in a capture")

    def _apply_in_capture(self, step):
        graph = self.capture
        match step:
            case steps.Allocate(mem_pool=None):
                tensor = self._add_tensor(step, graph, graph.history)
                # It may lie where an earlier graph of the pool keeps its temporaries.
                for writer in (graph, *graph.earlier_in_pool):
                    writer.overwrites.append(tensor)
            case steps.Fill(tensor) | steps.Read(tensor):
                self._tensor(tensor)
                graph.body.append(step)
            case steps.Drop(tensor):
                self._drop(self._tensor(tensor))
            case steps.EndCapture(thread=0):
                require(graph.body, "the graph is empty")
                self.capture = None
            case _:
                raise Refused("not in a capture")

    def _tensor(self, number):
        require(number in self.tensors and self.tensors[number].live, "no such tensor")
        return self.tensors[number]

    def _graph(self, number):
        require(number in self.graphs and self.graphs[number].live, "no such graph")
        return self.graphs[number]

    def _event(self, number):
        require(number in self.events, "no such event")
        return self.events[number]

    def _add_tensor(self, step, graph, history):
        require(step.tensor not in self.tensors, "the name is taken")
        self.tensors[step.tensor] = Tensor(step.size, step.stream, step.mem_pool, graph, history)
        return self.tensors[step.tensor]

    def _drop(self, tensor):
        tensor.live = False
        if tensor.graph is not None:
            return
        awaited = Clock()
        for stream in tensor.recorded_streams:
            awaited |= self._queued[stream]
        uses = tensor.history.uses.items()
        pending = Clock({stream: count for stream, count in uses if count > awaited[stream]})
        self._uses_of_freed[tensor.stream, tensor.mem_pool] |= pending

    def _require_after(self, stream, work):
        for other, count in work.items():
            if count > max(self._queued[stream][other], self._finished[other]):
                raise Race(other)

    def _require_order(self, stream, step, tensor):
        history = tensor.history
        self._require_after(
            stream, history.uses if isinstance(step, steps.Fill) else history.writes
        )

    def _note_use(self, stream, history, writes):
        self._queued[stream][stream] += 1
        history.uses[stream] = self._queued[stream][stream]
        if writes:
            history.writes[stream] = history.uses[stream]

    def _queue(self, stream, step):
        tensor = self.tensors[step.tensor]
        writes = isinstance(step, steps.Fill)
        self._note_use(stream, tensor.history, writes)
        if writes:
            tensor.pattern = step.pattern
        else:
            self.expected.append((tensor.size, tensor.pattern))

    def _begin_capture(self, step):
        require(step.stream != 0 and step.thread == 0, "the main thread captures a side stream")
        require(step.graph not in self.graphs, "the name is taken")
        shared = step.shares_pool_of
        history = History() if shared is None else self._graph(shared).history
        earlier = [graph for graph in self.graphs.values() if graph.history is history]
        self.capture = Graph(step.stream, step.relaxed, history, earlier_in_pool=earlier)
        self.graphs[step.graph] = self.capture

    def _replay(self, stream, graph):
        self._require_after(stream, graph.history.uses)
        for step in graph.body:
            tensor = self.tensors[step.tensor]
            require(tensor.live or tensor.graph is graph, "the graph's input is gone")
            self._require_order(stream, step, tensor)
        for tensor in graph.overwrites:
            tensor.pattern = None
        for step in graph.body:
            self._queue(stream, step)
        self._note_use(stream, graph.history, writes=True)


def expected_reads(program):
    """The size and pattern that each read must find, or None for a pattern that is unknown."""
    model = Model()
    for step in program.steps:
        model.apply(step)
    require(model.capture is None, "the capture never ends")
    return model.expected
