"""The directive that lists cuDNN's operation types, each with its lesson or why it has none."""

from course.pages import descriptor_map
from course.pages.page import Page, markdown_table
from course.running.calls import enum_values

PREFIX = "CUDNN_BACKEND_OPERATION_"
NEWER = "Not in cuDNN 9.19, on which the course is recorded."
BAND = "Converts between a band matrix's compact and full forms. No lesson stores such a matrix."
NOT_TAUGHT = {
    "BLOCK_SCALE_QUANTIZE": "The inverse of lesson 32's operation, for an output. That lesson "
    "quantizes on the host, where the rule for a scale can be read.",
    "CONCAT": "Alone it is refused, on 9.19 and 9.29; it plans next to a convolution. Lesson 26 "
    "joins tensors by laying them side by side in memory.",
    "CONTRACT_BAND_MATRIX": BAND,
    "DIAGONAL_BAND_MASK": f"{NEWER} Lesson 17 makes the same masks from indices.",
    "EXPAND_BAND_MATRIX": BAND,
    "MOE_GROUPED_MATMUL_BWD": f"{NEWER} It is the weights' gradient for lesson 31.",
    "ROPE_BWD": f"{NEWER} The gradient is lesson 33's rotation by the opposite angle.",
    "ROPE_FWD": f"{NEWER} Alone it is refused on 9.29; lesson 33 uses pointwise operations.",
    "SDPA_BWD": "Its graph does not finalize on 9.19; it plans on 9.29. Lesson 18 spells it out.",
    "SIGNAL": "Sets or waits for a flag in memory. No lesson has two graphs that run at once and "
    "wait for each other.",
    "SLICE": f"{NEWER} An offset and strides make a slice, as in lessons 02 and 33.",
    "SOFTMAX": f"{NEWER} Alone it is refused on 9.29; see lessons 09 and 17.",
    "TRANSPOSE": f"{NEWER} Strides transpose a tensor, as in lessons 11 and 18.",
}
CREATED = rf"\b{PREFIX}(\w+)_DESCRIPTOR\b"


def unlisted() -> list[str]:
    """The operation types in the installed headers that have neither a lesson nor a reason."""
    names = [name for name in enum_values("cudnnBackendDescriptorType_t") if PREFIX in name]
    installed = {name.removeprefix(PREFIX).removesuffix("_DESCRIPTOR") for name in names}
    return sorted(installed - descriptor_map.first_uses(CREATED).keys() - NOT_TAUGHT.keys())


def table(page: Page) -> str:
    taught = descriptor_map.first_uses(CREATED)
    rows = [[f"`{name}`", descriptor_map.link(page, source), ""] for name, source in taught.items()]
    rows += [[f"`{name}`", "none", why] for name, why in NOT_TAUGHT.items() if name not in taught]
    counts = f"The lessons teach {len(taught)} of {len(rows)} types."
    return f"{counts}\n\n" + markdown_table([["Operation", "Lesson", "Why none"], *rows])
