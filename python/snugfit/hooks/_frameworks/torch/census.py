"""Tells a trace which blocks are parameters, gradients and optimizer state, and where steps end.

It puts no hook on a module's calls and keeps no reference to a tensor, since torch.compile and
torch.utils.swap_tensors would notice. The extension calls it between two bytecodes instead.
"""

import atexit
import contextlib
import functools
import importlib
import signal
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from snugfit import _core


def install(torch: Any) -> None:
    census = _Census(torch)
    frames = torch._C._dynamo.eval_frame
    never_compiled = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(_Census.forget.__code__, never_compiled)

    def harmless(work: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            if torch.compiler.is_compiling():
                return
            try:
                work(*arguments)
            except Exception as error:  # Modules, tensors and optimizers may be of any class.
                if _is_from_a_signal(error):
                    raise
                _warn_once(type(error).__name__)

        frames.set_code_exec_strategy(call.__code__, never_compiled)
        return call

    optimizers = importlib.import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_post_hook(harmless(census.after_step))
    # A model that runs out while it is being built is gone before any census.
    torch.nn.modules.module.register_module_parameter_registration_hook(harmless(census.adopt))
    _core.start_censuses(harmless(census.take))
    atexit.register(harmless(census.take_last))


def _is_from_a_signal(error: Exception) -> bool:
    handlers = [
        getattr(signal.getsignal(each), "__code__", None) for each in signal.valid_signals()
    ]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


@functools.cache
def _warn_once(why: str) -> None:
    print(f"snugfit: the trace may miss some kinds: looking for them gave {why}", file=sys.stderr)


def _is_inside_another_step() -> bool:
    """As when a subclass calls `super().step()`."""
    callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    steps = (each for each in callers if each.co_filename.endswith("optim/optimizer.py"))
    return sum(each.co_name == "wrapper" for each in steps) > 1


def _members(module: Any, name: str) -> dict[int, tuple[Any, str]]:
    """`named_modules` needs them to be hashable."""
    found = {}
    waiting = [(module, name)]
    while waiting:
        module, name = waiting.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = module, name
            waiting += [(each, f"{name}.{key}") for key, each in module._modules.items()][::-1]
    return found


class _Steps:
    """A job with several optimizers has one step for each round of them."""

    def __init__(self) -> None:
        self._leader: weakref.ref[Any] | None = None
        self._followers: set[int] = set()

    def ends_with(self, optimizer: Any) -> bool:
        leader = self._leader and self._leader()
        if leader is None or leader is optimizer or id(optimizer) in self._followers:
            self._leader, self._followers = weakref.ref(optimizer), set()
            return True
        self._followers.add(id(optimizer))
        return False


class _Module(weakref.ref[Any]):
    address: int


class _Census:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._plain_types = (torch.Tensor, torch.nn.Parameter)
        self._modules: dict[int, _Module] = {}
        self._steps = _Steps()
        self._refusals = 0
        self._bare_passes = 0
        # By a storage's address, the bytes of the parameters that lie outside the pools.
        self._mapped: dict[int, int] = {}
        self._mapped_bytes = 0

    def take(self, called: list[Any], has_new_tensors: bool, was_refused: bool) -> None:
        """`called` has the modules that are running, outermost first, if one of them is new."""
        modules = self._name(called)
        if has_new_tensors or was_refused:
            modules = [ref() for ref in self._modules.copy().values()]
            self._mapped.clear()
        self._record(
            each for module in modules if module is not None for each in module._parameters.values()
        )
        self._refusals += was_refused
        self._bare_passes += has_new_tensors and not modules
        # A search takes tens of milliseconds, and some jobs catch thousands of refusals.
        if was_refused and self._refusals.bit_count() == 1:
            self._search()
        if has_new_tensors and not modules and self._bare_passes.bit_count() == 1:
            self._search_for_leaves()

    def adopt(self, _module: Any, _name: str, parameter: Any) -> None:
        with self._torch._C.DisableTorchFunction():
            _core.record_kind(list(self._by_storage([parameter])), "parameters")

    def after_step(self, optimizer: Any, *_: object) -> None:
        if not _is_inside_another_step() and self._steps.ends_with(optimizer):
            _core.record_step()
        self._record_optimizer(optimizer)

    def take_last(self) -> None:
        _core.end_censuses()
        self._search()

    def forget(self, module: _Module) -> None:
        _core.forget_module(module.address)
        del self._modules[module.address]

    def _name(self, called: list[Any]) -> list[Any]:
        """Returns the modules that it named."""
        named: dict[int, tuple[Any, str]] = {}
        for module in called:
            if id(module) not in self._modules and id(module) not in named:
                named |= _members(module, type(module).__name__)
        # One that is made during a call, as a slice of a Sequential is, renames nothing.
        if called and id(called[0]) in self._modules:
            named = {key: each for key, each in named.items() if key not in self._modules}
        for address, (module, name) in named.items():
            if address not in self._modules:
                reference = _Module(module, self.forget)
                reference.address = address
                self._modules[address] = reference
            _core.name_module(address, name.encode(errors="replace").decode())
        return [module for module, _ in named.values()]

    def _search(self) -> None:
        """For a model that was never called, or an optimizer that has not finished a step."""
        for optimizer in _core.live_instances(self._torch.optim.Optimizer):
            self._record_optimizer(optimizer)
        self._record(_core.live_instances(self._torch.nn.Parameter))

    def _search_for_leaves(self) -> None:
        """For a job that trains without calling a module."""
        with self._torch._C.DisableTorchFunction():
            tensors = _core.live_instances(self._torch.Tensor)
            self._record(each for each in tensors if each.requires_grad and each.is_leaf)

    def _record_optimizer(self, optimizer: Any) -> None:
        # One that wraps another may have none of its own, and a failed one none at all.
        own = vars(optimizer)
        parameters = [each for group in own.get("param_groups") or () for each in group["params"]]
        self._record(parameters, list(self._tensors_in(own.get("state"), depth=4)))

    def _tensors_in(self, state: object, depth: int) -> Iterator[Any]:
        if isinstance(state, self._torch.Tensor):
            yield state
        elif depth > 0 and isinstance(state, Mapping | list | tuple):
            for each in list(state.values() if isinstance(state, Mapping) else state):
                yield from self._tensors_in(each, depth - 1)

    def _record(self, parameters: Iterable[Any], state: Iterable[Any] = ()) -> None:
        with self._torch._C.DisableTorchFunction():
            parameters = [each for each in parameters if each is not None]
            gradients = [each.grad for each in parameters if each.is_leaf]
            weights = self._by_storage(parameters)
            for kind, tensors in (("optimizer", state), ("gradients", gradients)):
                _core.record_kind(list(self._by_storage(tensors).keys() - weights.keys()), kind)
            for address in _core.record_kind(list(weights), "parameters"):
                if views := [each for each in weights[address] if each.is_cpu]:
                    self._mapped[address] = _bytes_of(views)
        if (total := sum(self._mapped.copy().values())) != self._mapped_bytes:
            self._mapped_bytes = total
            _core.record_mapped(total)

    def _by_storage(self, tensors: Iterable[Any]) -> dict[int, list[Any]]:
        found: dict[int, list[Any]] = {}
        for tensor in self._dense_parts(tensors):
            with contextlib.suppress(RuntimeError):  # It has no data that can be reached.
                if address := self._torch._C._data_address(tensor):
                    found.setdefault(address, []).append(tensor)
        return found

    def _dense_parts(self, tensors: Iterable[Any]) -> Iterator[Any]:
        for tensor in tensors:
            if tensor is None:
                continue
            if type(tensor) not in self._plain_types and hasattr(tensor, "__tensor_flatten__"):
                names = tensor.__tensor_flatten__()[0]  # As a DTensor or a quantised weight.
                parts = [getattr(tensor, name) for name in names]
                yield from self._dense_parts(self._tensors_in(parts, depth=1))
            elif tensor.is_sparse or tensor.is_sparse_csr:
                with self._torch._C._DisableTorchDispatch(), self._torch.no_grad():
                    parts = (
                        [tensor._indices(), tensor._values()]
                        if tensor.is_sparse
                        else [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
                    )
                yield from parts
            else:
                yield tensor


def _bytes_of(views: list[Any]) -> int:
    """One mapping may be the storage of many parameters, and tied ones are the same bytes."""
    return sum({each.storage_offset() * each.itemsize: each.nbytes for each in views}.values())
