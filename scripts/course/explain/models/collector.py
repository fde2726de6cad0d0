"""Runs in the process of a reader's program: `collector OUTPUT PROFILE PROGRAM ARGS...`.

It listens at PyTorch's dispatcher, below autocast and autograd, so that it sees the real types, the
gradients and TorchScript. Each node is in OUTPUT before its operation runs, in case that crashes.
"""

import contextlib
import itertools
import os
import pickle
import re
import runpy
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.jit._fuser import optimized_execution
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from course.explain.models import aten, autocast, without_cuda, without_frontend
from course.explain.models.node import Node, Operand
from course.explain.models.origins import Origin, Origins
from course.running import profiles

COPIES = ("clone", "_to_copy", "_unsafe_view", "lift_fresh_copy")
# They give a tensor its first values, and are no part of a model.
FILLS = ("copy", "fill", "zero", "uniform", "normal", "random", "bernoulli", "set", "resize")
TRACERS = [
    (torch.jit, "trace"),
    (torch.jit, "trace_module"),
    (torch.onnx, "export"),
    (torch.export, "export"),
]
CPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
MOST_FLOPS_ON_THE_CPU = 2**36  # of one layer; a larger one gives zeros


def _named(func: Any, args: Any, kwargs: Any) -> aten.Arguments:
    schema = func._schema.arguments
    defaults = {each.name: each.default_value for each in schema}
    given = {each.name: value for each, value in zip(schema, args, strict=False)}
    return {**defaults, **given, **kwargs}


def _tensors_in(tree: Any) -> list[Tensor]:
    tensors = (each for each in pytree.tree_leaves(tree) if isinstance(each, Tensor))
    return [each for each in tensors if each.layout == torch.strided and not each.is_nested]


def _is_real(tensor: Tensor) -> bool:
    """Not so one that is being traced, or one of a subclass that dispatches for itself."""
    is_subclass = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    return not (tensor.is_meta or is_subclass or torch._C._is_tracing())


def _result_on_meta(func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = pytree.tree_map_only(Tensor, lambda each: each.to("meta"), (args, kwargs))
    return func(*args, **kwargs)


class Collector:
    def __init__(self, output: BinaryIO) -> None:
        self._output, self._process = output, os.getpid()
        self._values: Any = WeakIdKeyDictionary()  # by storage, so that a view is its base
        self._numbers = itertools.count(1)
        self.origins = Origins()

    def write(self, item: Node | str) -> None:
        if os.getpid() == self._process:  # not a data loader's worker
            self._output.write(pickle.dumps(item))

    def _operand(self, given: Any) -> Operand:
        if not isinstance(given, Tensor):
            return Operand(number=float(given.real))
        storage = given.untyped_storage()
        if storage not in self._values:
            self._values[storage] = next(self._numbers)
        return Operand(self._values[storage], tuple(given.shape))

    def _node(self, name: str, inputs: list[Any], y: Tensor, fields: aten.Fields) -> Node:
        origin, is_gradient = self.origins.now()
        operands = list(map(self._operand, inputs))
        result = Operand(next(self._numbers), tuple(y.shape))
        dtype = aten.TYPES.get(y.dtype, "")
        return Node(origin.name, name, operands, result, dtype, is_gradient=is_gradient, **fields)

    def _name_results(self, results: Any, value: int) -> None:
        for each in _tensors_in(results)[:1]:
            self._values[each.untyped_storage()] = value

    def layer(self, func: Any, args: Any, kwargs: Any, run: Any) -> Any:
        name, given = func.overloadpacket.__name__, _named(func, args, kwargs)
        inputs = _tensors_in((args, kwargs))
        shapes = inputs[0] if name in aten.RNNS else _result_on_meta(func, args, kwargs)
        y = next(iter(_tensors_in(shapes)), inputs[0])
        if not y.numel() or inputs[0].is_meta:
            return run()
        nodes = [self._node(name, inputs, y, fields) for fields in aten.layers(name, given, y)]
        for node in nodes:
            self.write(node)
        results = None
        if name in aten.COMPOSITES or sum(each.flops for each in nodes) <= MOST_FLOPS_ON_THE_CPU:
            with contextlib.suppress(NotImplementedError):  # on the CPU, for this type
                results = run()
        if results is None:
            results = pytree.tree_map_only(Tensor, partial(torch.zeros_like, device="cpu"), shapes)
        if nodes:
            self._name_results(results, nodes[0].result.value)
        return results

    def composite(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Whichever kernels the program asks for, the CPU's run."""
        run = partial(func.decompose, *args, **kwargs)
        is_real = any(map(_is_real, _tensors_in(args)[:1]))
        if self.origins.now()[0].is_inside_a_layer or not is_real:
            return run()

        def run_inside() -> Any:
            self.origins.enter(Origin("", is_inside_a_layer=True))
            try:
                with sdpa_kernel(CPU_KERNELS), torch.backends.mkldnn.flags(False, allow_tf32=None):
                    return run()
            finally:
                self.origins.leave()

        with _disable_current_modes():
            y = self.layer(func, args, kwargs, run_inside)
            if func is torch.ops.aten.scaled_dot_product_attention.default and y.requires_grad:
                (fields,) = aten.attention(_named(func, args, kwargs), y, backward=True)
                gradient = self._node("attention", [], y, fields)
                gradient.is_gradient = True
                y.register_hook(lambda _: self.write(gradient))
        return y

    def other(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, inputs = func.overloadpacket.__name__.removesuffix("_"), _tensors_in((args, kwargs))
        results = func(*args, **kwargs)
        outputs = _tensors_in(results)
        if not (inputs and outputs) or func.is_view or torch.Tag.inplace_view in func.tags:
            return results
        reads_reals = any(each.is_floating_point() for each in inputs + outputs)
        if name in COPIES:
            self._name_results(results, self._operand(inputs[0]).value)
        elif name in FILLS or re.search("^new_|_like$", name) or not reads_reals:
            self._name_results(results, next(self._numbers))
        else:
            function = aten.function_of(name, _named(func, args, kwargs), outputs[0])
            operands = list(args[:2]) if function in aten.BINARY else inputs
            self.write(node := self._node(name, operands, outputs[0], {"function": function}))
            self._name_results(results, node.result.value)
        return results


class Listening(TorchDispatchMode):
    def __init__(self, collector: Collector) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._collector = collector

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each.__torch_dispatch__ is not Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # the subclass's own operations come back here
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if self._collector.origins.now()[0].is_inside_a_layer:
            return func(*args, **kwargs)
        if name in aten.COMPOSITES:
            return self._collector.composite(func, *args, **kwargs)
        if name in aten.LAYERS:
            return self._collector.layer(func, args, kwargs, partial(func, *args, **kwargs))
        with self:
            if name in aten.RESTATED:
                return aten.RESTATED[name](_named(func, args, kwargs))
            results = func.decompose(*args, **kwargs)  # in inference mode, nothing is apart yet
        return self._collector.other(func, args, kwargs) if results is NotImplemented else results


def _allow_subclasses() -> None:
    """A tensor that has been through a mode can no longer become one of a subclass."""

    def new(cls: type[Tensor], *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            return torch._C.TensorBase.__new__(cls, *args, **kwargs)

    Tensor.__new__ = staticmethod(new)  # type: ignore[assignment]


def _leave_tracers_alone() -> None:
    """They miss convolutions under a mode. What they make is heard when it runs."""
    for owner, name in TRACERS:
        setattr(owner, name, _disable_current_modes()(getattr(owner, name)))


def _catch_composites(collector: Collector) -> None:
    """Autograd takes them apart before a mode sees them, so this takes autograd's place."""
    for packet in (getattr(torch.ops.aten, name) for name in aten.COMPOSITES):
        for func in (getattr(packet, each) for each in packet.overloads()):
            autocast.KERNELS.impl(func, partial(collector.composite, func), "AutogradCPU")


@contextlib.contextmanager
def _on_this_thread(collector: Collector) -> Iterator[None]:
    with without_cuda.TensorsOnCpu(), Listening(collector), optimized_execution(False):
        yield


def _follow_threads(collector: Collector) -> None:
    start = threading.Thread.start

    def start_listening(self: threading.Thread) -> None:
        self.run = _on_this_thread(collector)(self.run)  # type: ignore[method-assign]
        start(self)

    threading.Thread.start = start_listening  # type: ignore[method-assign]


def main() -> None:
    output, profile, sys.argv = Path(sys.argv[1]), profiles.find(sys.argv[2]), sys.argv[3:]
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    collector = Collector(output.open("ab", buffering=0))  # threads may outlive this function
    collector.origins.watch_modules()
    _follow_threads(collector)
    without_frontend.install(profile, collector.write)
    torch.backends.mha.set_fastpath_enabled(False)  # it would hide attention and norms in one call
    without_cuda.install(profile)
    _catch_composites(collector)
    _allow_subclasses()
    _leave_tracers_alone()
    with _on_this_thread(collector):
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
