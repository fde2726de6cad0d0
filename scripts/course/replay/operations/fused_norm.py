"""The three parts of batch norm that convolutions take on, from their formulas."""

from torch import Tensor

from course.replay.graph import Operation, ReplayError, replays


def _channel_sums(values: Tensor) -> Tensor:
    return values.sum([0, *range(2, values.dim())], keepdim=True)


@replays("GEN_STATS", outputs=("SUMDESC", "SQSUMDESC"), prefix="GENSTATS")
def sums(operation: Operation) -> dict[str, Tensor]:
    operation.ignore("MATH_PREC")  # NVIDIA's frontend sets int8 for fp16 data, and cuDNN takes it
    if (mode := operation.one("MODE")) != "CUDNN_GENSTATS_SUM_SQSUM":
        raise ReplayError(f"the replay does not know {mode}")
    x = operation.tensor("XDESC")
    return {"SUMDESC": _channel_sums(x), "SQSUMDESC": _channel_sums(x.square())}


@replays(
    "BN_FINALIZE_STATISTICS",
    outputs=(
        *("EQ_SCALE_DESC", "EQ_BIAS_DESC", "SAVED_MEAN_DESC", "SAVED_INV_STD_DESC"),
        *("UPDATED_RUNNING_MEAN_DESC", "UPDATED_RUNNING_VAR_DESC"),
    ),
    prefix="BN_FINALIZE",
)
def statistics(operation: Operation) -> dict[str, Tensor]:
    operation.computes_in(operation, "MATH_PREC")
    if (mode := operation.one("STATS_MODE")) != "CUDNN_BN_FINALIZE_STATISTICS_TRAINING":
        raise ReplayError(f"the replay does not know {mode}")
    count = operation.tensor("ACCUM_COUNT_DESC")
    mean = operation.tensor("Y_SUM_DESC") / count
    variance = operation.tensor("Y_SQ_SUM_DESC") / count - mean.square()
    inv_std = (variance + operation.tensor("EPSILON_DESC")).rsqrt()
    gain = operation.tensor("SCALE_DESC") * inv_std
    results = {
        "SAVED_MEAN_DESC": mean,
        "SAVED_INV_STD_DESC": inv_std,
        "EQ_SCALE_DESC": gain,
        "EQ_BIAS_DESC": operation.tensor("BIAS_DESC") - gain * mean,
    }
    if operation.has("EXP_AVERATE_FACTOR_DESC"):
        factor = operation.tensor("EXP_AVERATE_FACTOR_DESC")
        for name, batch in (("MEAN", mean), ("VAR", variance * count / (count - 1))):
            before = operation.tensor(f"PREV_RUNNING_{name}_DESC")
            results[f"UPDATED_RUNNING_{name}_DESC"] = before.lerp(batch, factor)
    return results


@replays(
    "BN_BWD_WEIGHTS",
    outputs=("DBN_SCALE_DESC", "DBN_BIAS_DESC", "EQ_DY_SCALE_DESC", "EQ_X_SCALE_DESC", "EQ_BIAS"),
)
def gradient_sums(operation: Operation) -> dict[str, Tensor]:
    operation.computes_in(operation, "MATH_PREC")
    x, dy = operation.tensor("X_DESC"), operation.tensor("DY_DESC")
    mean, inv_std = operation.tensor("MEAN_DESC"), operation.tensor("INVSTD_DESC")
    count = x.numel() // x.shape[1]
    dscale, dbias = _channel_sums(dy * (x - mean) * inv_std), _channel_sums(dy)
    of_dy = operation.tensor("BN_SCALE_DESC") * inv_std
    of_x = -of_dy * inv_std * dscale / count
    return {
        "DBN_SCALE_DESC": dscale,
        "DBN_BIAS_DESC": dbias,
        "EQ_DY_SCALE_DESC": of_dy,
        "EQ_X_SCALE_DESC": of_x,
        "EQ_BIAS": -of_dy * dbias / count - of_x * mean,
    }
