"""What a declared type does to a number, in memory, on a virtual edge or in arithmetic."""

import numpy as np
import torch
from torch import Tensor

TYPES = {
    "CUDNN_DATA_DOUBLE": torch.float64,
    "CUDNN_DATA_FLOAT": torch.float32,
    "CUDNN_DATA_HALF": torch.float16,
    "CUDNN_DATA_BFLOAT16": torch.bfloat16,
    "CUDNN_DATA_FP8_E4M3": torch.float8_e4m3fn,
    "CUDNN_DATA_FP8_E5M2": torch.float8_e5m2,
    "CUDNN_DATA_BOOLEAN": torch.bool,
    "CUDNN_DATA_UINT8": torch.uint8,
    "CUDNN_DATA_INT8": torch.int8,
    "CUDNN_DATA_INT32": torch.int32,
    "CUDNN_DATA_INT64": torch.int64,
}
WHOLE = {name for name, dtype in TYPES.items() if not dtype.is_floating_point}
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
# Types that the replay only reads: the value of each pattern of bits.
CODES = {
    "CUDNN_DATA_INT4": [*range(8), *range(-8, 0)],
    "CUDNN_DATA_FP4_E2M1": [*E2M1, *(-value for value in E2M1)],
    "CUDNN_DATA_FP8_E8M0": [*(2.0 ** (code - 127) for code in range(255)), torch.nan],
}


def bits_of(declared: str) -> int:
    if declared == "CUDNN_DATA_BOOLEAN":
        return 1
    if declared in CODES:
        return (len(CODES[declared]) - 1).bit_length()
    return 8 * TYPES[declared].itemsize


def elements_in(data: bytearray, declared: str) -> Tensor:
    """For one of TYPES that takes whole bytes, this is a view of them."""
    if declared == "CUDNN_DATA_BOOLEAN":  # eight to a byte, the first in the lowest bit
        return torch.from_numpy(np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little"))
    if declared in TYPES:
        return torch.frombuffer(data, dtype=TYPES[declared])
    codes = torch.frombuffer(data, dtype=torch.uint8).long()
    if bits_of(declared) == 4:  # the first of a byte's two values is in its low half
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten()
    return torch.tensor(CODES[declared], dtype=torch.float64)[codes]


def stored_as(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Integers and fp8 saturate in cuDNN; PyTorch would wrap around or give NaN."""
    if dtype == torch.bool:
        return values != 0
    if not dtype.is_floating_point:
        values = values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    elif dtype.itemsize == 1:
        values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return values.to(dtype)


def rounded(values: Tensor, declared: str) -> Tensor:
    return stored_as(values, TYPES[declared]).double()


def is_modelled(compute: str, operands: set[str], results: set[str]) -> bool:
    """Whether arithmetic in this type, on tensors of those, is exact or as fine as fp32."""
    if compute == "CUDNN_DATA_INT32":
        return operands <= WHOLE
    if compute == "CUDNN_DATA_BOOLEAN":
        return results == {compute}
    if compute == "CUDNN_DATA_FAST_FLOAT_FOR_FP8":  # the tolerances for fp8 allow for it
        return operands == {"CUDNN_DATA_FP8_E4M3"}
    return compute in ("CUDNN_DATA_FLOAT", "CUDNN_DATA_DOUBLE")
