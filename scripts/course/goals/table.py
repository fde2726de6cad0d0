"""The Makefile's goals: what each does, takes and needs."""

from dataclasses import dataclass

from course.goals.request import Request
from course.tools import driver
from course.verdict import CourseError, Invalid


@dataclass(frozen=True)
class Command:
    entry: str  # module.function in this folder, imported only after set-up
    summary: str
    needs: tuple[str, ...] = ()  # see tools/pins.py
    takes_args: bool = False
    needs_gpu: bool = False
    switches: tuple[str, ...] = ()  # all that ARGS may hold, for a goal that passes none on
    variables: tuple[str, ...] = ("LESSON",)  # of LESSON, PROGRAM and GPU

    @property
    def builds(self) -> bool:
        return "nvcc" in self.needs or "--raw" in self.switches

    def admit(self, goal: str, request: Request) -> None:
        if not self.takes_args and any(word.lower() not in self.switches for word in request.args):
            if self.switches:
                raise Invalid(f"ARGS: make {goal} takes only {' or '.join(self.switches)}")
            raise Invalid(f"make {goal} takes no ARGS")
        if self.needs_gpu and driver.gpu_name() is None:
            raise CourseError(f"make {goal} needs a GPU, and this machine has none that works")


BUILD = ("pytorch", "nvcc", "cudnn")
TEST = (*BUILD, "processes", "charts", "tests")
# mypy reads all that the source imports.
LINT = (*TEST, "pictures", "hub", "checkpoints", "transformers", "onnx", "lint")

PLANS = ("LESSON", "GPU")

COMMANDS = {
    "run": Command(
        "run.main", "build, run and cross-check LESSON (or: make 01)", BUILD, True, variables=PLANS
    ),
    "test": Command("test.main", "run every test that this machine can", TEST, True),
    "list": Command("list_lessons.main", "list the lessons", variables=()),
    "all": Command("build_all.main", "build every lesson", BUILD),
    "trace": Command(
        "trace.main",
        "print LESSON's or PROGRAM's backend calls",
        BUILD,
        True,
        variables=(*PLANS, "PROGRAM"),
    ),
    "exercise": Command(
        "exercise.main", "hand out LESSON's exercise, then grade it", BUILD, True, variables=PLANS
    ),
    "challenge": Command(
        "challenge.main", "hand out a graph to write, then grade it", BUILD, True, variables=PLANS
    ),
    "hint": Command("hint.main", "give the next hint", switches=("--exercise", "--challenge")),
    "progress": Command("progress.main", "show what is solved, and what comes next", variables=()),
    "standalone": Command(
        "standalone.main", "write LESSON as one file, with common/ inlined", switches=("--raw",)
    ),
    "evidence": Command(
        "evidence.main",
        "record transcripts on the GPU",
        BUILD,
        needs_gpu=True,
        switches=("--stale", "--default-runs"),
    ),
    "reproduce": Command(
        "reproduce.main", "rerun and compare with the transcripts", BUILD, True, variables=PLANS
    ),
    "sanitize": Command(
        "sanitize.main", "run under compute-sanitizer", BUILD, needs_gpu=True, switches=("--stale",)
    ),
    "bench": Command(
        "bench.main",
        "time the lessons beside their peers",
        (*BUILD, "charts"),
        needs_gpu=True,
        switches=("--stale", "--max-autotune"),
    ),
    "explain": Command(
        "explain.main",
        "say why cuDNN takes or refuses ARGS or PROGRAM",
        BUILD,
        True,
        variables=("GPU", "PROGRAM"),
    ),
    "check": Command(
        "check.main",
        "run PROGRAM, and check each cuDNN graph that it executes",
        (*BUILD, "processes"),
        True,
        variables=("GPU", "PROGRAM"),
    ),
    "pytorch": Command(
        "bridges.pytorch", "measure PyTorch's cuDNN switches", BUILD, True, True, variables=()
    ),
    "frontend": Command(
        "bridges.frontend",
        "run lesson 05 through NVIDIA's frontend",
        (*BUILD, "frontend"),
        True,
        variables=("GPU",),
    ),
    "cards": Command("cards.main", "plan the lessons for every profile, for docs/cards.md", BUILD),
    "versions": Command(
        "versions.main", "plan and replay on the newest cuDNN, or CUDNN_HOME", BUILD
    ),
    "mutate": Command("mutate.main", "see whether the lessons notice wrong values", BUILD),
    "conform": Command(
        "conform.main",
        "check random graphs against float64, on the GPU",
        BUILD,
        True,
        True,
        variables=(),
    ),
    "pages": Command("pages.main", "regenerate excerpts and figures", (*BUILD, "charts")),
    "docs": Command(
        "docs.main", "build the pages as a site, in build/site", ("site",), variables=()
    ),
    "dist": Command("dist.main", "pack the sources as a tarball, in build/dist", variables=()),
    "lint": Command("lint.main", "run clang-format, clang-tidy, ruff and mypy", LINT),
    "clean": Command("clean.main", "remove build/; exercises/ and .venv/ stay", variables=()),
    "help": Command("help.main", "print this", variables=()),
}
