"""Tells a trace which blocks are parameters, gradients and optimizer state, and where steps end.

It puts no hook on a module and keeps no reference to a tensor, since torch.compile and
torch.utils.swap_tensors would notice. The extension calls it between two bytecodes instead.
"""

import atexit
import contextlib
import importlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from snugfit import _core


def install(torch: Any) -> None:
    census = _Census(torch)

    def after_step(optimizer: Any, *_: object) -> None:
        if not torch.compiler.is_compiling():
            census.after_step(optimizer)

    frames = torch._C._dynamo.eval_frame
    never_compiled = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in (after_step, _Census.take, _Census.forget):
        frames.set_code_exec_strategy(function.__code__, never_compiled)
    importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)
    _core.start_censuses(census.take)
    atexit.register(census.take_last)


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
        # A search takes tens of milliseconds, and some jobs catch thousands of refusals.
        if was_refused and self._refusals.bit_count() == 1:
            self._search()

    def after_step(self, optimizer: Any) -> None:
        self._record_optimizer(optimizer)
        if self._steps.ends_with(optimizer):
            _core.record_step()

    def take_last(self) -> None:
        _core.end_censuses()
        self._search()

    def forget(self, module: _Module) -> None:
        _core.forget_module(module.address)
        del self._modules[module.address]

    def _name(self, called: list[Any]) -> list[Any]:
        """Returns the modules that it named."""
        named = {id(each): (each, type(each).__name__) for each in called}
        named = {address: each for address, each in named.items() if address not in self._modules}
        # Some models make a loss or a softmax at each call, which is not worth a walk.
        if any(module._parameters or module._modules for module, _ in named.values()):
            root = called[0]
            members = self._torch.nn.Module.named_modules(root, prefix=type(root).__name__)
            named |= {id(module): (module, name) for name, module in members}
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

    def _record_optimizer(self, optimizer: Any) -> None:
        # One that wraps another may have none of its own, and a failed one none at all.
        own = vars(optimizer)
        parameters = [each for group in own.get("param_groups", ()) for each in group["params"]]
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
            elif tensor.is_sparse:
                with self._torch._C._DisableTorchDispatch():
                    parts = [tensor._indices(), tensor._values()]
                yield from parts
            else:
                yield tensor


def _bytes_of(views: list[Any]) -> int:
    """One mapping may be the storage of many parameters, and tied ones are the same bytes."""
    return sum({each.storage_offset() * each.itemsize: each.nbytes for each in views}.values())
