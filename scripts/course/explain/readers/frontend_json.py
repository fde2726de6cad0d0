"""The JSON of a graph of NVIDIA's frontend, bare or inside ONNX Runtime's error."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from course.explain.finding import Finding
from course.explain.readers import embedded_json, frontend_attention, frontend_outline
from course.explain.readers.frontend_nodes import NODES, number_in
from course.graphs import cudnn_json
from course.graphs.cudnn_json import Json, refuse_unknown, whole_numbers
from course.graphs.form import Operation, Tensor, unknown
from course.verdict import Invalid

SOURCE = "the frontend's JSON"
GRAPH_KEYS = {
    *("context", "nodes", "tensors", "gid"),
    *("json_version", "cudnn_backend_version", "cudnn_frontend_version"),
}
CONTEXT_KEYS = {"name", "compute_data_type", "intermediate_data_type", "io_data_type"}
TENSOR_KEYS = {
    *("name", "uid", "uid_assigned", "data_type", "dim", "stride", "reordering_type"),
    *("is_virtual", "is_pass_by_value", "pass_by_value", "alignment"),
}


def _type(own: str | None, context: Json, default: str) -> str:
    name = context.get(default) if own in (None, "NOT_SET") else own
    if name in (None, "NOT_SET"):
        raise Invalid(f"{SOURCE} leaves a type open, and has no {default}: set it in the program")
    return f"CUDNN_DATA_{name}"


def _tensor(given: Json, uid: int, context: Json) -> Tensor:
    refuse_unknown(given, TENSOR_KEYS, "a tensor")
    name, virtual = str(given.get("name", "")), bool(given.get("is_virtual"))
    if not given["dim"] or len(given["dim"]) != len(given["stride"]):
        raise Invalid(
            f"{SOURCE} lacks the sizes or strides of {name[:60]!r}: print the graph after "
            "validate(), or type the problem with --x and --w"
        )
    scalar = given.get("pass_by_value")
    scalar = scalar.get("value") if isinstance(scalar, dict) else scalar
    return Tensor(
        uid,
        _type(given["data_type"], context, "intermediate_data_type" if virtual else "io_data_type"),
        whole_numbers(given["dim"]),
        whole_numbers(given["stride"]),
        given.get("alignment", 16),
        virtual,
        bool(given.get("is_pass_by_value")),
        f"CUDNN_TENSOR_REORDERING_{given.get('reordering_type') or 'NONE'}",
        name=name,
        value=None if scalar is None else number_in(scalar),
    )


def _tensors(given: Json | list[Json], context: Json) -> dict[str, Tensor]:
    """By name or by UID, whichever this release of the frontend uses as keys."""
    if isinstance(given, list):
        given = {str(each["uid"]): each for each in given}
    uids = [each.get("uid") for each in given.values()]
    if None in uids or len(set(uids)) < len(uids):  # it had not yet given them out
        uids = list(range(1, len(uids) + 1))
    tensors = {key: _tensor(given[key], uid, context) for key, uid in zip(given, uids, strict=True)}
    # A name becomes that of a file for --tensors, so it must be plain, and belong to one tensor.
    names = {key: re.sub(r"\W+", "_", each.name, flags=re.A)[:60] for key, each in tensors.items()}
    shared = len(set(names.values())) < len(names)
    return {key: replace(each, name="" if shared else names[key]) for key, each in tensors.items()}


def _refuse_collapsed(nodes: list[Json]) -> None:
    """Older releases key tensors by name, so of several with one name only the last stays."""
    read = [key for node in nodes for key in dict(node["inputs"]).values()]
    written = [key for node in nodes for key in dict(node["outputs"]).values() if key is not None]
    if read.count("") > 1 or len(set(written)) < len(written):
        raise Invalid(
            f"in {SOURCE}, tensors with no name or with the same name have collapsed into one: "
            "give each a name of its own, or give the program's level-3 log"
        )


def _ports(node: Json) -> Json:
    ports = dict(node.pop("inputs")) | dict(node.pop("outputs"))
    return {port: key for port, key in ports.items() if key is not None}


def _operation(node: Json, tensors: dict[str, Tensor], context: Json) -> Operation:
    tag, ports = node.pop("tag"), _ports(node)
    if tag not in NODES:
        raise unknown(f"the frontend's operation {tag}")
    node["compute_data_type"] = _type(node.get("compute_data_type"), context, "compute_data_type")
    kind, fields = NODES[tag].translated(tag, node, ports)
    return cudnn_json.operation(kind, fields, tensors)


def _read(given: dict[str, Any]) -> Finding:
    if any("params" in each for each in given["nodes"]):
        given = frontend_outline.filled_in(given)
    refuse_unknown(given, GRAPH_KEYS, "a graph")
    context = {key: value for key, value in given["context"].items() if value not in (False, -1)}
    refuse_unknown(context, CONTEXT_KEYS, "a graph's context")
    nodes = [dict(each) for each in given["nodes"]]
    _refuse_collapsed(nodes)
    tensors = _tensors(given["tensors"], context)
    if [node["tag"] for node in nodes] in (["SDPA"], ["SDPA_FWD"], ["SDPA_BWD"]):
        operands = {port: tensors[str(key)] for port, key in _ports(nodes[0]).items()}
        return Finding(SOURCE, words=frontend_attention.words_for(nodes[0], operands))
    operations = [_operation(node, tensors, context) for node in nodes]
    return Finding(SOURCE, cudnn_json.checked(operations))


def findings(text: str) -> Iterator[Finding]:
    return embedded_json.findings(text, "context", "compute_data_type", SOURCE, _read)
