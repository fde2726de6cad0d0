"""common/cudnn/ as an engine's author meets it: outside the checkout, through CMake."""

import shutil
import subprocess
import sys

import pytest

from course import paths
from course.goals import dist
from course.tools import compiler, toolchain
from support import HAS_GPU, git, make, make_environment

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
LIBRARY = paths.ROOT / "common/cudnn"


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def release(tmp_path):
    assert make("dist").returncode == 0
    succeeds("tar", "xf", paths.BUILD / f"dist/{dist.NAME}.tar.gz", cwd=tmp_path)
    shutil.copytree(tmp_path / dist.NAME / "examples/engine", tmp_path / "my engine")
    return tmp_path / dist.NAME


def configure(engine, *settings):
    tools = [
        f"-DPython3_EXECUTABLE={sys.executable}",
        f"-DCUDAToolkit_ROOT={toolchain.nvcc().root}",
    ]
    return succeeds("cmake", "-S", engine, "-B", engine / "build", *tools, *settings)


def assert_builds_and_runs(engine):
    """With a bare environment, and no toolkit to take a stub of the driver from."""
    succeeds("cmake", "--build", engine / "build", "--parallel")
    program, bare = engine / "build/engine", {"CUDA_HOME": "/nowhere"}
    assert "compiled at run time" in succeeds(program, paths.PROFILES / "h100.json", env=bare)
    if HAS_GPU:
        assert "ran: right" in succeeds(program)


def test_the_example_runs_with_a_copy_of_the_folder_from_the_tarball(release):
    engine = release.parent / "my engine"
    shutil.move(release / "common/cudnn", engine)
    shutil.rmtree(release)
    assert "libcudnn.so.9" in configure(engine)
    assert_builds_and_runs(engine)

    ctest = ["ctest", "--verbose"]
    options = {"cwd": engine / "build", "env": make_environment()}
    alone = subprocess.run(ctest, capture_output=True, text=True, **options)
    assert alone.returncode != 0
    assert "-DCUDNN_COURSE_HOME=" in alone.stdout
    configure(engine, f"-DCUDNN_COURSE_HOME={paths.ROOT}")
    checked = succeeds(*ctest, **options)
    assert "ran: right" in checked
    assert f"VERDICT: {'PASS' if HAS_GPU else 'PLANNED'} engine" in checked


def test_the_released_example_still_runs(tmp_path):
    succeeds("tar", "xf", paths.ROOT / "tests/released/engine-example.tar.xz", cwd=tmp_path)
    configure(tmp_path / "engine", f"-Dcudnn_course_DIR={LIBRARY}")
    assert_builds_and_runs(tmp_path / "engine")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_example_runs_with_the_library_fetched_from_git(release):
    for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=course"]):
        git(release, *words)
    engine = release.parent / "my engine"
    configure(engine, f"-DCOURSE_URL={release.as_uri()}")
    assert_builds_and_runs(engine)


def test_find_package_finds_the_installed_library(release):
    engine, prefix = release.parent / "my engine", release.parent / "prefix"
    configure(release / "common/cudnn")
    succeeds("cmake", "--install", release / "common/cudnn/build", "--prefix", prefix)
    shutil.rmtree(release)
    configure(engine, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert (engine / "build/cudnn_course_generated/include/cudnn/core/status.h").is_file()


@pytest.mark.parametrize(
    ("before", "after"),
    [("#define CHECK(x) theirs", ""), ("#define COURSE_NO_SHORT_CHECK", "#define CHECK(x) theirs")],
)
def test_every_header_compiles_beside_another_librarys_check(before, after):
    headers = [f'#include "{header}"' for header in sorted(LIBRARY.glob("*.h"))]
    lines = [before, *headers, after, "int theirs; int& same = CHECK(0);"]
    command = ["g++", "-std=c++20", "-xc++", "-fsyntax-only", "-Werror", *compiler.include_flags()]
    succeeds(*command, "-", input="\n".join(lines))
