"""What the benchmarks of whole transformers share, and the sizes of GPT-2 124M."""

from torch.nn.attention import SDPBackend

from course.bench.attention_peers import forward_flops
from course.operations.gpt2 import Shape

SMALL = Shape(layers=12, width=768, heads=12, context=1024, vocabulary=50257)
BLOCK_WEIGHTS = 12 * SMALL.layers * SMALL.width**2
HEAD_WEIGHTS = SMALL.vocabulary * SMALL.width
CUDNN_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]


def causal_flops(length: int) -> float:
    """Of one sequence's attention in all the blocks, forward."""
    return forward_flops(SMALL.layers, SMALL.heads, length, SMALL.width // SMALL.heads, causal=True)
