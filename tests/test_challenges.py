"""Each challenge fails when empty, passes when solved, and catches a likely mistake."""

import re
import tarfile

import pytest

from course import paths
from course.practice.challenge import Challenge
from course.running import runner
from support import NO_GPU, SUCCESS

every_challenge = pytest.mark.parametrize(
    "challenge", Challenge.every(), ids=lambda challenge: challenge.lesson.name
)

# What to replace in the solution, and with what. cuDNN accepts each result.
MISTAKES = {
    "02": ("evenRows.strides[2] *= 2;", ""),
    "05": ("LOWER_CLIP_SLOPE, slope)", "LOWER_CLIP_SLOPE, 0.1)"),  # right for the first shape
    "07": ("{0, past},\n.postPad = {0, 0}", "{0, 0},\n.postPad = {0, past}"),
    "08": ("CUDNN_POINTWISE_ADD", "CUDNN_POINTWISE_MUL"),
    "09": ("MUL, difference, difference,", "ABS, difference,"),
    "11": ("transposed(w.layout, 1, 2)", "packed(transposed(w.layout, 1, 2).dims)"),
    "14": ("CUDNN_RMS_NORM", "CUDNN_LAYER_NORM"),
    "17": ("CMP_LT", "CMP_LE"),
    "21": ('key.addIntegers("pad", shape.pad);', ""),
    "26": ("CUDNN_POINTWISE_RELU_FWD", "CUDNN_POINTWISE_IDENTITY"),
    "29": ("{s, penalty}", "{s, weighted}"),
    "34": ("CUDNN_POINTWISE_SWISH_FWD", "CUDNN_POINTWISE_SIGMOID_FWD"),
    "36": ("transposed(g.layout, 1, 2)", "packed(transposed(g.layout, 1, 2).dims)"),
    "38": ("scaledZ, describe(q)", "scaledZ, describe(h)"),
}


def answered(challenge, name, text):
    """The file lies three folders down, like a reader's, so that its includes resolve."""
    source = paths.BUILD / "answers" / f"{challenge.lesson.number}-{name}" / "answer.cu"
    paths.write_text(source, text)
    return challenge.graded_from(source, source.with_suffix(""))


@every_challenge
def test_an_empty_challenge_fails(challenge):
    outcome = runner.run(answered(challenge, "empty", challenge.handout.read_text()), NO_GPU)
    assert outcome.word == "FAIL"
    assert re.search("no operations yet|: FAILED", outcome.text), outcome.text


@every_challenge
def test_the_solution_passes(challenge):
    outcome = runner.run(answered(challenge, "solved", challenge.solution.read_text()))
    if outcome.word == "SKIP":
        pytest.skip(outcome.verdict.detail)
    assert outcome.word == SUCCESS, outcome.text
    assert outcome.text.endswith("PyTorch agrees")
    assert len(re.findall(r"^check .*: ok", outcome.text, re.MULTILINE)) >= 2


@every_challenge
def test_a_likely_mistake_is_caught(challenge):
    right, wrong = MISTAKES[challenge.lesson.number]
    solution = re.sub(r"\n +", "\n", challenge.solution.read_text())
    assert solution.count(right) == 1
    outcome = runner.run(answered(challenge, "wrong", solution.replace(right, wrong)), NO_GPU)
    assert outcome.word == "FAIL"
    assert re.search(r"^check .*: FAILED", outcome.text, re.MULTILINE), outcome.text


def test_answers_written_for_an_earlier_release_still_build():
    challenges = {each.lesson.number: each for each in Challenge.every()}
    with tarfile.open(paths.ROOT / "tests/released/challenge-answers.tar.xz") as archive:
        answers = {each.name[:2]: archive.extractfile(each).read().decode() for each in archive}
    assert len(answers) == 12
    for number, text in answers.items():
        program = answered(challenges[number], "released", text)
        program.build()
        assert program.binary.exists()
