"""Lesson 00 on installs that are really broken."""

import dataclasses
import json
import re
import shutil

import pytest

from course import lessons
from course.running import process, runner
from course.tools import build, toolchain
from support import NO_GPU, last_line, needs_gpu, program_from, run, run_binary

LIB = toolchain.cudnn().lib


def assert_diagnosed(text, problem):
    assert re.search(rf"^cause: .+\ncure:  .+\nVERDICT: FAIL {problem}", text, re.MULTILINE), text


def test_names_the_file_behind_every_part():
    text = run("00", *NO_GPU).text
    parts = [part.name for part in LIB.glob("libcudnn_*.so.9")]
    assert len(parts) >= 7
    for part in parts:
        assert re.search(rf"^{re.escape(part)} +{re.escape(str(LIB))}/", text, re.MULTILINE)
    assert re.search(r"^libnvrtc\.so\S* +/", text, re.MULTILINE)
    assert "PyTorch's cuDNN: " in text


def test_library_path_cannot_swap_the_cudnn_that_was_compiled_against(tmp_path):
    for name in ("libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_cnn.so.9"):
        shutil.copy(LIB / name, tmp_path)
    done = run_binary("00", *NO_GPU, LD_LIBRARY_PATH=str(tmp_path))
    assert last_line(done).startswith("VERDICT: PLANNED")
    assert str(tmp_path) not in done.stdout


def test_a_mix_of_installs(tmp_path):
    stranger = shutil.copy(LIB / "libcudnn_graph.so.9", tmp_path)
    assert_diagnosed(run_binary("00", *NO_GPU, LD_PRELOAD=stranger).stdout, "a mix of installs")


@pytest.fixture
def build_against(tmp_path, monkeypatch):
    def run_lesson(lib):
        broken = dataclasses.replace(toolchain.cudnn(), lib=lib)
        monkeypatch.setattr(toolchain, "cudnn", lambda: broken)
        build.program(lessons.find("00").source, tmp_path / "lesson")
        lines = []
        process.run([tmp_path / "lesson", "--gpu", "gpus/h100.json"], lines.append)
        return "\n".join(lines)

    return run_lesson


def test_headers_of_another_version():
    lesson = lessons.find("00")
    headers = "#include <cudnn.h>\n#undef CUDNN_PATCHLEVEL\n#define CUDNN_PATCHLEVEL 77\n"
    program = program_from("other-headers", lesson, headers + lesson.source.read_text())
    assert_diagnosed(runner.run(program, NO_GPU).text, "version mismatch")


def test_a_sub_library_that_does_not_load(tmp_path, build_against):
    lib = tmp_path / "lib, with $odd 'characters'"
    lib.mkdir()
    shutil.copy(LIB / "libcudnn.so.9", lib)
    shutil.copy(LIB / "libcudnn_graph.so.9", lib)
    (lib / "libcudnn_engines_precompiled.so.9").touch()
    assert_diagnosed(build_against(lib), "missing sub-library libcudnn_engines_precompiled.so.9")


def test_a_part_that_no_release_has_yet_is_loaded_from_the_install(tmp_path, build_against):
    lib = tmp_path / "lib"
    lib.mkdir()
    for file in LIB.glob("libcudnn*.so.9"):
        (lib / file.name).symlink_to(file)
    (lib / "libcudnn_future.so.9").touch()
    assert_diagnosed(build_against(lib), "missing sub-library libcudnn_future.so.9")


def test_saving_a_profile_needs_a_gpu(tmp_path):
    done = run_binary("00", "--save-profile", tmp_path / "card.json", *NO_GPU)
    assert done.returncode == 2
    assert not (tmp_path / "card.json").exists()


@needs_gpu
def test_a_saved_profile_plans_and_replaces_only_a_profile(tmp_path):
    profile = tmp_path / "card.json"
    assert run("00", "--save-profile", str(profile)).word == "PASS"
    assert json.loads(profile.read_text())["origin"] == "recorded on the card"
    assert run("00", "--gpu", str(profile)).word == "PLANNED"
    profile.write_text("notes")
    assert run_binary("00", "--save-profile", profile).returncode == 2
    assert profile.read_text() == "notes"
