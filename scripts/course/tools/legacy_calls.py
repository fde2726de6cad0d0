"""The legacy API's calls that run kernels, by cuDNN's own headers, and C++ that records them."""

import functools
import re

from course import paths
from course.tools import toolchain

HEADERS = ("cudnn_ops.h", "cudnn_cnn.h", "cudnn_adv.h")
TAKES_A_HANDLE = re.compile(r"cudnnStatus_t CUDNNWINAPI\s+(\w+)\(\s*(cudnnHandle_t [^)]*)\);")
RUNS_NO_KERNEL = re.compile(r"cudnn(Get|Build|Make|Restore|Query|Set\w*Descriptor)")
WRAPPER = """
extern "C" cudnnStatus_t {name}({parameters}) {{
  const auto describe = [](bool) {{ return recorder::field("legacy", true); }};
  return recorder::forward(__func__, describe, {arguments});
}}
"""


@functools.cache
def parameters_by_name() -> dict[str, str]:
    text = "".join(paths.read_text(toolchain.cudnn().include / name) for name in HEADERS)
    declared = TAKES_A_HANDLE.findall(re.sub(r"(?s)/\*.*?\*/", "", text))
    return {name: parameters for name, parameters in declared if not RUNS_NO_KERNEL.match(name)}


def wrappers() -> str:
    found = []
    for name, parameters in parameters_by_name().items():
        arguments = ", ".join(re.findall(r"(\w+)(?:\[\])?\s*(?:,|$)", parameters))
        found.append(WRAPPER.format(name=name, parameters=parameters, arguments=arguments))
    return "".join(found)
