"""The general form from the JSON in cuDNN's log, and back."""

from typing import Any

from course.graphs import descriptors
from course.graphs.form import Graph, Operation, Tensor, unknown
from course.graphs.kinds import KINDS, TENSOR

Json = dict[str, Any]
MOST_OPERATIONS, MOST_AXES = 250, 12  # past these, the text is taken to be damaged
LARGEST_FP32 = 3.4028234e38
TENSOR_KEYS = {
    *("name", "dataType", "dim", "stride", "isVirtual", "isByValue", "vectCount", "vectDim"),
    *("ptrAlignment", "reordering", "isRagged", "value"),
}
# The log has these whether or not the program set them.
DEFAULTS: dict[str, Json] = {
    "POINTWISE": {
        "alpha1": 1,
        "alpha2": 1,
        "lowerClip": 0,
        "lowerClipSlope": 0,
    },
    "REDUCTION": {"isDeterministic": False},
    "RESAMPLE_FWD": {"alpha": 1, "beta": 0},
    "RESAMPLE_BWD": {"alpha": 1, "beta": 0},
    "MATMUL": {"paddingValue": 0},
    "BLOCK_SCALE_DEQUANTIZE": {"is_neg_scale": False},
    "RESHAPE": {"mode": "CUDNN_RESHAPE_VIEW_ONLY"},  # all that cuDNN 9.19's can do
}


def refuse_unknown(given: Json, known: set[str], owner: str) -> None:
    """A field that was dropped could be the very reason for a refusal."""
    if others := [key for key, value in given.items() if key not in known and value is not None]:
        raise unknown(f"the field {others[0]!r} of {owner}")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def whole_numbers(value: Any) -> tuple[int, ...]:
    if not 0 < len(value) <= MOST_AXES or any(type(each) is not int for each in value):
        raise ValueError(f"{str(value)[:60]} are no sizes")
    return tuple(value)


def _tensor(given: Json) -> Tensor:
    refuse_unknown(given, TENSOR_KEYS, "a tensor")
    dims, strides = whole_numbers(given["dim"]), whole_numbers(given["stride"])
    if len(dims) != len(strides):
        raise ValueError("a tensor has not one stride for each size")
    return Tensor(
        int(given["name"]),
        str(given["dataType"]),
        dims,
        strides,
        given.get("ptrAlignment", 16),
        bool(given.get("isVirtual")),
        bool(given.get("isByValue")),
        str(given.get("reordering", Tensor.reordering)),
        (given["vectCount"], given["vectDim"]) if given.get("vectCount", 1) != 1 else None,
        _tensor(given["isRagged"][0]) if given.get("isRagged") else None,
        value=float(given["value"]) if given.get("value") is not None else None,
    )


def _with_one_name_each(kind: str, fields: Json) -> Json:
    if kind.startswith("CONVOLUTION"):
        if "pad" in fields:
            fields["pad_lower"] = fields["pad_upper"] = fields.pop("pad")
        fields.pop("groupCount", None)  # no attribute: cuDNN works it out from the sizes
        fields["nbDims"] = len(fields["stride"])
    if kind == "RNG" and "yDesc" in fields:  # as cuDNN 9.10 calls it
        fields["Y"] = fields.pop("yDesc")
    if kind == "GEN_STATS":  # the log leaves out its only mode
        fields["mode"] = "CUDNN_GENSTATS_SUM_SQSUM"
    if kind == "MATMUL":
        fields.pop("paddingDataType", None)  # the value is the same in any of them
    if fields.get("upperClip", 0) >= LARGEST_FP32:  # the frontend's way to set none
        del fields["upperClip"]
    if kind == "POINTWISE" and "beta" in fields:
        swish = "SWISH" in fields["pointwiseMode"]
        fields["swishBeta" if swish else "softplusBeta"] = fields.pop("beta")
    return fields


def operation(kind: str, given: Json, tensors: dict[str, Tensor]) -> Operation:
    """`given` names its tensors by their keys in `tensors`."""
    if kind not in KINDS:
        raise unknown(f"the operation {kind}")
    known, fields = KINDS[kind].fields, _with_one_name_each(kind, dict(given))
    defaults = DEFAULTS.get(kind, {})
    kept = {key: value for key, value in fields.items() if value not in (None, defaults.get(key))}
    refuse_unknown(kept, set(known), kind)
    return Operation(
        kind,
        {
            key: tensors[str(value)] if known[key].tag == TENSOR else _frozen(value)
            for key, value in kept.items()
        },
    )


def checked(operations: list[Operation]) -> Graph:
    """Raises ValueError or one of its kin unless every value can be given to cuDNN."""
    if not 0 < len(operations) <= MOST_OPERATIONS:
        raise ValueError(f"a graph has 1 to {MOST_OPERATIONS} operations")
    if not all(each.outputs for each in operations):
        raise ValueError("an operation has no output")
    graph = Graph(tuple(operations))
    hash(graph)  # a TypeError if a field holds an object
    for descriptor in descriptors.of(graph):
        for attribute in descriptor.attributes:
            descriptors.bytes_of(descriptor, attribute)
    return graph


def read(given: Json) -> Graph:
    """`given` is the value of "operationGraph"."""
    refuse_unknown(given, {"finalizeMode", "tensors", "nodes"}, "a graph")
    tensors = {str(each["name"]): _tensor(each) for each in given["tensors"]}
    operations = []
    for node in map(dict, given["nodes"]):
        kind = node.pop("operation").removeprefix("CUDNN_BACKEND_OPERATION_")
        operations.append(operation(kind.removesuffix("_DESCRIPTOR"), node, tensors))
    return checked(operations)


def _tensor_json(tensor: Tensor) -> Json:
    count, axis = tensor.vector or (1, -1)
    return {
        "name": str(tensor.uid),
        "dataType": tensor.type,
        "dim": tensor.dims,
        "stride": tensor.strides,
        "isVirtual": tensor.virtual,
        "isByValue": tensor.by_value,
        "vectCount": count,
        "vectDim": axis,
        "ptrAlignment": tensor.alignment,
        "reordering": tensor.reordering,
        "isRagged": [_tensor_json(tensor.offsets)] if tensor.offsets else None,
        "value": None if tensor.value is None else str(tensor.value),  # JSON has no -inf
    }


def written(graph: Graph) -> Json:
    nodes = [
        {"operation": f"CUDNN_BACKEND_OPERATION_{each.kind}_DESCRIPTOR"}
        | each.fields
        | {key: str(tensor.uid) for key, tensor in each.tensors.items()}
        for each in graph.operations
    ]
    return {"operationGraph": {"tensors": list(map(_tensor_json, graph.tensors)), "nodes": nodes}}
