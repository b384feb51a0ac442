"""Runs a program on whichever allocator PyTorch has, and compares the bytes that it read."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass

import torch
from gpu_bytes import empty
from stalls import Stalls

from stream_programs import steps

SAMPLE_BYTES = 128
SAMPLES = 4  # Of each read, spread from the tensor's first byte to its last.
MOST_READS = 512
STALL_CYCLES = 10_000_000  # Some milliseconds, and renewed as it ends.


def samples_of(tensor):
    last = len(tensor) - SAMPLE_BYTES
    starts = (last * index // (SAMPLES - 1) for index in range(SAMPLES))
    return [tensor[start : start + SAMPLE_BYTES] for start in starts]


@dataclass
class Outcome:
    steps_run: int  # A request that does not fit ends the program, and is no fault.
    faults: list[str]


class Runner:
    """Owns what outlasts a program, so that checking allocates nothing while one runs."""

    def __init__(self, stand_in):
        self._stand_in = stand_in
        self.stalls = Stalls(stand_in, STALL_CYCLES)
        self.streams = [torch.cuda.default_stream()]
        self.streams += [torch.cuda.Stream() for _ in range(steps.STREAMS - 1)]
        # A pattern is an offset into this noise, so a copy can fill a tensor with any.
        size, generator = steps.LARGEST_TENSOR + steps.PATTERNS, torch.Generator().manual_seed(0)
        self._host_noise = torch.randint(256, (size,), dtype=torch.uint8, generator=generator)
        self.noise = self._host_noise.cuda()
        self.reads = empty(MOST_READS * SAMPLES * SAMPLE_BYTES).view(MOST_READS, SAMPLES, -1)
        self.captured_reads = torch.empty_like(self.reads)
        # With the first graph, PyTorch allocates and fills tensors that the model does not know.
        self._first_graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._first_graph):
            self.reads.copy_(self.captured_reads)

    def run(self, program, expected):
        self.reads.copy_(torch.zeros(self.reads.shape, dtype=torch.uint8))
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        limit = torch.cuda.memory_reserved() + program.limit
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
        execution = Execution(self, limit)
        try:
            steps_run = execution.run(program.steps)
        finally:
            self.stalls.resume_all()
            torch.cuda.set_per_process_memory_fraction(1.0)
        return Outcome(steps_run, self._faults(execution.readers, expected))

    def _faults(self, readers, expected):
        faults = []
        for number, found, (size, pattern) in zip(
            readers, self.reads.cpu(), expected, strict=False
        ):
            if pattern is None:
                continue
            if not found.equal(torch.stack(samples_of(self._host_noise[pattern:][:size]))):
                faults.append(f"step {number} read wrong bytes")
        if self._stand_in and self._stand_in.stand_in_take_violations():
            faults.append("the driver's contract was broken")
        return faults


class Execution:
    """The objects of one run of a program."""

    def __init__(self, runner, limit):
        self._runner = runner
        self._limit = limit
        self._tensors, self._events, self._mem_pools, self._graphs = {}, {}, {}, {}
        self._capture = None  # The step that began it.
        self._unused_captured_reads = iter(runner.captured_reads)
        self._reads_of_graph = {}
        self.readers = []  # The number of the step that queued each read.

    def run(self, program_steps):
        with ExitStack() as stack:
            # New threads, since an allocator may remember those that have allocated.
            threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(1, steps.THREADS)]
            stack.callback(self._finish)
            for number, step in enumerate(program_steps):
                try:
                    if step.thread == 0:
                        self._perform(number, step)
                    else:
                        threads[step.thread - 1].submit(self._perform, number, step).result()
                except torch.OutOfMemoryError:
                    return number
                if self._capture is None:
                    self._runner.stalls.let_others_overtake(self._runner.streams)
        return len(program_steps)

    def _finish(self):
        if self._capture is not None:
            with torch.cuda.stream(self._runner.streams[self._capture.stream]):
                # PyTorch warns of an empty graph.
                self._runner.captured_reads[0].copy_(self._runner.captured_reads[1])
                self._graphs[self._capture.graph].capture_end()
        torch.cuda.synchronize()
        for objects in (self._tensors, self._graphs, self._mem_pools):
            objects.clear()

    def _perform(self, number, step):
        runner = self._runner
        stream = runner.streams[step.stream]
        with torch.cuda.stream(stream):
            match step:
                case steps.Allocate(tensor, size, mem_pool):
                    with self._routed_to(mem_pool):
                        self._tensors[tensor] = empty(size)
                case steps.Fill(tensor, pattern):
                    target = self._tensors[tensor]
                    target.copy_(runner.noise[pattern : pattern + len(target)])
                case steps.Read(tensor):
                    rows = self._room_for_read(number, step)
                    for row, sample in zip(rows, samples_of(self._tensors[tensor]), strict=True):
                        row.copy_(sample)
                case steps.RecordStream(tensor):
                    self._tensors[tensor].record_stream(stream)
                case steps.Drop(tensor):
                    del self._tensors[tensor]
                case steps.DropMemPool(mem_pool):
                    self._mem_pools.pop(mem_pool, None)
                case steps.EmptyCache():
                    torch.cuda.empty_cache()
                case steps.AskForTheWholeLimit():
                    with suppress(torch.OutOfMemoryError):
                        empty(self._limit)
                        raise AssertionError("the limit was passed")
                case steps.WaitStream(other):
                    stream.wait_stream(runner.streams[other])
                case steps.RecordEvent(event):
                    self._events[event] = stream.record_event()
                case steps.WaitEvent(event):
                    stream.wait_event(self._events[event])
                case steps.SynchronizeEvent(event):
                    self._events[event].synchronize()
                case steps.SynchronizeStream():
                    stream.synchronize()
                case steps.SynchronizeDevice():
                    torch.cuda.synchronize()
                case steps.BeginCapture(graph, shared, relaxed):
                    self._graphs[graph], self._reads_of_graph[graph] = torch.cuda.CUDAGraph(), []
                    pool = None if shared is None else self._graphs[shared].pool()
                    self._graphs[graph].capture_begin(pool, "relaxed" if relaxed else "global")
                    self._capture = step
                case steps.EndCapture():
                    begun, self._capture = self._capture, None
                    self._graphs[begun.graph].capture_end()
                case steps.Replay(graph):
                    self._graphs[graph].replay()
                    for rows in self._reads_of_graph[graph]:  # The next replay overwrites them.
                        self._room_for_read(number, step).copy_(rows)
                case steps.DropGraph(graph):
                    del self._graphs[graph]
                case steps.Stall():
                    runner.stalls.stall(stream)
                case steps.Resume():
                    runner.stalls.resume(stream)

    def _routed_to(self, mem_pool):
        if mem_pool is None:
            return nullcontext()
        if mem_pool not in self._mem_pools:
            self._mem_pools[mem_pool] = torch.cuda.MemPool()
        return torch.cuda.use_mem_pool(self._mem_pools[mem_pool])

    def _room_for_read(self, number, step):
        if self._capture is not None and step.stream == self._capture.stream:
            rows = next(self._unused_captured_reads)
            self._reads_of_graph[self._capture.graph].append(rows)
            return rows
        self.readers.append(number)
        return self._runner.reads[len(self.readers) - 1]
