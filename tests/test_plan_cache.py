"""The plan cache on cuDNN's real plans, with files that are damaged, refused and fought over."""

import functools
import json
import os
import re
import signal
import subprocess
import time

import pytest

from course import lessons, paths
from course.tools import build, toolchain
from support import NO_GPU, last_line, needs_gpu, probe, probe_binary, program_from, run, run_binary

RELEASED = paths.ROOT / "tests" / "released" / "plan-format-1"
# As the first release wrote it for lesson 21's batch of 1, after the cuDNN and the GPU.
RELEASED_KEY = (
    "convolution, bias and ReLU in fp32; deterministic=0 tf32=1 modes=m3m2 preferred= "
    "candidates=16 workspace=9223372036854775807; uid,type,alignment=[120,2,16]; "
    "dims=[1,64,14,14]; strides=[12544,1,896,64]; uid,type,alignment=[119,2,16]; "
    "dims=[64,64,3,3]; strides=[576,1,192,64]; uid,type,alignment=[98,2,16]; dims=[1,64,1,1]; "
    "strides=[64,1,64,64]; uid,type,alignment=[121,2,16]; dims=[1,64,14,14]; "
    "strides=[12544,1,896,64]; prePad=[1,1]; postPad=[1,1]; stride=[1,1]; dilation=[1,1]; "
    "alpha=[4607182418800017408]; beta=[0]"
)


def request(folder, flags=""):
    """A new process's sources, and its warnings as one text."""
    place = ["--folder", folder] if folder else []
    output = probe("plan_cache", *place, *flags.split())
    sources = re.findall(r"^source (.*)", output, re.MULTILINE)
    return " ".join(sources), "\n".join(re.findall(r"^warning (.*)", output, re.MULTILINE))


def fnv1a(data):
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return b"%016x" % value


def plan_file(key, plan):
    """As docs/formats.md describes it."""
    body = key + b"\n" + plan
    return b"cudnn-plan 1\n" + fnv1a(body) + b"\n" + body


def key_and_plan(data):
    return data.split(b"\n", 3)[2:]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "not" / "yet" / "there"


@pytest.fixture
def saved(folder):
    assert request(folder) == ("built", "")
    (file,) = folder.iterdir()
    return file


@pytest.mark.parametrize(
    ("flags", "sources"),
    [
        ("--capacity 2 --batches 1,2,1,3,1,2", "built built memory built memory built"),
        ("--capacity 0 --batches 1,1", "built built"),
    ],
)
def test_the_least_recently_used_plan_is_evicted(flags, sources):
    assert request(None, flags) == (sources, "")


def test_a_new_process_loads_a_private_file_of_the_documented_format(saved):
    assert request(saved.parent, "--batches 1,1,2") == ("disk memory built", "")
    key, plan = key_and_plan(saved.read_bytes())
    assert (saved.name, saved.read_bytes()) == (f"{fnv1a(key).decode()}.plan", plan_file(key, plan))
    assert key.startswith(b"cudnn=%d " % json.loads(plan)["cudnnVersion"])
    assert (saved.stat().st_mode | saved.parent.stat().st_mode) & 0o077 == 0


def test_each_part_of_a_key_changes_it():
    keys = probe("plan_cache", "--keys").splitlines()
    assert len(set(keys)) == len(keys) == 9


def test_another_kind_of_gpu_misses_and_a_twin_in_another_slot_hits(saved, tmp_path):
    assert request(saved.parent, "--gpu h200") == ("built", "")
    profile = json.loads((paths.PROFILES / "h100.json").read_text())
    twin = tmp_path / "twin.json"
    twin.write_text(json.dumps(profile | {"pciDeviceId": 9, "cudaDeviceId": 3}))
    assert request(saved.parent, f"--gpu {twin}") == ("disk", "")


def with_key(change):
    return lambda data: plan_file(change(key_and_plan(data)[0]), key_and_plan(data)[1])


DAMAGE = {
    "empty": (lambda data: b"", "not a plan file"),
    "first line only": (lambda data: data[:13], "truncated or damaged"),
    "truncated": (lambda data: data[:-1], "truncated or damaged"),
    "one bit": (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "truncated or damaged"),
    "later format": (lambda data: data.replace(b"plan 1", b"plan 12", 1), "not a plan file"),
    "another cuDNN": (with_key(lambda key: key.replace(b"cudnn=9", b"cudnn=8")), "another key"),
    "no plan inside": (lambda data: plan_file(key_and_plan(data)[0], b"{}"), "CUDNN_STATUS_"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_costs_one_rebuild_and_a_warning(saved, kind):
    damage, reason = DAMAGE[kind]
    sound = saved.read_bytes()
    saved.write_bytes(damage(sound))
    sources, warnings = request(saved.parent)
    assert sources == "built"
    assert reason in warnings
    assert saved.read_bytes() == sound


@pytest.mark.parametrize("kind", ["link", "pipe", "shared"])
def test_only_a_private_plain_file_is_read(saved, tmp_path, kind):
    if kind == "shared":
        saved.chmod(0o666)
    elif kind == "link":
        saved.symlink_to(saved.rename(tmp_path / "elsewhere"))
    else:
        saved.unlink()
        os.mkfifo(saved, 0o600)
    sources, warnings = request(saved.parent)
    assert sources == "built"
    assert saved.name in warnings


@pytest.mark.parametrize("mode", [0o770, 0o707, "another user"])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(saved, mode):
    if isinstance(mode, int):
        saved.parent.chmod(mode)
    elif os.geteuid() == 0:
        os.chown(saved.parent, 1, 1)
    else:
        pytest.skip("only root can give a folder away")
    sources, warnings = request(saved.parent, "--batches 1,2,1")
    assert sources == "built built memory"
    assert re.fullmatch(r"plans stay in memory: .* (other users|another user)", warnings)
    assert list(saved.parent.iterdir()) == [saved]


def test_a_folder_that_cannot_be_made_leaves_the_memory(saved):
    sources, warnings = request(saved / "below-a-file", "--batches 1,1")
    assert sources == "built memory"
    assert "cannot create" in warnings


@pytest.mark.parametrize(
    ("mode", "flags", "reason"),
    [
        (0o500, "--unprivileged", "Permission denied"),
        (0o700, "--room 500", "File too large"),
        (0o700, "--unserializable", "CUDNN_STATUS_"),
    ],
)
def test_a_plan_that_cannot_be_saved_is_still_served(saved, mode, flags, reason):
    saved.parent.chmod(mode)
    sources, warnings = request(saved.parent, f"--batches 1,2,2 {flags}")
    assert sources == "disk built memory"
    assert re.fullmatch(f"the plan is not saved: .*{reason}.*", warnings)
    assert list(saved.parent.iterdir()) == [saved]


def test_a_kill_in_mid_write_leaves_only_a_partial_file_that_is_swept_later(folder):
    command = [probe_binary("plan_cache"), "--folder", folder, "--room", "500", "--kill"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGXFSZ
    (partial,) = folder.iterdir()
    assert partial.stat().st_size == 500
    assert request(folder) == ("built", "")
    assert partial.exists()
    for file in folder.iterdir():
        os.utime(file, (time.time() - 7200,) * 2)
    assert request(folder) == ("disk", "")
    assert not partial.exists()


def test_eight_processes_replace_one_file_and_none_reads_a_torn_one(folder):
    command = [probe_binary("plan_cache"), "--folder", folder, "--contend"]
    writers = [subprocess.Popen([*command, letter]) for letter in "abcdefgh"]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(list(folder.iterdir())) == 1


def test_two_threads_share_a_folder(folder):
    sources, warnings = request(folder, "--two-threads --batches 1,2,3,4")
    assert (len(re.findall("built|disk", sources)), warnings) == (8, "")
    assert request(folder, "--batches 1,2,3,4") == ("disk disk disk disk", "")


def test_a_released_file_still_opens(tmp_path):
    (sample,) = RELEASED.iterdir()
    (tmp_path / sample.name).touch(0o600)
    (tmp_path / sample.name).write_bytes(sample.read_bytes())
    key, plan = key_and_plan(sample.read_bytes())
    assert probe("plan_cache", "--folder", tmp_path, "--read", key.decode()) == plan.decode()


OF_THE_LAYER = ["graph", "policy", "prePad", "postPad", "stride", "dilation"]
OF_EACH_TENSOR = ["UID", "type", "dims", "strides", "alignment"]
KEPT = """
template <class T> T kept(const std::string& name, const T& value) {
  return name == getenv("DROP") ? T{} : value;
}
"""
# Patterns in lesson 21, each with its replacement and its count.
FORGETFUL = [
    (r"PlanKey keyFor\(", KEPT + r"\g<0>", 1),
    (
        r"key\(request.graph, request.policy\)",
        'key(kept("graph", request.graph), kept("policy", request.policy))',
        1,
    ),
    (r'("\w+"), (request\.shape\.\w+)', r"\1, kept(\1, \2)", 4),
    (
        r"addTensor\(uid, type, layout, alignment\)",
        'addTensor(kept("UID", uid), kept("type", type), {kept("dims", layout.dims), '
        'kept("strides", layout.strides)}, kept("alignment", alignment))',
        1,
    ),
    (r"\n  (roundTrip|requests|measureRestart|twoThreads)\(", r"\nif (false)\g<0>", 4),
]


@functools.cache
def forgetful_lesson():
    """One build for all: it only checks its key, and leaves out the ingredient named in $DROP."""
    lesson = lessons.find("21")
    text = lesson.source.read_text()
    for pattern, replacement, count in FORGETFUL:
        text, replaced = re.subn(pattern, replacement, text)
        assert replaced == count, pattern
    program = program_from("forgetful-key", lesson, text)
    build.program(program.source, program.binary)
    return program.binary


@pytest.mark.parametrize(
    ("dropped", "lacking"),
    [
        ("nothing", []),
        *((name, [name]) for name in OF_THE_LAYER),
        *((name, [", ".join(f"{uid}'s {name}" for uid in "bwxy")]) for name in OF_EACH_TENSOR),
    ],
)
def test_the_lesson_fails_without_any_one_ingredient_of_its_key(dropped, lacking):
    command, environment = [forgetful_lesson(), *NO_GPU], os.environ | {"DROP": dropped}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert re.findall(r"^the key lacks: (.*)", done.stdout, re.MULTILINE) == lacking
    assert last_line(done).startswith("VERDICT: FAIL" if lacking else "VERDICT: PLANNED")


def test_the_lesson_keeps_the_released_keys_but_for_tf32(tmp_path):
    run_binary("21", "--start-from", tmp_path, *NO_GPU)
    keys = {key_and_plan(file.read_bytes())[0].decode() for file in tmp_path.iterdir()}
    assert RELEASED_KEY.replace("tf32=1", "tf32=0") in {key.partition("; ")[2] for key in keys}


@pytest.mark.skipif(toolchain.cudnn().version != (9, 19, 0), reason="a plan is for one release")
def test_a_plan_that_was_stored_when_tf32_was_the_default_is_still_found(folder):
    (sample,) = RELEASED.iterdir()
    folder.mkdir(0o700, parents=True)
    (folder / sample.name).touch(0o600)
    (folder / sample.name).write_bytes(sample.read_bytes())
    assert request(folder) == ("disk", "")


@pytest.mark.parametrize("args", [NO_GPU, pytest.param((), marks=needs_gpu)])
def test_the_lesson_meets_each_source_and_a_new_process_builds_nothing(args):
    text = run_binary("21", *args).stdout if args else run("21-plan-cache").text
    sources = re.findall(r"^\| N[^|]*\| (\w+)", text, re.MULTILINE)
    assert sources == ["built", "memory", "built", "disk", "built", "disk"]
    assert re.search(r"^\| a new process +\| \d +\| 8 ", text, re.MULTILINE)
    assert text.count("warning: ") == 1
    assert re.search(r"^JSON: engine \d+'s plan is", text, re.MULTILINE)
