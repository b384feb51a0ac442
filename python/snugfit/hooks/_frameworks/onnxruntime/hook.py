"""Puts ONNX Runtime's memory on the shared pools."""

from collections.abc import Sequence
from typing import Any

from snugfit import _core
from snugfit.hooks import _pools
from snugfit.hooks._frameworks.onnxruntime import shrinking
from snugfit.hooks._install import installing, note_left_alone
from snugfit.hooks._settings import Limit, Settings, TracePath

_SHARES_ALLOCATORS = "session.use_env_allocators"
# Azure's provider only calls remote models, and is in every list of the available ones.
_CPU_PROVIDERS = {"AzureExecutionProvider", "CPUExecutionProvider"}


def install(*, limit: Limit = None, trace: TracePath = None, guard: bool = False) -> None:
    """Puts new sessions that run on the CPU on snugfit's host pool, or raises HookError.

    Call it once. The arguments are those of `snugfit.torch.install`.
    """
    settings = Settings.of(limit, trace, guard)
    # Before that release its Python module had an environment that the C API does not reach.
    with installing("onnxruntime", oldest=(1, 23)) as ort:
        ort.SessionOptions().register_custom_ops_library(_core.__file__)
        _pools.configure(settings)
        _core.install_onnxruntime_allocator()
        _serve_sessions(ort)
        shrinking.leave_the_pool_out(ort, lambda session: session._is_on_snugfit)
        if hasattr(ort, "ModelPackageComponentContext"):
            _note_packaged_sessions(ort.ModelPackageComponentContext)


def _serve_sessions(ort: Any) -> None:
    """The constructor, its fallback and `set_providers` all come through this method."""
    plain_create = ort.InferenceSession._create_inference_session

    def create(self: Any, providers: Sequence[Any] | None, *rest: Any, **named: Any) -> None:
        self._is_on_snugfit = False
        options = self._sess_options or ort.SessionOptions()
        if why := _reason_to_leave(ort, options, providers or []):
            _note_session(why)
            plain_create(self, providers, *rest, **named)
            return
        if _entry(options) is None:
            options.add_session_config_entry(_SHARES_ALLOCATORS, "1")
        # A pattern is one block for a whole run. It can be far more than is ever live, and only
        # the arena's own exception makes a run do without it.
        options.enable_mem_pattern = False
        self._sess_options = options
        _core.begin_onnxruntime_session()
        try:
            plain_create(self, providers, *rest, **named)
        finally:
            _core.end_onnxruntime_session()
        self._is_on_snugfit = _entry(self.get_session_options()) == "1"
        if not self._is_on_snugfit:
            _note_session("it takes its options from the model")

    ort.InferenceSession._create_inference_session = create
    ort.InferenceSession._is_on_snugfit = False


def _reason_to_leave(ort: Any, options: Any, providers: Sequence[Any]) -> str | None:
    """Sharing the environment's allocators could replace those of another provider too."""
    names = [each[0] if isinstance(each, tuple) and each else each for each in providers]
    for name in ort.get_available_providers():
        if name in names and name not in _CPU_PROVIDERS:
            return f"it uses {name}, and the hook serves only the CPU's provider"
    if not providers and options.has_providers():
        return "its options choose its providers, and the hook serves only the CPU's"
    if _entry(options) not in (None, "1"):
        return f"its options turn {_SHARES_ALLOCATORS} off"
    return None


def _entry(options: Any) -> str | None:
    try:
        return str(options.get_session_config_entry(_SHARES_ALLOCATORS))
    except RuntimeError:
        return None


def _note_session(why: str) -> None:
    note_left_alone("a session of onnxruntime", why)


def _note_packaged_sessions(component: Any) -> None:
    plain_create = component.create_session

    def create(*arguments: Any, **named: Any) -> Any:
        _note_session("it takes its options from a model package")
        return plain_create(*arguments, **named)

    component.create_session = create
