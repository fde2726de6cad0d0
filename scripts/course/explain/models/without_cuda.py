"""Lets a PyTorch program that was written for a GPU run on the CPU, as if it had one."""

import collections
import contextlib
import importlib.util
import json
import math
import pkgutil
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from course.explain.models import autocast
from course.running.profiles import Profile

TAKE_AN_INDEX = (torch.Tensor.to, torch._C._nn._parse_to)  # for a device, as in x.to(0)
ON_A_GPU = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
PLACES = {getattr(torch.Tensor, name).__get__: value for name, value in ON_A_GPU.items()}


def _on_cpu(value: Any, index_too: bool = False) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    if names_gpu or (index_too and type(value) is int):
        return "cpu"
    return value.replace("torch.cuda.", "torch.") if isinstance(value, str) else value


def _is_the_readers(frame: FrameType) -> bool:
    """Installed packages must see where a tensor really is, or they would call the driver."""
    return (
        "-packages" not in frame.f_code.co_filename and "course." not in frame.f_globals["__name__"]
    )


class TensorsOnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func is torch.device:  # it stays a GPU's name until it is used
            return func(*args, **kwargs or {})
        if func in PLACES and args[0].is_cpu and _is_the_readers(sys._getframe(1)):
            return PLACES[func]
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
    memory = fields["totalGlobalMem"]
    properties = SimpleNamespace(name=profile.card, major=major, minor=minor, total_memory=memory)
    properties.multi_processor_count = fields["multiProcessorCount"]
    properties.L2_cache_size = fields["l2CacheSize"]
    return {
        **dict.fromkeys(torch.cuda.memory.__all__, 0),
        **dict.fromkeys(("Event", "Stream", "CUDAGraph", "graph", "device", "stream"), _Idle()),
        **dict.fromkeys(("current_stream", "default_stream", "cudart"), _Idle()),
        **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "set_rng_state")),
        "memory_stats": collections.defaultdict(int),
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


def _default_to_the_cpu() -> None:
    """For set_default_device and `with torch.device(...)`, whose mode comes after ours."""
    start = DeviceContext.__init__
    DeviceContext.__init__ = lambda self, device: start(self, _on_cpu(device, index_too=True))  # type: ignore[method-assign]


def _profile_only_the_cpu() -> None:
    start: Any = torch.autograd.profiler.profile.__init__

    def start_on_cpu(*args: Any, **settings: Any) -> None:
        start(*args, **settings | {"use_device": None, "use_cuda": False, "use_cpu": True})

    torch.autograd.profiler.profile.__init__ = start_on_cpu  # type: ignore[method-assign]


def _run_once(work: Callable[[], object], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    work()
    return [math.nan] * len(quantiles) if quantiles else math.nan


class _Generator(torch.Generator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls, _on_cpu(device))  # type: ignore[call-arg]


def _on_one_device(parallel: Any, *args: Any, **kwargs: Any) -> Any:
    return parallel.module(*args, **kwargs)


REPLACEMENTS: dict[str, object] = {
    "torch.Generator": _Generator,
    "torch.Tensor.record_stream": _giving(None),
    "torch.accelerator.is_available": _giving(False),  # or PyTorch itself would call the driver
    "torch.accelerator.synchronize": _giving(None),
    "torch.backends.cuda.can_use_cudnn_attention": _giving(True),
    "torch.cuda.profiler.start": _giving(None),
    "torch.cuda.profiler.stop": _giving(None),
    "torch.nn.DataParallel.forward": _on_one_device,
    "torch.serialization.default_restore_location": lambda storage, _: storage,
}


def install(profile: Profile) -> None:
    """For the rest of this process."""
    for name, answer in _answers(profile).items():
        is_class = isinstance(getattr(torch.cuda, name, None), type)
        setattr(torch.cuda, name, _Idle if is_class else _giving(answer))
    for name in ("Half", "BFloat16", "Float", "Double", "Int", "Long", "Bool", "Byte"):
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    for name, replacement in REPLACEMENTS.items():
        owner, _, attribute = name.rpartition(".")
        setattr(pkgutil.resolve_name(owner), attribute, replacement)
    if importlib.util.find_spec("triton"):
        testing = importlib.import_module("triton.testing")
        testing.do_bench = testing.do_bench_cudagraph = _run_once  # type: ignore[attr-defined]
    _default_to_the_cpu()
    _profile_only_the_cpu()
    autocast.install()
