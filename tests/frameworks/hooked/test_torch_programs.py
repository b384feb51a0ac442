"""Random programs of streams, threads, pools and graphs, on the stand-in driver or a GPU.

They also run without the hook, where a fault would be the model's. `--seeds` chooses them.
"""

from dataclasses import replace

import pytest
import torch
from stream_programs import steps
from stream_programs.generator import generate
from stream_programs.model import expected_reads
from stream_programs.runner import Runner
from stream_programs.shrinker import shrink


@pytest.fixture
def runner(clean_gpu, stand_in):
    return Runner(stand_in)


def program_for(seed):
    program = generate(seed)
    if torch.cuda.get_allocator_backend() == "native":
        # It takes 20 MiB for each stream and pool, and would end most programs early.
        return replace(program, limit=4 * program.limit)
    return program


def test_programs_that_are_right_on_pytorch_read_the_right_bytes(runner, seeds):
    def run(seed, program):
        try:
            return runner.run(program, expected_reads(program))
        except Exception as error:  # After an illegal access, no other program could run.
            raise AssertionError(f"seed {seed} raised:\n{program}") from error

    programs, outcomes = {seed: program_for(seed) for seed in seeds}, {}
    for seed, program in programs.items():
        outcomes[seed] = run(seed, program)
        if outcomes[seed].faults:
            print(f"seed {seed}: {outcomes[seed].faults}")

    if failed := [seed for seed in seeds if outcomes[seed].faults]:
        # What the allocator remembers of earlier programs decides some faults, so not all recur.
        seed = next((seed for seed in failed if run(seed, programs[seed]).faults), failed[0])
        short = shrink(programs[seed], lambda program: bool(run(seed, program).faults))
        faults = outcomes[seed].faults if short is programs[seed] else run(seed, short).faults
        summary = f"{len(failed)} of {len(seeds)} seeds failed: {failed}"
        pytest.fail(f"{summary}\nfrom seed {seed}: {faults}\n{short}", pytrace=False)
    unfinished = [seed for seed in seeds if outcomes[seed].steps_run < len(programs[seed].steps)]
    assert len(unfinished) <= 1 + len(seeds) // 3, "too many ran out of memory to show much"


def test_a_program_that_is_wrong_on_pytorch_is_caught(runner):
    """The control: stalls do hold a reader back, and a block is reused at once on its stream."""
    size = steps.LARGEST_TENSOR
    overwrites_under_its_reader = [
        steps.Allocate(0, size),
        steps.Fill(0, pattern=1),
        steps.WaitStream(0, stream=1),
        *[steps.Stall(stream=1)] * 20,  # On a GPU they add up, which outlasts a slow host.
        steps.Read(0, stream=1),
        steps.Drop(0),
        steps.Allocate(1, size),
        steps.Fill(1, pattern=2),
    ]
    outcome = runner.run(steps.Program(4 * size, overwrites_under_its_reader), [(size, 1)])
    assert outcome.faults == ["step 23 read wrong bytes"]
