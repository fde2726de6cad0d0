"""Programs written against the first release, commit da8759b, still compile.

The archive holds that commit's common/, lessons' sources and probes.
"""

import re
import subprocess
import tarfile

import pytest

from course import lessons, paths
from course.tools import compiler, toolchain

with tarfile.open(paths.ROOT / "tests/released/sources.tar.xz") as archive:
    RELEASED = {each.name: archive.extractfile(each).read().decode() for each in archive}
PROGRAMS = [name for name in RELEASED if name.endswith((".cu", ".cpp"))]
DECLARED = re.compile(
    r"^(?:(?:class|struct|enum class|using|concept) (\w+)|[^\s/#}].*?\b(\w+)(?:\(| =|\{))", re.M
)


def unpack(folder, prefix):
    for name, text in RELEASED.items():
        if name.startswith(prefix):
            paths.write_text(folder / name, text)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_released_program_compiles_against_todays_headers(name, tmp_path):
    unpack(tmp_path, (name, "tests/probes/probe.h"))
    (tmp_path / "common").symlink_to(paths.ROOT / "common")
    system = compiler.precompiled_system_headers(toolchain.LESSON_LEVEL)
    flags = [*toolchain.COMPILER_FLAGS, toolchain.LESSON_LEVEL, *compiler.include_flags()]
    command = ["g++", "-xc++", "-fsyntax-only", *flags, "-include", system, "-Werror=invalid-pch"]
    command += [*compiler.kernels_as_plain_cpp(), tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


def test_each_released_header_still_reaches_every_name_that_it_did(tmp_path):
    unpack(tmp_path, "common/")
    headers = [name for name in RELEASED if name.startswith("common/")]
    assert len(headers) > 100
    for header in headers:
        application = header.startswith(("common/explain/", "common/resnet/"))  # its own names only
        files = [tmp_path / header] if application else lessons.sources_of(tmp_path / header)
        before = "".join(path.read_text() for path in files)
        reached = lessons.sources_of(paths.ROOT / header, with_definitions=False)
        today = re.sub(r"//.*", "", "".join(path.read_text() for path in reached))
        names = {"".join(groups) for groups in DECLARED.findall(before)} - {"__attribute__"}
        assert names - set(re.findall(r"\w+", today)) == set(), header


@pytest.mark.parametrize(
    "module",
    [
        *("bench.case", "bench.run", "bench.results", "bench.timing", "bench.attention_peers"),
        *("bench.convolution_peers", "operations", "replay.operations", "replay.graph"),
        *("imagenet.export", "imagenet.picture", "install", "paths", "verdict"),
    ],
)
def test_a_module_that_a_lesson_may_import_is_still_there(module):
    path = paths.ROOT / "scripts/course" / module.replace(".", "/")
    assert path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()
