"""The type and the sizes of every tensor of an ONNX model, with no weight loaded.

An export computes its shapes with operations of its own, which ONNX's inference does not follow
far. So this goes node by node, and evaluates those that work on small constants.
"""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from course.graphs.form import Dims
from course.verdict import Invalid

MOST_BYTES = 2 << 30  # protobuf's own limit
MOST_EVALUATED = 4096  # elements


def _loaded(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise Invalid(f"{path} is past the limit of 2 GB")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    except DecodeError:
        raise Invalid(f"{path} is no ONNX model, or is cut off or a pointer of Git LFS") from None
    if not model.graph.node:
        raise Invalid(f"{path} is no ONNX model, or has no operation")
    return inliner.inline_local_functions(model) if model.functions else model


def _fill_in(tensor: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> list[str]:
    """Returns the names of the sizes that are still open."""
    missing = []
    for axis, dim in enumerate(tensor.type.tensor_type.shape.dim):
        name = dim.dim_param or f"{tensor.name}.{axis}"
        if dim.dim_value <= 0 and name in sizes:
            dim.dim_value = sizes[name]
        elif dim.dim_value <= 0:
            missing.append(name)
    return missing


class Shapes:
    def __init__(self, path: Path, sizes: Mapping[str, int]) -> None:
        self.model = _loaded(path)
        self._types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, Any] = {}
        graph = self.model.graph
        for each in graph.initializer:
            self._types[each.name] = helper.make_tensor_type_proto(each.data_type, each.dims)
            if math.prod(each.dims) <= MOST_EVALUATED and not each.external_data:
                self.constants[each.name] = numpy_helper.to_array(each)
        inputs = [each for each in graph.input if each.name not in self._types]
        self._take_inputs(inputs, sizes, path.name)
        stated = (*graph.value_info, *graph.output)
        self._stated = {each.name: each.type for each in stated if not _fill_in(each, sizes)}
        for node in graph.node:
            self._take(node)

    def _take_inputs(self, inputs: list[Any], sizes: Mapping[str, int], file: str) -> None:
        symbols = dict.fromkeys(name for each in inputs for name in _fill_in(each, {}))
        if strays := sizes.keys() - symbols:
            known = ", ".join(symbols) or "none"
            raise Invalid(f"--sizes: {file} has no symbolic size {min(strays)!r}; it has {known}")
        if missing := [name for name in symbols if name not in sizes]:
            wanted = ",".join(f"{name}=N" for name in symbols)
            raise Invalid(f"{file} leaves {' and '.join(missing)} open: add --sizes {wanted}")
        for each in inputs:
            _fill_in(each, sizes)
            self._types[each.name] = each.type

    def dims(self, name: str) -> Dims | None:
        if name not in self._types or not self._types[name].tensor_type.HasField("shape"):
            return None
        dims = self._types[name].tensor_type.shape.dim
        return (
            tuple(d.dim_value for d in dims) if all(d.HasField("dim_value") for d in dims) else None
        )

    def element_type(self, name: str) -> int:
        return int(self._types[name].tensor_type.elem_type) if name in self._types else 0

    def _take(self, node: onnx.NodeProto) -> None:
        versions = {each.domain: each.version for each in self.model.opset_import}
        inputs = list(filter(None, node.input))
        # ONNX raises many kinds of error, for another domain's operation or an unknown input.
        with contextlib.suppress(Exception):
            schema = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)
            types = {name: self._types[name] for name in inputs}
            data = {
                x: numpy_helper.from_array(self.constants[x])
                for x in self.constants.keys() & inputs
            }
            imports = list(self.model.opset_import)
            self._types |= shape_inference.infer_node_outputs(
                schema, node, types, data, None, imports
            )
            self._evaluate(node, inputs, versions)
        for name in node.output:
            if self.dims(name) is None and name in self._stated:
                self._types[name] = self._stated[name]

    def _evaluate(self, node: onnx.NodeProto, inputs: list[str], versions: dict[str, int]) -> None:
        given = {name: self.constants.get(name) for name in inputs}
        if node.op_type in ("Shape", "Size") and (dims := self.dims(inputs[0])) is not None:
            given[inputs[0]] = np.broadcast_to(False, dims)  # which takes no memory
        shapes = [self.dims(name) for name in node.output]
        is_small = all(each is not None and math.prod(each) <= MOST_EVALUATED for each in shapes)
        if is_small and all(each is not None for each in given.values()):
            ins, outs = (
                list(map(helper.make_empty_tensor_value_info, x)) for x in (given, node.output)
            )
            alone = helper.make_graph([node], "", ins, outs)  # a bare node gets the newest opset
            results = ReferenceEvaluator(alone, opsets=versions).run(None, given)
            self.constants |= dict(zip(node.output, map(np.asarray, results), strict=True))
