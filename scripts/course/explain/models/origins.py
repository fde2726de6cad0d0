"""Which module an operation runs in, also when autograd runs its gradient later."""

import bisect
import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Origin:
    name: str
    is_inside_a_layer: bool = False  # one that was noted whole, and so is its gradient


@dataclass
class Origins(threading.local):
    """Autograd numbers its nodes as a thread makes them, so a list of changes tells each one's."""

    _stack: list[Origin] = field(default_factory=lambda: [Origin("")])
    _names: dict[nn.Module, str] = field(default_factory=dict)
    _starts: list[int] = field(default_factory=lambda: [0])
    _origins: list[Origin] = field(default_factory=lambda: [Origin("")])

    def watch_modules(self) -> None:
        nn.modules.module.register_module_forward_pre_hook(self._enter_module)
        nn.modules.module.register_module_forward_hook(lambda *_: self.leave(), always_call=True)

    def _enter_module(self, module: nn.Module, _inputs: Any) -> None:
        if len(self._stack) == 1:
            self._names = {each: name for name, each in module.named_modules()}
        self.enter(Origin(self._names.get(module) or type(module).__name__))

    def enter(self, origin: Origin) -> None:
        self._stack.append(origin)
        self._mark()

    def leave(self) -> None:
        self._stack.pop()
        self._mark()

    def _mark(self) -> None:
        number = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        if self._starts[-1] != number:
            self._starts.append(number)
            self._origins.append(self._stack[-1])
        self._origins[-1] = self._stack[-1]

    def now(self) -> tuple[Origin, bool]:
        """And whether it is a gradient that runs. A checkpoint's forward pass runs inside one."""
        node = torch._C._current_autograd_node()
        if node is None or len(self._stack) > 1:
            return self._stack[-1], False
        return self._origins[bisect.bisect(self._starts, node._sequence_nr()) - 1], True
