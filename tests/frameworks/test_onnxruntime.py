import json
import re
import sys

import pytest
from huggingface_hub import hf_hub_download
from launch import HERE, code, hooked_tests, run, snugfit_run

IN_HOOKED = {"cwd": HERE / "hooked"}
MIB = 1 << 20


@pytest.fixture
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def test_onnxruntime_on_the_shared_pool():
    summary = hooked_tests("onnxruntime").stderr
    assert "    onnxruntime: peak live " in summary
    assert "is not on snugfit" not in summary


def test_minilm_gives_the_same_outputs_with_its_blocks_in_the_trace(minilm, tmp_path):
    workload = [HERE.parents[1] / "bench/frameworks/minilm.py", minilm, 1, 1, 2, 4, 0]
    trace = tmp_path / "run.csv"
    hooked = snugfit_run("--guard", "--trace", trace, *workload)
    plain = run(sys.executable, *workload)
    assert json.loads(hooked.stdout)["result"] == json.loads(plain.stdout)["result"]
    assert re.search(r"^alloc,.*,onnxruntime weights", trace.read_text(), re.MULTILINE)
    assert re.search(r"^alloc,.*,minilm\.py:\d+ in main", trace.read_text(), re.MULTILINE)


def test_it_takes_turns_with_pytorch_under_a_limit_that_both_would_pass():
    program = """
        import onnxruntime, onnx_models, snugfit, torch
        session = onnxruntime.InferenceSession(onnx_models.widening_model())
        for _ in range(3):
            session.run(None, onnx_models.inputs_that_need(100 << 20))
            torch.ones(100 << 20, dtype=torch.uint8)
        print(*(snugfit.hooks.usage()[name].peak_live_bytes for name in ("onnxruntime", "torch")))
    """
    result = snugfit_run("--limit", "112MiB", *code(program), **IN_HOOKED)
    assert min(map(int, result.stdout.split())) >= 100 * MIB
    assert "refused" not in result.stderr


@pytest.mark.parametrize(
    ("preparation", "why"),
    [
        ("options.add_session_config_entry('session.use_env_allocators', '0')", "its options turn"),
        ("ort.get_available_providers = lambda: providers", "it uses CUDAExecutionProvider"),
    ],
)
def test_a_session_that_stays_on_its_arena_runs_and_is_named(preparation, why):
    program = f"""
        import onnxruntime as ort, onnx_models, snugfit
        options, providers = ort.SessionOptions(), ["CUDAExecutionProvider"]
        {preparation}
        for _ in range(2):
            session = ort.InferenceSession(onnx_models.widening_model(), options, providers)
            session.run(None, onnx_models.inputs_that_need(1 << 20))
        assert snugfit.hooks.usage()["onnxruntime"].allocation_count == 0
    """
    summary = snugfit_run(*code(program), **IN_HOOKED).stderr.splitlines()[-1]
    assert summary.startswith(f"snugfit: a session of onnxruntime is not on snugfit: {why}")


def test_a_session_whose_options_come_from_the_model_is_named():
    program = """
        import onnx, onnxruntime, onnx_models
        model = onnx.load_from_string(onnx_models.widening_model())
        model.metadata_props.add(key="ort_config", value='{"session_options": {}}')
        onnxruntime.InferenceSession(model.SerializeToString())
    """
    result = snugfit_run(*code(program), env={"ORT_LOAD_CONFIG_FROM_MODEL": 1}, **IN_HOOKED)
    assert result.stderr.endswith("is not on snugfit: it takes its options from the model\n")


def test_a_session_that_stays_on_its_arena_can_still_shrink_it():
    program = """
        import onnxruntime as ort, onnx_models, psutil
        options, shrinking = ort.SessionOptions(), ort.RunOptions()
        options.add_session_config_entry("session.use_env_allocators", "0")
        shrinking.add_run_config_entry(b"memory.enable_memory_arena_shrinkage", b"cpu:0")
        assert shrinking.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
        ort.InferenceSession(onnx_models.widening_model()).run(
            None, onnx_models.inputs_that_need(1 << 20), shrinking)
        session = ort.InferenceSession(onnx_models.widening_model(), options)
        session.run(None, onnx_models.inputs_that_need(1 << 20))  # Its first region never goes.
        before = psutil.Process().memory_info().rss
        session.run(None, onnx_models.inputs_that_need(512 << 20), run_options=shrinking)
        print(psutil.Process().memory_info().rss - before)
    """
    result = snugfit_run(*code(program), **IN_HOOKED)
    assert int(result.stdout) < 64 * MIB
    assert "overwritten" not in result.stderr


def test_install_needs_no_compiler_and_leaves_room_for_global_thread_pools(tmp_path):
    program = """
        import onnxruntime as ort, onnx_models, snugfit
        snugfit.onnxruntime.install(limit="64MiB")
        ort.set_global_thread_pool_sizes(2, 1)
        options = ort.SessionOptions()
        options.use_per_session_threads = False
        session = ort.InferenceSession(onnx_models.widening_model(), options)
        kept = session.run(None, onnx_models.inputs_that_need(8 << 20))
        print(snugfit.hooks.usage()["onnxruntime"].peak_live_bytes >> 20)
    """
    environment = {"CXX": "absent++", "XDG_CACHE_HOME": tmp_path}
    assert run(*code(program), env=environment, **IN_HOOKED).stdout == "8\n"


def test_the_adaptors_for_c_and_cpp(build):
    run(build / "bin/onnxruntime_adaptors")


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_the_examples(build, minilm, language):
    first, *refusal, last = run(
        build / f"bin/onnxruntime_in_{language}", minilm
    ).stdout.splitlines()
    assert first == last
    assert re.fullmatch(r"2 sentences: 0\.100\d+", first)
    assert "out of memory" in refusal[0]
    assert any(line.endswith(": onnxruntime weights") for line in refusal)
