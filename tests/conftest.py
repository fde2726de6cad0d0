import os

import pytest

from course import paths
from course.running import process
from course.tools import build, driver

# Each worker would otherwise start a PyTorch thread for every core.
if "PYTEST_XDIST_WORKER" in os.environ:
    share = len(os.sched_getaffinity(0)) // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 1)))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("needs_gpu") and driver.gpu_name() is None:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session", autouse=True)
def compile_each_kernel_once(tmp_path_factory):
    """See compile_once.cpp. Its notes last for one run of the tests, and all workers share them."""
    if driver.gpu_name() is not None:
        return
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    library = shared / "compiled-plans" / "libcompile_once.so"
    build.preloaded_library(paths.ROOT / "tests/compile_once.cpp", library)
    os.environ["COURSE_COMPILED_PLANS"] = str(library.parent)
    process.preload(library, os.environ)
