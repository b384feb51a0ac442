"""The model of PyTorch's rules, and the reach of the generator. These use no device."""

import pytest
from stream_programs import steps as s
from stream_programs.generator import generate
from stream_programs.model import Model, Refused, expected_reads
from stream_programs.shrinker import shrink

SIZE = 512
HOME, READER, OTHER = 0, 1, 2


def make(tensor, stream=HOME, mem_pool=None):
    return [
        s.Allocate(tensor, SIZE, mem_pool, stream=stream),
        s.Fill(tensor, tensor, stream=stream),
    ]


def capture(graph, *body, shares_pool_of=None):
    return [s.BeginCapture(graph, shares_pool_of, stream=OTHER), *body, s.EndCapture(stream=OTHER)]


def patterns_read(steps):
    return [pattern for _, pattern in expected_reads(s.Program(0, steps))]


READ_ASIDE = [*make(1), s.WaitStream(HOME, stream=READER), s.Read(1, stream=READER)]
GRAPH_READS_INPUT = [*make(1), *capture(0, s.Read(1, stream=OTHER))]

RIGHT = {
    "another stream allocates": [*READ_ASIDE, s.Drop(1), *make(2, OTHER)],
    "another pool allocates": [*READ_ASIDE, s.Drop(1), *make(2, mem_pool=0)],
    "record_stream": [*READ_ASIDE, s.RecordStream(1, stream=READER), s.Drop(1), *make(2)],
    "a wait after the free": [*READ_ASIDE, s.Drop(1), s.WaitStream(READER), *make(2)],
    "the host waits": [*READ_ASIDE, s.Drop(1), s.SynchronizeStream(stream=READER), *make(2)],
    "a replay": [*GRAPH_READS_INPUT, s.Replay(0)],
}
WRONG = {
    "no wait for the writer": [*make(1), s.Read(1, stream=READER)],
    "a write under a reader": [*READ_ASIDE, s.Fill(1, 2)],
    "the reader is current at the free": [*READ_ASIDE, s.Drop(1, stream=READER), *make(2)],
    "another stream is recorded": [*READ_ASIDE, s.RecordStream(1, stream=3), s.Drop(1), *make(2)],
    "empty_cache as a wait": [*READ_ASIDE, s.Drop(1), s.EmptyCache(), *make(2)],
    "an early event": [
        *(s.RecordEvent(0, stream=READER), *READ_ASIDE, s.Drop(1), s.WaitEvent(0)),
        *make(2),
    ],
    "a first write from aside": [*make(1), s.Drop(1), make(2)[0], s.Fill(2, 2, stream=OTHER)],
    "a request beside a strict capture": [s.BeginCapture(0, stream=OTHER), make(1)[0]],
    "a replay without its input": [*GRAPH_READS_INPUT, s.Drop(1), s.Replay(0)],
    "a replay ahead of its input": [*GRAPH_READS_INPUT, s.Replay(0, stream=READER)],
    "two replays at once": [*capture(0, *make(1, OTHER)), s.Replay(0), s.Replay(0, stream=READER)],
    "an output that an earlier graph of its pool overwrote": [
        *capture(0, *make(1, OTHER), s.Drop(1, stream=OTHER)),
        *capture(1, *make(2, OTHER), shares_pool_of=0),
        *(s.Replay(1), s.Replay(0), s.Read(2)),
    ],
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program_is_accepted(name):
    assert patterns_read(RIGHT[name]) == [1]


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_program_is_refused_at_its_last_step(name):
    *earlier, last = WRONG[name]
    model = Model()
    for step in earlier:
        model.apply(step)
    with pytest.raises(Refused):
        model.apply(last)


def test_seeds_repeat_and_reach_every_kind_of_step():
    programs = [generate(seed) for seed in range(20)]
    assert generate(7) == programs[7] != programs[8]
    kinds = {type(step) for program in programs for step in program.steps}
    assert kinds == set(s.Step.__subclasses__())


def test_a_failure_is_shortened_to_a_right_program_that_prints_as_source():
    short = shrink(generate(0), fails=lambda program: bool(expected_reads(program)))
    assert len(short.steps) < 20 and expected_reads(short)
    assert eval(str(short), vars(s)) == short
