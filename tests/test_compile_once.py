"""compile_once.cpp spares the tests a second compilation, and changes nothing else."""

import pytest

from support import HAS_GPU, run_binary

pytestmark = pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")


def plan(notes, *flags):
    """Returns what the lesson prints, and how many kernels cuDNN compiled and could not load."""
    log = notes / "cudnn.log"
    log.write_text("")
    logging = {"CUDNN_LOGLEVEL_DBG": "1", "CUDNN_LOGDEST_DBG": str(log)}
    done = run_binary("13", *flags, COURSE_COMPILED_PLANS=str(notes), **logging)
    assert done.returncode == 0, done.stdout
    return done.stdout, log.read_text().count("cuLibraryLoadData")


def test_the_same_calls_compile_nothing_and_print_the_same(tmp_path):
    printed, compiled = plan(tmp_path)
    assert compiled > 0
    assert plan(tmp_path) == (printed, 0)


@pytest.mark.parametrize("change", [("--gpu", "a100"), ("--x", "4,32,7,7")], ids=["card", "shape"])
def test_other_calls_compile_as_if_there_were_no_notes(tmp_path_factory, change):
    used, empty = tmp_path_factory.mktemp("used"), tmp_path_factory.mktemp("empty")
    plan(used)
    printed, compiled = plan(empty, *change)
    assert compiled > 0
    assert plan(used, *change) == (printed, compiled)
