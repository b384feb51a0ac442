"""What NCCL and symmetric memory need of the allocator, with PyTorch's own process groups."""

import sysconfig
from pathlib import Path

import pytest
from launch import PROGRAMS, code, run, snugfit_run

from snugfit.hooks._cuda import cuda_include_flags

REGISTER_ALL = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
PRELUDE = """
        import ctypes, pytest, snugfit, torch, torch.distributed as distributed
        MIB = 1 << 20
        empty = lambda size: torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
        nccl = ctypes.CDLL(None)
        nccl.is_registered.restype = ctypes.c_bool
        nccl.is_registered.argtypes = ctypes.c_size_t, ctypes.c_size_t
        is_registered = lambda tensor: nccl.is_registered(tensor.data_ptr(), tensor.nbytes)

        def start_nccl():
            gpu, store = torch.device("cuda:0"), distributed.HashStore()
            distributed.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=gpu)
            return distributed.group.WORLD._get_backend(gpu)
"""


@pytest.fixture(scope="module")
def nccl_stand_in(tmp_path_factory):
    library = tmp_path_factory.mktemp("nccl") / "nccl_stand_in.so"
    headers = Path(sysconfig.get_path("platlib"), "nvidia/nccl/include")
    flags = "-std=c++20", "-shared", "-fPIC", "-isystem", headers, *cuda_include_flags("13.0")
    run("c++", *flags, PROGRAMS / "nccl_stand_in.cpp", "-o", library)
    return library


@pytest.fixture
def with_nccl(torch_release, stand_in_gpus, nccl_stand_in):
    env = torch_release | stand_in_gpus
    env["LD_PRELOAD"] += f":{nccl_stand_in}"

    def on_snugfit(program, **more):
        command = code(PRELUDE + program + "distributed.destroy_process_group()")
        result = snugfit_run("--limit", "256MiB", *command, env=env | more)
        assert "event was lost" not in result.stderr
        return result

    return on_snugfit


def test_memory_that_may_move_is_never_registered(with_nccl):
    with_nccl("""
        plain, graph, pool = empty(20), torch.cuda.CUDAGraph(), torch.cuda.MemPool()
        with torch.cuda.graph(graph):
            result = plain.clone()
        with snugfit.torch.group("weights") as group:
            weights, sleepy = empty(20), torch.cuda.MemPool()
            with torch.cuda.use_mem_pool(sleepy):
                cache = empty(20)
        with torch.cuda.use_mem_pool(pool):
            pooled = empty(20)
        backend = start_nccl()
        with pytest.raises(RuntimeError, match="sleeps with a group"):
            backend.register_mem_pool(sleepy)
        for each in (pool, torch.cuda.MemPool()):
            with torch.cuda.use_mem_pool(each), pytest.raises(torch.OutOfMemoryError):
                empty(300)
        later = empty(100)
        assert nccl.registered_bytes() == 0
        """)


def test_a_pool_is_registered_while_it_lasts(with_nccl):
    with_nccl("""
        backend = start_nccl()
        # Older releases offer NCCL's allocator only where the GPU has multicast.
        nccls_own = backend.mem_allocator if torch.__version__ >= "2.15" else None
        for allocator, deregisters in ((None, False), (None, True), (nccls_own, True)):
            pool = torch.cuda.MemPool(allocator)
            with torch.cuda.use_mem_pool(pool):
                early, dropped = empty(30), empty(30)
                backend.register_mem_pool(pool)
                late = empty(50)
            del dropped
            torch.cuda.empty_cache()
            other = empty(150)
            assert is_registered(early) and is_registered(late) and not is_registered(other)
            assert nccl.registered_bytes() == sum(each["total_size"] for each in pool.snapshot())
            if deregisters:
                backend.deregister_mem_pool(pool)
            del early, late, other, pool
            torch.cuda.empty_cache()
            assert nccl.registered_bytes() == 0
        """)


def test_all_memory_is_registered_on_request(with_nccl):
    program = """
        early = empty(30)
        start_nccl()
        for size in (100, 20, 150, 60):
            assert is_registered(early) and is_registered(empty(size))
            assert nccl.registered_bytes() == torch.cuda.memory_reserved()
        del early
        torch.cuda.empty_cache()
        assert nccl.registered_bytes() == 0
        """
    assert "GPU pools use mode=regions" in with_nccl(program, **{REGISTER_ALL: "True"}).stderr


@pytest.mark.parametrize(
    ("env", "notice"),
    [
        ({REGISTER_ALL.removeprefix("TORCH_"): "y"}, "GPU pools use mode=regions"),
        ({REGISTER_ALL: 1, "SNUGFIT_CONF": "mode=pages"}, "does nothing with mode=pages"),
        ({REGISTER_ALL.removeprefix("TORCH_"): 1, REGISTER_ALL: "no"}, None),
    ],
)
def test_that_request_is_read_as_pytorch_reads_it(env, notice, stand_in_gpus):
    program = code("import snugfit; snugfit.hooks.shared_pool('cuda:0')")
    said = snugfit_run(*program, env=stand_in_gpus | env).stderr
    assert notice in said if notice else REGISTER_ALL not in said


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
