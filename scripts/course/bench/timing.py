"""Times PyTorch in the same way as common/cudnn/timing.h times the lessons."""

import statistics
from collections.abc import Callable

import torch


def _event_microseconds(launch: Callable[[], object]) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    launch()  # keeps the GPU busy while the host queues the rest
    start.record()
    launch()
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop))


def median_microseconds(launch: Callable[[], object]) -> float:
    """Call it under a stream of its own: the default stream cannot be captured."""
    rough = _event_microseconds(launch)
    repeats = int(min(max(1000 / rough, 1), 50))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(repeats):
            launch()
    samples = 3 if rough > 10_000 else 21
    return statistics.median(_event_microseconds(graph.replay) / repeats for _ in range(samples))


def _matmul_teraflops(multiply: Callable[[], object], size: int) -> float:
    return 2 * size**3 / median_microseconds(multiply) / 1e6


def ceilings() -> dict[str, float]:
    """The fastest that this card multiplies matrices and copies memory, on random data."""
    size = 8192
    a, b = torch.randn(2, size, size, device="cuda")
    narrow = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    a16, b16 = a.to(narrow), b.to(narrow)
    rates = {"tflop_per_s": _matmul_teraflops(lambda: a16 @ b16, size)}
    for unit in ("tf32", "fp32"):  # in this order, which leaves PyTorch's default in place
        torch.backends.cuda.matmul.allow_tf32 = unit == "tf32"
        rates[f"{unit}_tflop_per_s"] = _matmul_teraflops(lambda: a @ b, size)
    if torch.cuda.get_device_capability() >= (8, 9):
        a8, b8, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T, a.new_ones(())
        rates["fp8_tflop_per_s"] = _matmul_teraflops(
            lambda: torch._scaled_mm(a8, b8, one, one, out_dtype=narrow, use_fast_accum=True), size
        )
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    # A captured copy_ becomes a memcpy node, which is slower than a kernel moving those bytes.
    copy = median_microseconds(lambda: torch.neg(source, out=target))
    return rates | {"tb_per_s": 2 * source.nbytes / copy / 1e6}
