import json
import re
import sys
import sysconfig
from pathlib import Path

from launch import HERE, PROGRAMS, SNUGFIT, code, hooked_tests, run, snugfit_run


def test_cpu_tensors(torch_release):
    # Apart from the CUDA tests, as some releases' profilers crash on the stand-in driver.
    hooked_tests("torch_cpu", "batch_finders", env=torch_release | {"CUDA_VISIBLE_DEVICES": ""})


def test_cuda_tensors_on_the_stand_in_driver(torch_release, stand_in_gpus):
    tests = "race_memory", "torch_cuda", "batch_finders", "torch_graphs", "torch_streams"
    result = hooked_tests("torch_views", *tests, env=torch_release | stand_in_gpus)
    assert "skipped" not in result.stdout
    assert re.search(r"cuda:0: .*\n +torch: peak live", result.stderr)


def test_pools_history_sleep_and_sharing_on_the_stand_in_driver(torch_release, stand_in_gpus):
    tests = "torch_pools", "torch_history", "torch_sleep", "torch_sharing"
    assert "skipped" not in hooked_tests(*tests, env=torch_release | stand_in_gpus).stdout


def test_the_manuals_example_of_sleep(stand_in_gpus):
    page = (HERE.parent.parent / "docs" / "pytorch.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert re.search(
        r"cuda:0: peak live 80\.", snugfit_run(*code(example), env=stand_in_gpus).stderr
    )


def test_what_pytorch_keeps_for_later_work_stays_awake(torch_release, stand_in_gpus):
    program = """
        import snugfit, torch
        graph = torch.cuda.CUDAGraph()
        with snugfit.torch.group("model") as group:
            weights = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
            torch.cuda.current_blas_handle()
            with torch.cuda.graph(graph):
                torch.cuda.current_blas_handle()
                result = weights.clone()
        group.sleep()
        awake = sum(segment["allocated_size"] for segment in torch.cuda.memory_snapshot())
        assert awake == torch.cuda.memory_allocated() - weights.nbytes - result.nbytes > 2 << 20

        group.wake()
        del graph, weights, result
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
        """
    caching = {"TORCH_CUBLAS_WORKSPACE_CACHE": 1}
    snugfit_run(*code(program), env=torch_release | stand_in_gpus | caching)


def test_the_memory_fraction_of_pytorchs_settings_caps_the_pool(torch_release, stand_in_gpus):
    program = """
        import pytest, torch
        cap = torch.cuda.mem_get_info()[1] // 100
        torch.empty(cap // 2, dtype=torch.uint8, device="cuda")
        assert torch.cuda.get_per_process_memory_fraction() == 0.01
        with pytest.raises(torch.OutOfMemoryError, match="snugfit"):
            torch.empty(2 * cap, dtype=torch.uint8, device="cuda")
        """
    fraction = {"PYTORCH_CUDA_ALLOC_CONF": "per_process_memory_fraction:0.01"}
    snugfit_run(*code(program), env=torch_release | stand_in_gpus | fraction)


def test_a_program_that_sets_its_own_cuda_allocator_is_told(torch_release, stand_in_gpus):
    program = """
        import torch
        own = torch.cuda.memory.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
        torch.cuda.memory.change_current_allocator(own)
        """
    result = snugfit_run(*code(program), env=torch_release | stand_in_gpus)
    assert "the GPU memory of torch is not on snugfit" in result.stderr


def test_torch_memory_saver_pauses_its_regions(stand_in_gpus):
    program = """
        import torch
        from torch_memory_saver import torch_memory_saver as saver
        outside = torch.full((1000,), 5).cuda()
        with saver.region():
            cache = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        free_bytes = torch.cuda.mem_get_info()[0]
        saver.pause()
        assert torch.cuda.mem_get_info()[0] == free_bytes + cache.nbytes
        saver.resume()
        cache[:1000].view(torch.int64).copy_(outside[:125])
        assert cache[:1].cpu() == 5
        """
    packages = Path(sysconfig.get_path("platlib"))
    first = {
        "LD_PRELOAD": packages / "torch_memory_saver_hook_mode_preload_cu13.abi3.so",
        "LD_LIBRARY_PATH": packages / "nvidia/cu13/lib",
    }
    snugfit_run(
        *code(program), env={name: f"{first[name]}:{stand_in_gpus[name]}" for name in first}
    )


def test_a_full_pool_that_moves_its_pages(stand_in_gpus):
    hooked_tests("torch_views", env=stand_in_gpus | {"SNUGFIT_CONF": "views=off"})


def test_views_from_before_the_hook_are_not_reserved_memory(stand_in_gpus):
    program = """
        import snugfit, torch
        pool = snugfit.hooks.shared_pool("cuda:0")
        kept = [pool.allocate("8MiB") for _ in range(8)][::2]
        pieced = pool.allocate("24MiB")
        assert pool.snapshot().aliases

        snugfit.torch.install()
        tensor = torch.empty(1, device="cuda")
        assert torch.cuda.max_memory_reserved() == pool.stats().held_bytes == 64 << 20
        del tensor, pieced
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == pool.stats().held_bytes == 32 << 20
        """
    run(*code(program), env=stand_in_gpus | {"SNUGFIT_CONF": "limit=64MiB"})


def test_plain_regions_are_reserved_memory_beside_pages(stand_in_gpus):
    program = """
        import snugfit, torch
        snugfit.torch.install()
        tensor = torch.empty(1, device="cuda")
        before = torch.cuda.memory_reserved()
        own = snugfit.Pool("cuda:0", options="allocator=direct")
        block = own.allocate("8MiB")
        assert torch.cuda.memory_reserved() == before + (8 << 20)
        del block, own
        assert torch.cuda.memory_reserved() == before
        """
    run(*code(program), env=stand_in_gpus)


def test_the_default_limit_follows_the_device(stand_in_gpus):
    program = """
        import snugfit, torch
        snugfit.torch.install()
        empty = lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
        free_bytes = lambda: torch.cuda.mem_get_info()[0]
        neighbour = snugfit.Pool("cuda:0", "100%").allocate(free_bytes() * 3 // 4)
        small = empty(1)
        del neighbour
        torch.cuda.set_per_process_memory_fraction(1.0)
        half = empty(free_bytes() // 2)
        rest = empty(free_bytes())
        assert free_bytes() == 0
        torch.cuda.synchronize()
        del rest, half
        assert free_bytes() >= 512 << 20
        """
    run(*code(program), env=stand_in_gpus)


def test_random_programs_on_the_stand_in_driver(torch_release, stand_in_gpus):
    hooked_tests("torch_programs", env=torch_release | stand_in_gpus)


def test_random_programs_are_right_on_pytorchs_own_allocator(stand_in_gpus):
    hooked_tests("program_model", "torch_programs", env=stand_in_gpus, under=[sys.executable])


def test_a_host_that_runs_ahead_on_the_stand_in_driver(torch_release, stand_in_gpus):
    roomy = *SNUGFIT, "run", "--limit", "cuda=4GiB"
    hooked_tests("torch_host_ahead", env=torch_release | stand_in_gpus, under=roomy)


def test_real_models_train_to_the_same_bits(tmp_path):
    program, trace = [PROGRAMS / "train.py", "convolutional", "distilgpt2"], tmp_path / "run.csv"
    plain = run(sys.executable, *program)
    hooked = snugfit_run("--trace", trace, *program)
    assert hooked.stdout == plain.stdout
    assert plain.stdout.count(" loss ") == 6
    assert f"trace: {trace}" in hooked.stderr

    replay = json.loads(run(*SNUGFIT, "replay", "--json", trace).stdout)
    # distilgpt2 has 312 MiB of gradients.
    assert replay["completed"] and replay["peak_live_bytes"] > 312 << 20
    run(*SNUGFIT, "report", trace, "-o", tmp_path / "report.html")
    assert "torch" in (tmp_path / "report.html").read_text()


def test_each_rank_and_spawned_worker_has_its_own_pool(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone"]
    result = snugfit_run(
        *("--limit", "64MiB", "--trace", tmp_path / "run.csv"),
        *(*torchrun, "--local-addr", "127.0.0.1", PROGRAMS / "distributed.py", tmp_path),
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )

    facts = [json.loads(path.read_text()) for path in tmp_path.glob("*.facts")]
    assert sorted((fact["role"], fact["rank"]) for fact in facts) == [
        (role, rank) for role in ("rank", "worker") for rank in (0, 1)
    ]
    assert all(fact["on_snugfit"] and fact["limit"] == 64 << 20 for fact in facts)
    assert len({fact["weights"] for fact in facts if "weights" in fact}) == 1

    assert not (tmp_path / "run.csv").exists()
    for rank in (0, 1):
        traces = list(tmp_path.glob(f"run.rank{rank}*.csv"))
        assert len(traces) == 2
        assert all(f"trace: {trace}" in result.stderr for trace in traces)
        assert all("distributed.py:" in trace.read_text() for trace in traces)
