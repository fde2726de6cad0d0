"""C++ that lets the recorder count the legacy API's calls, written from cuDNN's own headers."""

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
def wrappers() -> str:
    text = "".join(paths.read_text(toolchain.cudnn().include / name) for name in HEADERS)
    found = []
    for name, parameters in TAKES_A_HANDLE.findall(re.sub(r"(?s)/\*.*?\*/", "", text)):
        if not RUNS_NO_KERNEL.match(name):
            arguments = ", ".join(re.findall(r"(\w+)(?:\[\])?\s*(?:,|$)", parameters))
            found.append(WRAPPER.format(name=name, parameters=parameters, arguments=arguments))
    return "".join(found)
