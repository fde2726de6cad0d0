"""`make trace`: the raw backend calls of a lesson or any program, by NVIDIA's names."""

import collections
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from course.goals.request import Request
from course.running import process, runner
from course.running.calls import Call, Descriptor, Record, enum_name, uid_name
from course.verdict import CourseError, Invalid


def _value(value: Any, attribute: str, tag: str) -> str:
    if isinstance(value, Descriptor):
        return value.name
    if tag in ("CUDNN_TYPE_HANDLE", "CUDNN_TYPE_VOID_PTR"):
        return hex(value)
    if "UNIQUE_ID" in attribute and uid_name(value).isalpha():
        return f"'{uid_name(value)}'"
    return str(value)


def _attribute_arguments(record: Record, call: Call) -> str:
    attribute = enum_name("cudnnBackendAttributeName_t", call["attribute"])
    tag = enum_name("cudnnBackendAttributeType_t", call["type"])
    values = [_value(value, attribute, tag) for value in record.values(call)]
    if len(values) > 8:
        values[3:-1] = ["..."]
    count, listed = call["count"], "{" + ", ".join(values) + "}"
    start = f"({record.at(call['descriptor']).name}, {attribute}, {tag}"
    if call["call"] == "cudnnBackendGetAttribute":
        return f"{start}) -> {listed if values else f'count {count}'}"
    return f"{start}, {count}, {listed if values else '...'})"


def describe(record: Record, call: Call) -> str:
    name: str = call["call"]
    if "legacy" in call:
        text = f"{name}(...)"
    elif "plan" in call:
        both = f"{record.at(call['plan']).name}, {record.at(call['pack']).name}"
        if name == "replay":
            return f"// no GPU: cudnnBackendExecute(handle, {both}) would come here"
        text = f"{name}(handle, {both})"
    elif "kind" in call:
        kind = enum_name("cudnnBackendDescriptorType_t", call["kind"])
        text = f"{name}({kind}) -> {record.at(call['descriptor']).name}"
    elif "attribute" in call:
        text = name + _attribute_arguments(record, call)
    else:
        text = f"{name}({record.at(call['descriptor']).name})"
    return text + (
        f" returned {enum_name('cudnnStatus_t', call['status'])}" if call["status"] else ""
    )


def _trace_program(file: Path, args: Sequence[str]) -> int:
    counts: collections.Counter[str] = collections.Counter()

    def say(line: str) -> None:
        sys.stdout.write(f"{line}\n")  # in one piece, since the program's lines come in between

    def listen(record: Record, call: Call, _: object) -> None:
        counts[call["call"]] += 1
        say(describe(record, call))

    python = [sys.executable, "-u"] if file.suffix.lower() == ".py" else []
    try:
        code = process.run([*python, file.absolute(), *args], say, listen)
    except OSError as error:
        raise Invalid(f"PROGRAM: {file.name} cannot be run: {error.strerror}") from None
    if code != 0:
        raise CourseError(f"{file.name} ended with exit code {code}")
    if counts:
        say(f"backend calls: {counts.total()}; executions: {counts['cudnnBackendExecute']}")
    elif python:
        say(f"{file.name} made no backend call; PyTorch calls cuDNN only for tensors on a GPU")
    else:
        say(f"{file.name} made no backend call, or has cuDNN linked in statically")
    return 0


def main(request: Request) -> int:
    if request.program:
        return _trace_program(request.program, request.args)
    program = runner.Program.of(request.lesson)
    outcome = runner.run(program, request.args, on_call=lambda *seen: print(describe(*seen)))
    print(outcome.verdict or outcome.text)
    return outcome.exit_code
