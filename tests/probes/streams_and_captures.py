"""Convolutions on two threads with a stream each, and in a CUDA graph. It prints their bits."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import torch

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
layer = torch.nn.Conv2d(16, 16, 3, bias=False).cuda().half().requires_grad_(False)
images = {size: torch.randn(2, 16, size, size, device="cuda").half() for size in (8, 9, 10, 11)}
layer(images[8])
torch.cuda.synchronize()


def on_its_own_stream(size):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # so the input is not there yet when cuDNN is called
        return layer(images[size] * 2).cpu()


with ThreadPoolExecutor(2) as pool:
    results = list(pool.map(on_its_own_stream, (9, 10)))

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = [layer(images[size]) for size in (8, 11)]
graph.replay()
print([zlib.crc32(each.cpu().numpy().tobytes()) for each in results + captured])
