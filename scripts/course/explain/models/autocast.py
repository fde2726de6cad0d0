"""Makes a GPU's autocast work on the CPU's tensors, with the types that it would give on a GPU."""

import re
import warnings
from functools import partial
from typing import Any

import torch

KERNELS = torch.library.Library("aten", "IMPL")
# Among what only a GPU's autocast changes, these run in fp32.
IN_FP32 = re.compile(
    r"(layer|group|rms)_norm|(log_)?softmax|softplus|exp(m1)?|log(2|10|1p)?|pow|rsqrt|reciprocal"
    r"|(cum)?(sum|prod)|norm|_?upsample_\w+"
)


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.half, torch.bfloat16)
    return value.float() if is_narrow else value


def _in_fp32(func: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return func(*map(_widened, args), **kwargs)


def _take_the_gpus_lists() -> None:
    on_cpu, on_gpu = (
        {
            each.removeprefix("aten::")
            for each in torch._C._dispatch_get_registrations_for_dispatch_key(key)
        }
        for key in ("AutocastCPU", "AutocastCUDA")
    )
    for name in on_cpu - on_gpu:
        KERNELS.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
    for name in on_gpu - on_cpu:
        packet, _, overload = name.partition(".")
        if IN_FP32.fullmatch(packet):
            func = getattr(getattr(torch.ops.aten, packet), overload or "default")
            KERNELS.impl(name, partial(_in_fp32, func), "AutocastCPU")


def install() -> None:
    autocast: Any = torch.autocast
    enter, leave = autocast.__enter__, autocast.__exit__

    def enter_both(self: Any) -> Any:
        if self.device == "cuda":
            twin = torch.autocast("cpu", self.fast_dtype, self._enabled)
            vars(self).setdefault("twins", []).append(enter(twin))
        return enter(self)

    def leave_both(self: Any, *error: Any) -> Any:
        if self.device == "cuda":
            leave(self.twins.pop(), *error)
        return leave(self, *error)

    autocast.__enter__, autocast.__exit__ = enter_both, leave_both
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are replaced
        _take_the_gpus_lists()
