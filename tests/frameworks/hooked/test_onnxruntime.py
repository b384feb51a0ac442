import gc
from concurrent.futures import ThreadPoolExecutor

import onnxruntime as ort
import pytest
from checks import LIMIT, MIB, live_bytes, tag_at
from onnx_models import WIDTH, inputs_that_need, widening_model
from onnxruntime.capi.onnxruntime_pybind11_state import RuntimeException

import snugfit

MODEL = widening_model()
SMALL = inputs_that_need(MIB)


@pytest.fixture(autouse=True)
def gives_all_back():
    yield
    gc.collect()
    assert live_bytes("onnxruntime") == 0


def held_by(tag):
    return sum(each.bytes for each in snugfit.hooks.shared_pool().holders() if each.tag == tag)


def is_on_the_pool(session):
    before = snugfit.hooks.usage()["onnxruntime"].allocation_count
    session.run(None, SMALL)
    return snugfit.hooks.usage()["onnxruntime"].allocation_count > before


def test_weights_are_tagged_apart_unless_the_user_has_a_tag():
    session = ort.InferenceSession(MODEL)
    assert held_by("onnxruntime weights") >= 4 * WIDTH * WIDTH
    (output,) = session.run_with_ort_values(
        ["y"], {"x": ort.OrtValue.ortvalue_from_numpy(SMALL["x"])}
    )
    assert tag_at(output.data_ptr()) == "onnxruntime"
    with snugfit.tag("encoder"):
        other = ort.InferenceSession(MODEL)
    assert held_by("encoder") >= held_by("onnxruntime weights")
    del session
    assert (output.numpy() == other.run(None, SMALL)[0]).all()


def test_passing_the_limit_raises_its_own_error_and_the_session_goes_on():
    session = ort.InferenceSession(MODEL)
    with pytest.raises(RuntimeException, match="Failed to allocate memory") as refusal:
        session.run(None, inputs_that_need(LIMIT))
    assert "snugfit: out of memory" in str(refusal.value)
    assert "onnxruntime weights" in str(refusal.value)
    for _ in range(3):
        session.run(None, inputs_that_need(LIMIT * 7 // 8))


def test_a_session_that_cannot_load_leaves_the_next_one_served():
    pool = snugfit.hooks.shared_pool()
    with pytest.raises(MemoryError):
        filling = []
        while True:
            filling.append(pool.allocate(64 << 10))
    with pytest.raises(Exception, match="snugfit: out of memory"):
        ort.InferenceSession(MODEL)
    del filling
    assert is_on_the_pool(ort.InferenceSession(MODEL))


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    "providers",
    [
        ort.get_available_providers(),
        [("CPUExecutionProvider", {})],
        [None],  # It falls back from this too.
        ["CUDAExecutionProvider", "CPUExecutionProvider"],  # This build falls back to the CPU.
    ],
)
def test_lists_of_providers_that_come_to_the_cpu(providers):
    session = ort.InferenceSession(MODEL, providers=providers)
    assert is_on_the_pool(session)
    session.set_providers(["CPUExecutionProvider"])
    assert is_on_the_pool(session)


def test_options_serve_many_sessions_on_many_threads(capfd):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    with ThreadPoolExecutor(4) as threads:
        sessions = list(threads.map(lambda _: ort.InferenceSession(MODEL, options), range(16)))
    assert all(map(is_on_the_pool, sessions))
    assert not any(each.get_session_options().enable_mem_pattern for each in sessions)
    assert capfd.readouterr().err == ""


def test_settings_for_the_arena_still_work():
    arena = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    shrinking = ort.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    for _ in range(2):
        ort.create_and_register_allocator(arena, ort.OrtArenaCfg(0, -1, -1, -1))
        session = ort.InferenceSession(MODEL, options)
        session.run(None, SMALL, shrinking)
        assert is_on_the_pool(session)
