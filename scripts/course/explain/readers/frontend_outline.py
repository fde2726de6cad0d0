"""Newer frontends print only an outline of a graph that they have not yet given to their C++."""

from course.graphs.cudnn_json import Json
from course.verdict import Invalid

# From the names of Python's arguments to those in the JSON proper.
PORTS = {"q": "Q", "k": "K", "v": "V", "o": "O", "stats": "Stats", "attn_scale": "Attn_scale"}
PORTS |= {"bias": "Bias", "seed": "Seed", "offset": "Offset"}
SETTINGS = {
    "use_causal_mask": "causal_mask",
    "use_causal_mask_bottom_right": "causal_mask_bottom_right",
    "diagonal_band_left_bound": "left_bound",
    "diagonal_band_right_bound": "right_bound",
    "use_deterministic_algorithm": "is_deterministic_algorithm",
    "attn_scale": "attn_scale_value",
}


def _word(value: object) -> object:
    """data_type.HALF is HALF."""
    if not isinstance(value, str):
        return value
    return None if value == "None" else value.rpartition(".")[2]


def _node(given: Json) -> Json:
    settings = {SETTINGS.get(key, key): _word(value) for key, value in given["params"].items()}
    inputs = {PORTS.get(port, port): name for port, name in given["inputs"].items()}
    return settings | {"tag": given["type"], "inputs": inputs, "outputs": given["outputs"]}


def _tensor(name: str, given: Json) -> Json:
    rest = {key: value for key, value in given.items() if key != "dtype"}
    return rest | {"name": name, "data_type": _word(given["dtype"])}


def filled_in(outline: Json) -> Json:
    """Attention stays an outline once it is built. Any other graph then gets the JSON proper."""
    if [each["type"] for each in outline["nodes"]] not in (["SDPA"], ["SDPA_BWD"]):
        raise Invalid(
            "this is only the frontend's outline of a graph: print it after validate(), or give "
            "the program's level-3 log"
        )
    return {
        "context": {key: _word(value) for key, value in outline["context"].items()},
        "nodes": list(map(_node, outline["nodes"])),
        "tensors": {name: _tensor(name, each) for name, each in outline["tensors"].items()},
    }
