"""Writes a graph as one CUDA file of literal backend calls."""

import math
import re
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from course import paths
from course.explain.objections import Objections
from course.graphs import descriptors
from course.graphs.form import Graph, Tensor, data_type
from course.graphs.kinds import TENSOR
from course.running.calls import ENUMS, Descriptor

TEMPLATE = Path(__file__).with_name("program.cu.in")
PRELUDE = Path(__file__).with_name("prelude.cu.in")
CPP_TYPES = ENUMS | {
    TENSOR: "Descriptor",
    "BOOLEAN": "bool",
    "INT32": "int32_t",
    "INT64": "int64_t",
    "FLOAT": "float",
    "DOUBLE": "double",
    "FRACTION": "cudnnFraction_t",
}
# A program only fills these, so it treats them as bytes, and gives each value a whole one.
BLOCK_SCALED_TYPES = {"CUDNN_DATA_INT4", "CUDNN_DATA_FP4_E2M1", "CUDNN_DATA_FP8_E8M0"}


def _identifiers(made: list[Descriptor]) -> dict[Descriptor, str]:
    """A tensor's name may be a reader's text, so only its letters and digits are used."""
    names: dict[Descriptor, str] = {}
    for each in made:
        stem = each.name
        if each.kind == "TENSOR":
            stem = "tensor" + re.sub(r"[^A-Za-z0-9]", "", each.name.title())[:30]
        taken = sum(re.fullmatch(rf"{stem}(_\d+)?", name) is not None for name in names.values())
        names[each] = f"{stem}_{taken + 1}" if taken else stem
    return names


def number_literal(value: float) -> str:
    if math.isnan(value):
        return "NAN"
    return repr(value).replace("inf", "INFINITY")


def _literal(value: Any, tag: str, names: dict[Descriptor, str]) -> str:
    if tag == TENSOR:
        return names[value]
    if tag == "FRACTION":
        return f"{{{int(value[0])}, {int(value[1])}}}"
    if tag == "BOOLEAN":
        return "true" if value else "false"
    if tag in ("FLOAT", "DOUBLE"):
        return number_literal(float(value))
    return str(value if tag in ENUMS else int(value))


def _calls(descriptor: Descriptor, names: dict[Descriptor, str]) -> Iterator[str]:
    name = names[descriptor]
    yield f"Descriptor {name} = create(CUDNN_BACKEND_{descriptor.kind}_DESCRIPTOR);"
    for attribute, values in descriptor.attributes.items():
        tag = descriptor.tags[attribute]
        listed = ", ".join(_literal(value, tag, names) for value in values)
        single = tag == TENSOR and len(values) == 1
        address = f"&{listed}" if single else f"List<{CPP_TYPES[tag]}>{{{listed}}}.begin()"
        arguments = f"{name}, CUDNN_ATTR_{attribute}, CUDNN_TYPE_{tag}, {len(values)}, {address}"
        yield f"CHECK(cudnnBackendSetAttribute({arguments}));"
    if descriptor.kind != "OPERATIONGRAPH":  # the template gives it a handle first
        yield f"CHECK(cudnnBackendFinalize({name}));"


def _starting_at_zero(graph: Graph) -> set[int]:
    """Outputs, and the places at which sequences and experts start."""
    starts = [each.offsets for each in graph.tensors if each.offsets]
    starts += [each["firstTokenOffset"] for each in graph.of_kind("MOE_GROUPED_MATMUL")]
    return {each.uid for each in graph.outputs + starts}


def _storage(tensor: Tensor, name: str, zero: bool) -> str:
    cpp = "uint8_t" if tensor.type in BLOCK_SCALED_TYPES else data_type(tensor.type).cpp
    if tensor.by_value and tensor.value is None:
        return f"{cpp} {name}(1.0);  // its real value was not in the text"
    if tensor.by_value:
        return f"{cpp} {name}({number_literal(float(tensor.value or 0))});"
    # Whole numbers are often lengths or page numbers, for which 1 is safe.
    values = "0, 0" if zero else "1, 0" if "int" in cpp else "-1, 2"
    return f"void* {name} = filled<{cpp}>({tensor.span}, {values});"


def indented(lines: Iterator[str] | list[str]) -> str:
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _blocks(made: list[Descriptor], names: dict[Descriptor, str]) -> str:
    return "\n\n".join(indented(_calls(each, names)) for each in made)


def description_of(graph: Graph, title: str) -> tuple[dict[str, str], dict[int, str]]:
    """What a template needs for steps 1 and 2, and the tensors' identifiers by their UIDs."""
    made = descriptors.of(graph)
    names = _identifiers(made)
    tensors = [each for each in made if each.kind == "TENSOR"]
    parts = {
        "title": re.sub(r"[^\w ,.:=+×-]", " ", title),
        "prelude": paths.read_text(PRELUDE),
        "tensors": _blocks(tensors, names),
        "operations": _blocks([each for each in made if each.kind != "TENSOR"], names),
    }
    return parts, {each.attributes["TENSOR_UNIQUE_ID"][0]: names[each] for each in tensors}


def text_of(graph: Graph, title: str, objections: Objections) -> str:
    policy = objections.policy
    description, by_uid = description_of(graph, title)
    data = {uid: name.replace("tensor", "data", 1) for uid, name in by_uid.items()}
    bound = [each for each in graph.tensors if not each.virtual]
    outputs = {each.uid: each for each in graph.outputs}
    zeros = _starting_at_zero(graph)
    results = [
        f'finite &= shown<{data_type(y.type).cpp}>("{by_uid[uid]}", {data[uid]}, {y.span});'
        for uid, y in outputs.items()
    ]
    return string.Template(paths.read_text(TEMPLATE)).substitute(
        description,
        deterministic=str(policy.deterministic).lower(),
        tf32=str(policy.tf32).lower(),
        known_faults=str(policy.known_faults).lower(),
        workspace="INT64_MAX" if policy.workspace == 2**63 - 1 else policy.workspace,
        modes=", ".join(f"CUDNN_HEUR_MODE_{each}" for each in policy.modes),
        graph_objections=indented([*objections.to_graph(), "return nullptr;"]),
        engine_objections=indented([*objections.to_engine(), "return nullptr;"]),
        memory=indented([_storage(each, data[each.uid], each.uid in zeros) for each in bound]),
        count=len(bound),
        uids=", ".join(str(each.uid) for each in bound),
        addresses=", ".join("&" * each.by_value + data[each.uid] for each in bound),
        results=indented(results),
    )
