"""The kinds of graph that are drawn. A graph's name is its family and a number, and is its seed."""

import hashlib
import json
from collections.abc import Callable

from course.conform.families import (
    attention,
    convolutions,
    elementwise,
    fused_norms,
    matmuls,
    norms,
    pooling,
)
from course.conform.sketch import Sketch
from course.graphs import cudnn_json
from course.graphs.form import Graph
from course.verdict import Invalid

# With each one's share of a hundred graphs.
FAMILIES: dict[str, tuple[Callable[[Sketch], None], int]] = {
    "conv": (convolutions.forward, 8),
    "dgrad": (convolutions.data_gradient, 6),
    "wgrad": (convolutions.weight_gradient, 6),
    "fused-conv": (convolutions.fused, 12),
    "fused-norm": (fused_norms.fused_norm, 4),
    "matmul": (matmuls.plain, 4),
    "fused-matmul": (matmuls.fused, 10),
    "experts": (matmuls.experts, 1),
    "block-scaled": (matmuls.block_scaled, 1),
    "pointwise": (elementwise.pointwise, 14),
    "reduction": (elementwise.reduction, 9),
    "pooling": (pooling.pooling, 7),
    "norm": (norms.norm, 8),
    "attention": (attention.forward, 6),
    "attention-backward": (attention.backward, 4),
}
_TURNS = [family for family, (_, share) in FAMILIES.items() for _ in range(share)]


def name_of(number: int) -> str:
    return f"{_TURNS[number * 37 % len(_TURNS)]}-{number}"  # 37 mixes the families


def drawn(name: str) -> tuple[Graph, list[str]]:
    """The graph, and the policy that it is planned under. Half of those in fp32 ask for TF32."""
    family, _, number = name.rpartition("-")
    if family not in FAMILIES or not number.isdecimal():
        raise Invalid(f"a graph's name is one of {', '.join(FAMILIES)}, a dash and a number")
    sketch = Sketch(name)
    policy = ["--tf32"] * sketch.chance(0.5)
    FAMILIES[family][0](sketch)
    return sketch.graph(), policy


def digest_of(graph: Graph) -> str:
    """Tells whether a name still draws the graph that was recorded."""
    return hashlib.sha256(json.dumps(cudnn_json.written(graph)).encode()).hexdigest()[:8]
