"""Writes a program from a seed, by proposing steps and keeping those that the model accepts."""

import random
from itertools import count

from stream_programs import steps
from stream_programs.model import Model, Race, Refused
from stream_programs.steps import LARGEST_TENSOR, PATTERNS, STREAMS, THREADS

MIB = 1 << 20
LENGTH = 100
SIZES = [512, 3000, 100_000, MIB, MIB + 512, 2 * MIB, 3 * MIB, 5 * MIB + 100, LARGEST_TENSOR]
TIGHT_LIMIT = 40 * MIB
ROOMY_LIMIT = 200 * MIB
LIVE_BYTES = 20 * MIB


def generate(seed):
    return Writer(seed).write()


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._model = Model()
        self._steps = []
        self._names = count()
        self._patterns = iter(self._random.sample(range(PATTERNS), PATTERNS))
        # With few sizes, a freed block often fits the next request.
        self._sizes = self._random.choices(SIZES, k=3)
        self._haste = self._pick([0.1, 0.5, 0.9])
        self._mem_pools = [None] * 2 + [next(self._names) for _ in range(self._random.randrange(3))]

    def write(self):
        # Each program lacks some features, as those that wait would hide the faults of the rest.
        optional = {
            self._wait: 2,
            self._use_event: 2,
            self._synchronize: 1,
            self._toggle_stall: 1,
            self._empty_cache: 0.5,
            self._ask_for_the_whole_limit: 0.5,
            self._replace_mem_pool: 0.5,
            self._capture: 1,
        }
        moves = {move: weight for move, weight in optional.items() if self._chance(0.6)}
        moves |= {self._make: 4, self._read: 3, self._fill: 1, self._drop: 2, self._hand_over: 6}
        if self._capture in moves:
            moves |= {self._replay: 3, self._drop_graph: 0.5}

        for stream in self._random.sample(range(STREAMS), self._random.randint(2, STREAMS)):
            self._try(steps.Stall(stream=stream))
        while len(self._steps) < LENGTH:
            self._random.choices(list(moves), list(moves.values()))[0]()
        self._try(steps.SynchronizeDevice())
        for tensor in self._live_tensors():
            self._try(steps.Read(tensor))
        return steps.Program(self._random.choice([TIGHT_LIMIT, ROOMY_LIMIT]), self._steps)

    def _add(self, step):
        self._model.apply(step)
        self._steps.append(step)

    def _try(self, step):
        try:
            self._add(step)
        except Refused:
            return False
        return True

    def _try_after_waits(self, step):
        """Waits only for the streams that the step would race with."""
        while True:
            try:
                self._add(step)
                return True
            except Race as race:
                if not self._try(steps.WaitStream(race.other, stream=step.stream)):
                    return False
            except Refused:
                return False

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, choices):
        return self._random.choice(choices) if choices else None

    def _place(self, stream=None, threads=THREADS):
        stream = self._random.randrange(STREAMS) if stream is None else stream
        thread = self._random.randrange(threads) if self._chance(0.4) else 0
        return {"stream": stream, "thread": thread}

    def _live_tensors(self):
        return [name for name, tensor in self._model.tensors.items() if tensor.live]

    def _filled_tensors(self):
        tensors = self._model.tensors
        return [name for name in self._live_tensors() if tensors[name].pattern is not None]

    def _live_graphs(self):
        return [name for name, graph in self._model.graphs.items() if graph.live]

    def _make(self, stream=None):
        size, tensor = self._pick(self._sizes), next(self._names)
        while size + sum(self._model.tensors[n].size for n in self._live_tensors()) > LIVE_BYTES:
            self._drop()
        place = self._place(stream, threads=THREADS - 1)
        mem_pool = None if self._model.capture else self._pick(self._mem_pools)
        self._try(steps.Allocate(tensor, size, mem_pool, **place))
        if stream is None and self._chance(0.15):
            place = self._place()
        self._try_after_waits(steps.Fill(tensor, next(self._patterns), **place))
        # This runs the first write ahead of every stalled reader that it does not wait for.
        if self._chance(self._haste):
            self._try(steps.SynchronizeStream(stream=place["stream"]))
        return tensor

    def _fill(self, stream=None):
        tensor = self._pick(self._live_tensors())
        self._try_after_waits(steps.Fill(tensor, next(self._patterns), **self._place(stream)))

    def _read(self, stream=None):
        self._try_after_waits(steps.Read(self._pick(self._filled_tensors()), **self._place(stream)))

    def _drop(self, stream=None):
        self._try(steps.Drop(self._pick(self._live_tensors()), **self._place(stream)))

    def _hand_over(self):
        """A stream reads a tensor that is then dropped, in each way that programs make it safe."""
        tensor, reader = self._pick(self._filled_tensors()), self._place()
        if not self._try_after_waits(steps.Read(tensor, **reader)):
            return
        home = self._model.tensors[tensor].stream
        way = self._pick(["record_stream", "wait", "wait later", "wait later"])
        if way == "record_stream":
            self._try(steps.RecordStream(tensor, **reader))
        elif way == "wait":
            self._try(steps.WaitStream(reader["stream"], stream=home))
        self._try(steps.Drop(tensor, **self._pick([reader, self._place(home), self._place()])))
        if self._chance(0.5):
            self._make()

    def _wait(self):
        self._try(steps.WaitStream(self._random.randrange(STREAMS), **self._place()))

    def _use_event(self):
        kind = self._pick([steps.RecordEvent, steps.WaitEvent] * 2 + [steps.SynchronizeEvent])
        self._try(kind(self._random.randrange(2), **self._place()))

    def _synchronize(self):
        kind = steps.SynchronizeDevice if self._chance(0.2) else steps.SynchronizeStream
        self._try(kind(**self._place()))

    def _toggle_stall(self):
        self._try(self._pick([steps.Stall, steps.Resume])(**self._place()))

    def _empty_cache(self):
        self._try(steps.EmptyCache(**self._place()))

    def _ask_for_the_whole_limit(self):
        self._try(steps.AskForTheWholeLimit(**self._place(threads=THREADS - 1)))

    def _replace_mem_pool(self):
        if self._mem_pools[-1] is not None:
            self._try(steps.DropMemPool(self._mem_pools.pop(), **self._place()))
            self._mem_pools.append(next(self._names))

    def _capture(self):
        if len(self._live_graphs()) > 1:
            self._drop_graph()
        stream, graph = self._random.randrange(1, STREAMS), next(self._names)
        shared = self._pick([None, *self._live_graphs()])
        self._try(steps.BeginCapture(graph, shared, relaxed=self._chance(0.5), stream=stream))
        self._try(steps.Read(self._make(stream), stream=stream))
        for _ in range(self._random.randrange(6)):
            move = self._pick([self._make, self._fill, self._read, self._drop])
            move(stream if self._chance(0.7) else None)
        self._try(steps.EndCapture(stream=stream))
        self._try_after_waits(steps.Replay(graph, **self._place()))

    def _replay(self):
        self._try_after_waits(steps.Replay(self._pick(self._live_graphs()), **self._place()))

    def _drop_graph(self):
        self._try(steps.DropGraph(self._pick(self._live_graphs()), **self._place()))
