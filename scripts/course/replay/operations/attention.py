"""The single operation for scaled dot-product attention."""

import itertools
import math

from torch import Tensor

from course.replay.graph import Operation, replays
from course.replay.operations.matmul import shared_over


def _lengths(operation: Operation, name: str, padded: Tensor) -> list[int]:
    if not operation.has(name):
        return [padded.shape[2]] * padded.shape[0]
    return [int(each) for each in operation.tensor(name).flatten()]


@replays("SDPA_FWD", outputs=("ODESC", "STATSDESC"))
def sdpa_forward(operation: Operation) -> dict[str, Tensor]:
    q = operation.tensor("QDESC")
    k, v = (shared_over(operation.tensor(name), q) for name in ("KDESC", "VDESC"))
    k, v = (each.expand(*q.shape[:2], -1, -1) for each in (k, v))
    scale = operation.tensor("SCALEDESC").item() if operation.has("SCALEDESC") else 1.0
    queries, keys = (
        _lengths(operation, "SEQ_LEN_QDESC", q),
        _lengths(operation, "SEQ_LEN_KVDESC", k),
    )
    o, stats = q.new_zeros(*q.shape[:3], v.shape[3]), q.new_full((*q.shape[:3], 1), -math.inf)
    for b, h in itertools.product(range(q.shape[0]), range(q.shape[1])):  # the scores are large
        rows, columns = (b, h, slice(queries[b])), (b, h, slice(keys[b]))
        scores = scale * q[rows] @ k[columns].T
        stats[rows] = scores.logsumexp(-1, keepdim=True)
        o[rows] = (scores - stats[rows]).exp() @ v[columns]
    return {"ODESC": o, "STATSDESC": stats}
