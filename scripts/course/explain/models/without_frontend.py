"""Lets a program that calls NVIDIA's frontend run with no GPU: a graph is printed, never built."""

import contextlib
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

from course.running.profiles import Profile

NEED_A_GPU = ("create_execution_plans", "check_support", "build_plans", "execute")


def _nothing(*_args: Any, **_kwargs: Any) -> int:
    return 0


def install(profile: Profile, on_graph: Callable[[str], None]) -> None:
    if not importlib.util.find_spec("cudnn"):
        return
    import cudnn

    real, numbers = cudnn.pygraph, itertools.count()

    class PrintedGraph:
        def __init__(self, *args: Any, **settings: Any) -> None:
            card = cudnn.create_device_properties(profile.json)
            self._graph = real(*args, **settings | {"handle": None, "device_property": card})

        def __getattr__(self, name: str) -> Any:
            if name in (*NEED_A_GPU, "validate", "get_workspace_size"):
                return _nothing
            return getattr(self._graph, name)

        def tensor(self, *args: Any, **settings: Any) -> Any:
            return self._named(self._graph.tensor(*args, **settings))

        def tensor_like(self, *args: Any, **settings: Any) -> Any:
            """The frontend would take any tensor on the CPU for a scalar."""
            tensor = self._named(self._graph.tensor_like(*args, **settings))
            tensor.set_is_pass_by_value(
                tensor.get_is_pass_by_value() and max(tensor.get_dim()) == 1
            )
            return tensor

        @staticmethod
        def _named(tensor: Any) -> Any:
            """In the JSON, tensors with one name would collapse."""
            tensor.set_name(tensor.get_name() or f"input{next(numbers)}")
            return tensor

        def build(self, *_args: Any, **_kwargs: Any) -> None:
            with contextlib.suppress(RuntimeError, cudnn.cudnnGraphNotSupportedError):
                self._graph.validate()  # it infers sizes, but for attention asks for a GPU
            on_graph(str(self._graph))

        build_operation_graph = build

    cudnn.pygraph = PrintedGraph
    cudnn.create_handle = cudnn.destroy_handle = cudnn.set_stream = _nothing
