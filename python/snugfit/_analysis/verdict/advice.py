"""What to try, in the terms of the framework that failed."""

from dataclasses import dataclass, replace

from snugfit._analysis.verdict.cause import crowding_bytes
from snugfit._analysis.verdict.verdict import Verdict
from snugfit._core import format_bytes
from snugfit._readers.failure import Cause, Framework

# Those whose allocator `snugfit run` replaces on the device that failed.
RUN_ON_SNUGFIT = {Framework.PYTORCH, Framework.PYTORCH_ASYNC, Framework.CUPY}

_SNAPSHOT = """\
To record the rest, put this before the job's first allocation, then explain oom.pickle:
torch.cuda.memory._record_memory_history(max_entries=200_000, stacks="python")
torch._C._cuda_attach_out_of_memory_observer(
    lambda *_: torch.cuda.memory._dump_snapshot("oom.pickle"))"""
_PROFILE = """\
To record the rest, profile the step that fails, then explain profile.json:
with torch.profiler.profile(profile_memory=True) as profile:
    with contextlib.suppress(RuntimeError):
        step()
profile.export_chrome_trace("profile.json")"""
_TRACE = """\
To record the rest, run the job with a trace, then explain that file:
snugfit run --trace run.csv train.py"""
_BFC_DUMP = """\
To record the rest, keep the whole of standard error, where the allocator lists its chunks:
TF_CPP_MIN_LOG_LEVEL=0 python train.py 2> job.log"""
_XLA_DUMP = """\
To record the rest, run with these, then explain job.log or xla/*-buffer-assignment.txt:
TF_CPP_MIN_LOG_LEVEL=0 XLA_FLAGS=--xla_dump_to=xla python train.py 2> job.log"""
_RMM_LOG = """\
To record the rest, add logging to RMM's set-up, then explain rmm.dev0.csv with --capacity:
rmm.reinitialize(pool_allocator=True, logging=True, log_file_name="rmm.csv")"""
_PADDLE_FIGURES = """\
To record the rest, print what was live and what was held where the error is raised:
print(paddle.device.cuda.memory_allocated(), paddle.device.cuda.memory_reserved())"""
_ORT_LOG = """\
To record the rest, have the arena log each time it grows, and what it then holds:
onnxruntime.set_default_logger_severity(1)"""


@dataclass(frozen=True)
class _Terms:
    recording: str = ""
    against_pieces: str = ""
    cap: str = "Raise the allocator's cap."
    less: str = "a smaller batch, activation checkpointing or lower precision"
    others: str = "Find what else uses the device (nvidia-smi lists the processes)."
    # The setting that turns on expandable segments.
    expandable: str = ""


def _pytorch(module: str, variable: str, monitor: str) -> _Terms:
    return _Terms(
        recording=_SNAPSHOT if module == "cuda" else _PROFILE,
        cap=f"Raise the cap, such as torch.{module}.set_per_process_memory_fraction.",
        others=f"Find what else uses the device ({monitor} lists the processes).",
        expandable=f"{variable}=expandable_segments:True",
    )


_TENSORFLOW = _Terms(
    recording=_BFC_DUMP,
    against_pieces="In TensorFlow, TF_GPU_ALLOCATOR=cuda_malloc_async fragments less on a GPU.",
    cap="Raise TensorFlow's memory_limit or per_process_gpu_memory_fraction.",
    less="a smaller batch, tf.recompute_grad or mixed precision",
)
_JAX = _Terms(
    recording=_XLA_DUMP,
    against_pieces="In JAX, XLA_PYTHON_CLIENT_ALLOCATOR=platform does not fragment, but is slow.",
    cap="JAX takes 75% of a GPU unless XLA_PYTHON_CLIENT_MEM_FRACTION allows more, such as .95.",
    less="a smaller batch, jax.checkpoint, donated buffers or lower precision",
)
_TERMS = {
    Framework.PYTORCH: _pytorch("cuda", "PYTORCH_CUDA_ALLOC_CONF", "nvidia-smi"),
    Framework.PYTORCH_ASYNC: replace(
        _pytorch("cuda", "", "nvidia-smi"), recording=_TRACE, expandable=""
    ),
    Framework.PYTORCH_HIP: _pytorch("cuda", "PYTORCH_HIP_ALLOC_CONF", "rocm-smi --showpids"),
    Framework.PYTORCH_XPU: _pytorch("xpu", "PYTORCH_ALLOC_CONF", "xpu-smi ps"),
    Framework.PYTORCH_NPU: _pytorch("npu", "PYTORCH_NPU_ALLOC_CONF", "npu-smi info"),
    Framework.PYTORCH_MLU: _pytorch("mlu", "PYTORCH_MLU_ALLOC_CONF", "cnmon"),
    Framework.PYTORCH_MUSA: _pytorch("musa", "PYTORCH_MUSA_ALLOC_CONF", "mthreads-gmi"),
    Framework.PYTORCH_MPS: _Terms(
        recording=_PROFILE,
        cap="PYTORCH_MPS_HIGH_WATERMARK_RATIO sets what is allowed, though more may make the whole "
        "machine swap.",
        others="Metal keeps a compiled graph for each shape, so use fewer different shapes.",
    ),
    Framework.PYTORCH_CPU: _Terms(recording=_TRACE),
    Framework.TENSORFLOW: _TENSORFLOW,
    Framework.JAX: _JAX,
    Framework.TENSORFLOW_OR_JAX: _Terms(
        recording=_BFC_DUMP,
        against_pieces=f"{_TENSORFLOW.against_pieces} {_JAX.against_pieces}",
        cap=f"{_TENSORFLOW.cap} {_JAX.cap}",
    ),
    Framework.CUPY: _Terms(
        recording=_TRACE,
        cap="Raise the cap: CUPY_GPU_MEMORY_LIMIT, or the memory pool's set_limit.",
        less="work in chunks, and del the arrays that are done with",
    ),
    Framework.RMM: _Terms(
        recording=_RMM_LOG,
        cap="Raise RMM's maximum_pool_size, or the limiting adaptor's limit.",
        less="smaller partitions, or spilling to the host",
    ),
    Framework.PADDLE: _Terms(recording=_PADDLE_FIGURES, cap="Raise FLAGS_gpu_memory_limit_mb."),
    Framework.ONNX_RUNTIME: _Terms(
        recording=_ORT_LOG,
        cap="Raise the arena's cap (gpu_mem_limit), or set arena_extend_strategy to "
        "kSameAsRequested so that it takes only what it needs.",
        less="a smaller batch or shorter inputs",
    ),
    Framework.SNUGFIT: _Terms(
        recording=_TRACE,
        against_pieces="Follow the advice in snugfit's own message, which saw the whole pool.",
        cap="Follow the advice in snugfit's own message, which saw the whole pool.",
    ),
    Framework.OTHER: _Terms(
        cap="Raise the cap, such as torch.cuda.set_per_process_memory_fraction."
    ),
}


def advise(verdict: Verdict, *, is_of_a_log: bool, less: list[str] | None = None) -> list[str]:
    """`less` has the ways to need less, where the file gives figures for them.

    An item of several lines is a sentence, and then code.
    """
    failure, cause = verdict.failure, verdict.cause
    terms = _TERMS[failure.framework]
    if failure.is_on_the_host:
        terms = replace(
            terms, cap="Raise the host allocator's limit.", others="", against_pieces=""
        )
    advice = []
    if cause is Cause.OUTSIDE_MEMORY or (cause is Cause.FRAGMENTATION and crowding_bytes(failure)):
        advice.append(terms.others)
    if verdict.would_fit:
        advice.append(_use_snugfit(verdict))
    advice.append(_higher_limit(verdict))
    if cause is Cause.ALLOCATOR_LIMIT:
        advice.append("Split the request." if failure.is_past_largest_block else terms.cap)
    elif cause is Cause.FRAGMENTATION and not verdict.would_fit:
        advice.append(terms.against_pieces)
    if cause is Cause.TOO_MUCH_LIVE_DATA or (
        verdict.would_fit is False and cause is Cause.FRAGMENTATION
    ):
        advice += [f"Keep less alive at once: {terms.less}."] if less is None else less
    if cause is Cause.TOO_MUCH_LIVE_DATA:
        advice += _for_what_is_not_tensors(verdict, terms)
    advice.append(_expandable_segments(verdict, terms.expandable))
    if is_of_a_log and (cause is Cause.UNKNOWN or failure.live_bytes is None):
        advice.append(terms.recording or _TRACE)
    if failure.capacity_bytes is None and _would_capacity_help(verdict, is_of_a_log):
        check = "a cap" if failure.pool_limit_bytes else "memory taken outside the allocator"
        check = "whether it could ever fit" if failure.live_bytes is None else f"for {check}"
        advice.append(
            f"The file lacks the device's size. Give it with --capacity to check {check}."
        )
    return [item for item in advice if item]


def _use_snugfit(verdict: Verdict) -> str:
    if verdict.failure.framework not in RUN_ON_SNUGFIT:
        return "Use snugfit's pool with pages, its default on any device that maps them."
    if verdict.caution:
        return "Try the job on snugfit, which may only move the failure: snugfit run train.py"
    return "Run the job on snugfit: snugfit run train.py"


def _higher_limit(verdict: Verdict) -> str:
    failure, smallest = verdict.failure, verdict.min_capacity_bytes
    if failure.sufficient_limit_bytes:
        limit = format_bytes(failure.sufficient_limit_bytes)
        return f"Raise the limit to {limit}: the device has room."
    if failure.is_snugfits_own and verdict.would_fit is False and smallest:
        return f"If the pool had a limit of yours, raise it to {format_bytes(smallest)} at least."
    return ""


def _for_what_is_not_tensors(verdict: Verdict, terms: _Terms) -> list[str]:
    failure = verdict.failure
    if (failure.private_bytes or 0) > (failure.requested_bytes or 0):
        kept = format_bytes(failure.private_bytes or 0)
        return [f"Capture fewer CUDA graphs, or share one pool among them: they keep {kept}."]
    has_a_default_cap = failure.framework in (Framework.JAX, Framework.PYTORCH_MPS)
    if has_a_default_cap and failure.pool_limit_bytes and failure.capacity_bytes is None:
        return [terms.cap]
    return []


def _expandable_segments(verdict: Verdict, setting: str) -> str:
    was_on = verdict.failure.has_expandable_segments
    in_pieces = verdict.cause is Cause.FRAGMENTATION or verdict.would_fit
    if not setting or was_on:
        return ""
    if was_on is None:
        return f"If it was off, {setting} prevents most fragmentation." if in_pieces else ""
    if in_pieces or verdict.would_fit is None:
        return (
            "PyTorch's expandable segments were off, and also prevent most fragmentation: try "
            f"{setting}"
        )
    return (
        f"Expandable segments were off. {setting} is worth setting against fragmentation, but "
        "would not have helped here."
    )


def _would_capacity_help(verdict: Verdict, is_of_a_log: bool) -> bool:
    failure = verdict.failure
    if is_of_a_log and (failure.stated or failure.requested_bytes is None):
        return False
    is_open = verdict.cause in (Cause.UNKNOWN, Cause.TOO_MUCH_LIVE_DATA)
    return is_open and failure.framework is not Framework.PYTORCH_MPS
