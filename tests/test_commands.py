"""The Makefile's goals, as a reader types them."""

import re
import subprocess

import pytest

from course import lessons, paths
from course.goals import exercise, standalone
from course.goals.request import Request
from course.goals.table import COMMANDS
from course.running import runner
from course.tools import compiler, toolchain
from support import (
    NO_GPU,
    SUCCESS,
    copy_course,
    last_line,
    make,
    program_from,
    run_binary,
    with_our_objects,
)


@pytest.mark.parametrize(
    "text", ["1", "01", "first-conv", " 01-First-Conv\r", "first_conv", "lessons/01-first-conv/"]
)
def test_a_lesson_has_many_spellings(text):
    assert lessons.find(text).name == "01-first-conv"


@pytest.mark.parametrize("args", [("run", "LESSON=99"), ("99",), ("trace", "LESSON=../x")])
def test_an_unknown_lesson_lists_the_lessons(args):
    done = make(*args)
    assert done.returncode != 0
    assert re.match(r"VERDICT: INVALID .*00-install, 01-first-conv", last_line(done))


@pytest.mark.parametrize("name", ["LESSON", "ARGS", "GPU", "NVCC", "CUDNN_HOME"])
@pytest.mark.parametrize(
    "form", ["$(shell touch {})", "`touch {}`", "'; touch {}; '", '"; touch {}']
)
def test_a_readers_text_stays_text(tmp_path, name, form):
    done = make("run", f"{name}={form.format(tmp_path / 'ran')}")
    assert last_line(done).startswith("VERDICT: INVALID")
    assert not (tmp_path / "ran").exists()


def test_help_list_and_makefile_cover_everything():
    assert re.findall(r"^make (\w+)", make().stdout, re.MULTILINE) == list(COMMANDS)
    goals = re.search(r"COMMANDS := ((?:.*\\\n)*.*)", (paths.ROOT / "Makefile").read_text())[1]
    assert sorted(re.findall(r"\w+", goals)) == sorted(COMMANDS)
    names = [line.split()[0] for line in make("list").stdout.splitlines()]
    assert names == [lesson.name for lesson in lessons.every()]


@pytest.mark.parametrize("goal", ["evidence", "bench", "sanitize", "pytorch"])
def test_measuring_refuses_without_a_gpu(goal):
    done = make(goal, CUDA_VISIBLE_DEVICES="")
    assert done.returncode != 0
    assert "needs a GPU" in last_line(done)


def test_an_exercise_from_handout_to_solution_in_a_path_with_a_space(tmp_path):
    course = with_our_objects(copy_course(tmp_path / "my course"))
    copy = course / "exercises/01-first-conv/first-conv.cu"
    assert "Your copy is" in make("exercise", "LESSON=1", folder=course).stdout
    failed = make("exercise", "LESSON=1", folder=course)
    assert "Not solved yet" in failed.stdout
    assert last_line(failed).startswith("VERDICT: FAIL")

    broken = copy.read_text()
    copy.write_text(
        broken.replace('check("y", ', 'check("other", ').replace(
            "= CUDNN_CONVOLUTION;", "= CUDNN_CROSS_CORRELATION;"
        )
    )
    unchecked = make("exercise", "LESSON=1", folder=course)
    assert "Solved." not in unchecked.stdout
    assert last_line(unchecked).startswith("VERDICT: FAIL the lesson prints `check y: ok`")

    copy.write_text(broken)
    repaired = copy.read_text().replace("= CUDNN_CONVOLUTION;", "= CUDNN_CROSS_CORRELATION;")
    copy.write_text(repaired, newline="\r\n")
    saved = copy.read_bytes()
    solved = make("exercise", "LESSON=1", folder=course)
    assert "Solved." in solved.stdout
    assert last_line(solved).startswith(f"VERDICT: {SUCCESS}")
    assert make("clean", folder=course).returncode == 0
    assert copy.read_bytes() == saved


def test_standalone_builds_in_an_empty_folder_with_its_own_line(tmp_path):
    text = standalone.text_of(lessons.find("01"))
    (tmp_path / "01-first-conv.cu").write_text(text)
    _, _, *flags = text.splitlines()[1].split()
    libraries = [toolchain.cudnn().lib, toolchain.nvcc().root / "lib"]
    locations = [*compiler.include_flags(), *(f"-L{folder}" for folder in libraries)]
    subprocess.run([toolchain.nvcc().program, *locations, *flags], cwd=tmp_path, check=True)
    environment = {"LD_LIBRARY_PATH": str(libraries[0])}
    printed = subprocess.check_output([tmp_path / "01-first-conv", "--gpu=t4"], env=environment)
    assert b"engine 12" in printed
    assert (tmp_path / "dumps/01-first-conv/manifest.json").exists()
    start = int(re.search(r"starts at line (\d+)", text)[1])
    assert text.splitlines()[start].startswith("// Lesson 01: ")


@pytest.mark.parametrize(("number", "card"), [("16", "t4"), ("12", "a100")])
def test_an_exercise_whose_mistake_never_runs_is_skipped(
    number, card, monkeypatch, capsys, tmp_path
):
    monkeypatch.setattr(paths, "PROGRESS", tmp_path / "progress.json")
    request = Request.parse(number, "", card)
    planted = exercise.Exercise.of(request.lesson)
    program = program_from(f"exercise-{number}", request.lesson, planted.broken_source())
    monkeypatch.setattr(exercise.Exercise, "program", program)
    exercise.main(request)
    assert capsys.readouterr().out.splitlines()[-1].startswith("VERDICT: SKIP")


def test_an_interrupted_run_leaves_no_half_of_a_dump():
    program = runner.Program.of(lessons.find("07"))

    def interrupt(*_):
        if list(program.dump.parent.glob(f"{program.dump.name}.partial-*")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.run(program, NO_GPU, on_call=interrupt)
    with program.dumping():
        assert not list(program.dump.parent.glob(f"{program.dump.name}.partial-*"))


@pytest.mark.parametrize(
    ("command", "exit_code"), [("13 --x 3,7,11,13", 3), ("05 --x 1,8,8,8 --w 1,8,3,3", 0)]
)
def test_a_refusal_gives_one_reason_and_a_command_that_explains_it(command, exit_code):
    """With one filter, cuDNN refuses lesson 05's lone bias, and its fused form plans."""
    verdict = last_line(run_binary(*command.split(), *NO_GPU))
    assert verdict.startswith("VERDICT: UNSUPPORTED")
    assert verdict.count("Reason:") == 1
    problem = re.search(r'make explain ARGS="(.*)"$', verdict)[1]
    assert run_binary("25", *problem.split(), *NO_GPU).returncode == exit_code


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--x 1,8,8,8 --w 8,8,3,3 --pad 20000 --stride 20000", "the padded input"),
        ("--x 8,64,512,512 --w 1,64,1,1 --pad 0", "8 GB"),
    ],
)
def test_a_problem_past_the_memory_limit_is_refused(flags, words):
    done = run_binary("01", *flags.split(), *NO_GPU)
    assert (done.returncode, words in done.stdout) == (2, True)


def test_a_tilde_in_args_is_the_home_where_a_shell_would_take_it(monkeypatch):
    monkeypatch.setenv("HOME", "/my home")
    words = Request.parse("", "--save ~/a --resume=~/b --prompt '~/c ~/d' e~/f", "").args
    assert words == ("--save", "/my home/a", "--resume=/my home/b", "--prompt", "~/c ~/d", "e~/f")


def test_a_file_that_cannot_be_written_is_a_verdict_and_no_traceback(tmp_path):
    (copy_course(tmp_path) / "build").write_text("in the way, as on a full disk")
    done = make("standalone", "LESSON=01", folder=tmp_path)
    assert last_line(done).startswith("VERDICT: FAIL")
    assert "Traceback" not in done.stderr
