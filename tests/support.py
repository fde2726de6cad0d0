"""What the tests share: running lessons, edited lessons, probes and make itself."""

import functools
import importlib.util
import os
import pickle
import shutil
import subprocess
import uuid

import pytest
from hypothesis import HealthCheck, settings

from course import lessons, paths
from course.running import cross_check, dump, runner
from course.running.runner import Program
from course.tools import build, compiler, driver, toolchain

HAS_GPU = driver.gpu_name() is not None
SUCCESS = "PASS" if HAS_GPU else "PLANNED"
NO_GPU = ("--gpu", "h100")  # plans and replays, whatever the machine has
TEST_RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)  # the same in every worker

needs_gpu = pytest.mark.needs_gpu
every_lesson = pytest.mark.parametrize("lesson", lessons.every(), ids=lambda lesson: lesson.name)


def needs_package(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


def seeded(examples):
    """Hypothesis settings that draw the same examples on every run."""
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def default_outcome(program):
    """Tests in several workers read a lesson's default run. The first makes it for the rest."""
    folder = paths.BUILD / "outcomes" / program.lesson.name
    saved = folder / TEST_RUN
    with paths.locked(folder):
        if not saved.exists():
            shutil.rmtree(folder, ignore_errors=True)  # from an earlier run of the tests
            with paths.replacing(saved) as partial:
                partial.write_bytes(pickle.dumps(runner.run(program)))
        return pickle.loads(saved.read_bytes())


@functools.cache
def run(lesson, *args):
    """What `make run` would do, once for each set of arguments."""
    program = Program.of(lessons.find(lesson))
    return runner.run(program, args) if args else default_outcome(program)


def passed(lesson, *args):
    """A run that must succeed. Where the lesson skips, so does the test."""
    outcome = run(lesson, *map(str, args))
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == SUCCESS, outcome.text
    return outcome


@functools.cache
def binary_of(lesson):
    found = lessons.find(lesson)
    build.program(found.source, found.binary)
    return found.binary


def run_binary(lesson, *args, **environment):
    """The binary alone: no replay and no cross-check."""
    command, environment = [binary_of(lesson), *args], {**os.environ, **environment}
    with paths.locked(Program.of(lessons.find(lesson)).dump):
        return subprocess.run(command, capture_output=True, text=True, env=environment)


def program_from(name, lesson, text):
    """The source sits two folders down, like a lesson's, so that its includes resolve."""
    source = paths.BUILD / "edited" / f"{name}.cu"
    paths.write_text(source, lesson.for_a_copy(text))
    return Program(lesson, source, paths.BUILD / "edited" / name / lesson.name)


def run_edited(name, lesson, old, new, *args):
    found = lessons.find(lesson)
    text = found.source.read_text()
    assert text.count(old) == 1
    return runner.run(program_from(name, found, text.replace(old, new)), args)


@functools.cache
def probe_binary(name):
    binary = paths.BUILD / "probes" / name
    build.program(paths.ROOT / "tests" / "probes" / f"{name}.cpp", binary)
    return binary


def pretended_runtime():
    name = f"libcudart.so.{toolchain.nvcc().version[0]}"
    library = compiler.objects_folder() / "pretended-runtime" / name
    source = paths.ROOT / "tests/pretended_runtime.cpp"
    command = ["g++", "-shared", "-fPIC", f"-Wl,-soname,{name}", *compiler.include_flags(), source]
    compiler.make(library, command, source.read_text())
    return library


def probe(name, *args, text=""):
    """Runs tests/probes/<name>.cpp, which exposes a part of common/, and returns its output."""
    command = [probe_binary(name), *map(str, args)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def probe_dump(name, *args):
    """Runs a probe that dumps references under the name in --dump, and opens that dump."""
    folder = f"{name}-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
    probe(name, "--dump", folder, *args)
    return dump.load(paths.BUILD / "probes" / "dumps" / folder)


def assert_pytorch_agrees(opened):
    verdict = cross_check.check(opened, print)
    assert verdict.succeeded, verdict


def listed(numbers):
    return ",".join(map(str, numbers))


def make_environment(**further):
    """A reader's: with the tools, but not the settings, of the make that runs us."""
    settings = ("MAKE", "MFLAGS", "COURSE_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
    inherited |= {k: os.environ.get(f"COURSE_{k}", "") for k in ("NVCC", "CUDNN_HOME", "PYTHON")}
    if notes := os.environ.get("COURSE_COMPILED_PLANS"):  # see compile_once.cpp
        inherited["COURSE_COMPILED_PLANS"] = notes
    return inherited | further


def make(*args, folder=paths.ROOT, stdin=None, **environment):
    return subprocess.run(
        ["make", *args],
        cwd=folder,
        stdin=stdin,
        capture_output=True,
        text=True,
        env=make_environment(**environment),
    )


def last_line(done):
    return done.stdout.splitlines()[-1]


def with_our_packages(course):
    if (paths.ROOT / ".venv").exists():
        (course / ".venv").symlink_to(paths.ROOT / ".venv")
    return course


def with_our_objects(course):
    """Spares a copy half a minute of compiling the harness, if its common/ is the same as ours."""
    (course / "build").mkdir()
    (course / "build/objects").symlink_to(paths.BUILD / "objects")
    return course


def with_links_to_our_objects(course):
    """For a copy that edits a header: what it compiles anew replaces a link, and not our file."""
    ours = compiler.objects_folder()
    theirs = course / ours.relative_to(paths.ROOT)
    theirs.mkdir(parents=True)
    for pattern in ("*.o", "*.gch", ".*.stamp", "all-rooms-whole"):
        for file in ours.glob(pattern):
            if file.suffix == ".stamp" or not file.name.startswith("."):
                (theirs / file.name).symlink_to(file)
    return course


def copy_course(folder):
    """A fresh checkout that shares only this one's installed packages."""
    for name in ("common", "evidence", "gpus", "lessons", "scripts"):
        if (paths.ROOT / name).exists():
            shutil.copytree(paths.ROOT / name, folder / name)
    shutil.copy(paths.ROOT / "Makefile", folder)
    return with_our_packages(folder)


def git(folder, *words):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    settings += ["-c", "commit.gpgsign=false"]
    subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True)
