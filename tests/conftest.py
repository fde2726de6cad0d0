import os

import pytest

from course.tools import driver

# Each worker would otherwise start a PyTorch thread for every core.
if "PYTEST_XDIST_WORKER" in os.environ:
    share = len(os.sched_getaffinity(0)) // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.environ.setdefault("OMP_NUM_THREADS", str(max(share, 1)))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("needs_gpu") and driver.gpu_name() is None:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
