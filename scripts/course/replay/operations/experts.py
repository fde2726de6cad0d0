"""The grouped matmul of a mixture of experts."""

import itertools

import torch
from torch import Tensor

from course.replay.graph import Operation, ReplayError, replays


def _rows(operation: Operation) -> Tensor:
    """In the order of the experts."""
    mode, tokens = operation.one("MODE"), operation.tensor("TOKEN_DESC")[0]
    if mode.endswith("_NONE"):
        return tokens
    if not mode.endswith("_GATHER"):
        raise ReplayError(f"the replay does not know {mode}")
    index = operation.tensor("TOKEN_INDEX_DESC").flatten().long()
    if index.min() < 0 or index.max() >= len(tokens):
        raise ReplayError(f"a token's index lies outside the {len(tokens)} tokens")
    return tokens[index]


@replays("MOE_GROUPED_MATMUL", outputs=("OUTPUT_DESC",))
def grouped_matmul(operation: Operation) -> dict[str, Tensor]:
    operation.computes_in(operation, "MATH_PREC")
    operation.ignore("TOP_K")  # only scattering reads it
    rows, weights = _rows(operation), operation.tensor("WEIGHT_DESC")
    bounds = [*operation.tensor("FIRST_TOKEN_OFFSET_DESC").flatten().long().tolist(), len(rows)]
    if bounds[0] != 0 or bounds != sorted(bounds):
        raise ReplayError(
            f"the experts' first rows must start at 0 and rise to {len(rows)} at most"
        )
    groups = enumerate(itertools.pairwise(bounds))  # the experts again for each entry of a batch
    products = [rows[first:end] @ weights[group % len(weights)] for group, (first, end) in groups]
    return {"OUTPUT_DESC": torch.cat(products)[None]}
