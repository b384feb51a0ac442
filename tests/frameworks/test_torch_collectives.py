"""What NCCL and symmetric memory need of the allocator. NCCL itself cannot run on the stand-in."""

import pytest
from launch import PROGRAMS, code, run, shim_command, snugfit_run

REGISTER_ALL = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
PRELUDE = """
        import ctypes, sys, torch
        MIB = 1 << 20
        empty = lambda size: torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
        tracker = ctypes.CDLL(sys.argv[1])
        tracker.register_pool.restype = ctypes.c_char_p
        tracker.is_registered.restype = ctypes.c_bool
        tracker.is_registered.argtypes = ctypes.c_size_t, ctypes.c_size_t
        is_registered = lambda tensor: tracker.is_registered(tensor.data_ptr(), tensor.nbytes)
        torch.cuda.init()
"""


def test_segments_are_registered_while_they_last(torch_release, stand_in_gpus, tmp_path):
    tracker, env = tmp_path / "tracker.so", torch_release | stand_in_gpus
    run(*shim_command(torch_release, PROGRAMS / "segment_tracker.cpp"), "-O0", "-o", tracker)

    def on_snugfit(program, **more):
        return snugfit_run("--limit", "256MiB", *code(PRELUDE + program), tracker, env=env | more)

    one_pool = """
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            early, dropped = empty(30), empty(30)
            assert tracker.register_pool(pool.id[1]) is None
            late = empty(50)
        del dropped
        torch.cuda.empty_cache()
        other = empty(150)
        assert is_registered(early) and is_registered(late) and not is_registered(other)
        assert tracker.registered_bytes() == sum(each["total_size"] for each in pool.snapshot())
        del early, late, pool
        torch.cuda.empty_cache()
        assert tracker.registered_bytes() == 0
        """
    on_snugfit(one_pool)

    all_memory = """
        early = empty(30)
        assert tracker.register_pool(0) is None
        for size in (100, 20, 150, 60):
            assert is_registered(early) and is_registered(empty(size))
            assert tracker.registered_bytes() == torch.cuda.memory_reserved()
        del early
        torch.cuda.empty_cache()
        assert tracker.registered_bytes() == 0
        """
    assert "GPU pools use mode=regions" in on_snugfit(all_memory, **{REGISTER_ALL: 1}).stderr

    on_pages = """
        assert b"no page may move" in tracker.register_pool(0)
        """
    on_snugfit(on_pages, SNUGFIT_CONF="mode=pages", **{REGISTER_ALL: 1})


def test_symmetric_memory_gets_past_the_allocator(torch_release, stand_in_gpus):
    program = """
        import torch, torch.distributed._symmetric_memory as symm_mem
        direct = symm_mem.empty(1 << 20, dtype=torch.uint8, device="cuda:0")
        direct.copy_(torch.full((1 << 20,), 3, dtype=torch.uint8))
        with torch.cuda.use_mem_pool(symm_mem.get_mem_pool(direct.device)):
            pooled = direct.clone()
        assert pooled.cpu().unique().tolist() == [3]
        assert torch.cuda.memory_allocated() == pooled.nbytes <= torch.cuda.memory_reserved()
        """
    snugfit_run(*code(program), env=torch_release | stand_in_gpus)


@pytest.mark.parametrize(
    ("env", "nccl_file", "expected"),
    [
        ({}, "# NCCL_GRAPH_REGISTER=1\n", "0"),
        ({"NCCL_GRAPH_REGISTER": 1}, "", "1"),
        ({}, "NCCL_DEBUG=WARN\nNCCL_GRAPH_REGISTER=1\n", "None"),
        ({"SNUGFIT_CONF": "mode=regions"}, "", "None"),
    ],
)
def test_nccl_leaves_graph_buffers_alone_unless_the_user_says(env, nccl_file, expected, tmp_path):
    (tmp_path / "nccl.conf").write_text(nccl_file)
    env = env | {"NCCL_CONF_FILE": tmp_path / "nccl.conf"}
    program = code("import os; print(os.environ.get('NCCL_GRAPH_REGISTER'))")
    assert snugfit_run(*program, env=env).stdout.strip() == expected


def test_install_gives_nccl_the_same_default(stand_in_gpus):
    program = (
        "import os, snugfit; snugfit.torch.install(); print(os.environ['NCCL_GRAPH_REGISTER'])"
    )
    assert run(*code(program), env=stand_in_gpus).stdout == "0\n"
