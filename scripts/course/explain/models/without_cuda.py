"""Lets a PyTorch program that was written for a GPU run on the CPU, as if it had one."""

import contextlib
import importlib.util
import json
import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from course.running.profiles import Profile

KERNELS = torch.library.Library("aten", "IMPL")
TAKE_AN_INDEX = (torch.Tensor.to, torch._C._nn._parse_to)  # for a device, as in x.to(0)
# A GPU's autocast runs these in fp32, and the CPU's leaves them as they come.
IN_FP32 = ("layer_norm", "group_norm", "rms_norm", "softmax.int", "log_softmax.int")


def _on_cpu(value: Any, index_too: bool = False) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if names_gpu or (index_too and type(value) is int) else value


class TensorsOnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func is torch.device:  # it stays a GPU's name until it is used
            return func(*args, **kwargs or {})
        named = {key: _on_cpu(value, key == "device") for key, value in (kwargs or {}).items()}
        named.pop("pin_memory", None)
        return func(*(_on_cpu(each, func in TAKE_AN_INDEX) for each in args), **named)


def _giving(value: object) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value


class _Idle(contextlib.nullcontext[None]):
    """Stands for a stream, an event, a CUDA graph or a scope. Work runs as it is called."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()

    def elapsed_time(self, _end: Any) -> float:
        return math.nan  # the CPU's would pass for the GPU's

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _giving(_Idle())


def _answers(profile: Profile) -> dict[str, object]:
    """Of torch.cuda's functions and classes."""
    major, minor = divmod(profile.architecture // 10, 10)
    fields = json.loads(profile.json)
    memory, multiprocessors = fields["totalGlobalMem"], fields["multiProcessorCount"]
    properties = SimpleNamespace(name=profile.card, major=major, minor=minor, total_memory=memory)
    properties.multi_processor_count = multiprocessors
    return {
        **dict.fromkeys(torch.cuda.memory.__all__, 0),
        **dict.fromkeys(("Event", "Stream", "CUDAGraph", "graph", "device", "stream"), _Idle()),
        **dict.fromkeys(("current_stream", "default_stream"), _Idle()),
        **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "set_rng_state")),
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": profile.card,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "mem_get_info": (memory, memory),
        "is_bf16_supported": major >= 8,
        "is_current_stream_capturing": False,
        "get_rng_state": torch.empty(0, dtype=torch.uint8),
    }


def _first_argument_on_cpu(owner: type, usual: dict[str, Any]) -> None:
    start = owner.__init__  # type: ignore[misc]

    def start_on_cpu(self: Any, *args: Any, **kwargs: Any) -> None:
        if "cuda" in (*args, *kwargs.values()) and len(args) < 2:
            kwargs |= {key: kwargs.get(key) or value for key, value in usual.items()}
        start(self, *map(_on_cpu, args), **{key: _on_cpu(each) for key, each in kwargs.items()})

    owner.__init__ = start_on_cpu  # type: ignore[misc]


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.half, torch.bfloat16)
    return value.float() if is_narrow else value


def _in_fp32(func: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return func(*map(_widened, args), **kwargs)


def _autocast_as_on_a_gpu() -> None:
    _first_argument_on_cpu(torch.autocast, {"dtype": torch.half})
    for name in IN_FP32:
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA"):
            packet, _, overload = name.partition(".")
            func = getattr(getattr(torch.ops.aten, packet), overload or "default")
            KERNELS.impl(func, partial(_in_fp32, func), "AutocastCPU")


def _run_once(work: Callable[[], object], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    work()
    return [math.nan] * len(quantiles) if quantiles else math.nan


class _Generator(torch.Generator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, _on_cpu(device))  # type: ignore[call-arg]


def install(profile: Profile) -> None:
    """For the rest of this process."""
    for name, answer in _answers(profile).items():
        is_class = isinstance(getattr(torch.cuda, name, None), type)
        setattr(torch.cuda, name, _Idle if is_class else _giving(answer))
    torch.accelerator.is_available = _giving(False)  # or PyTorch itself would call the driver
    torch.accelerator.synchronize = _giving(None)
    torch.Generator = _Generator  # type: ignore[misc]
    _first_argument_on_cpu(DeviceContext, {})
    if importlib.util.find_spec("triton"):
        testing = importlib.import_module("triton.testing")
        testing.do_bench = testing.do_bench_cudagraph = _run_once  # type: ignore[attr-defined]
    _autocast_as_on_a_gpu()
