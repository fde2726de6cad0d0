"""The problems in what the reader gave: a command line, texts, an ONNX file or a program."""

from dataclasses import dataclass, field
from pathlib import Path

from course.explain import pasted
from course.explain.finding import Finding, Unplanned
from course.explain.options import Options
from course.explain.readers import error_texts, frontend_json, xla_text
from course.explain.readers.circumstances import Circumstances
from course.running import profiles
from course.tools import install
from course.verdict import Invalid


@dataclass
class Source:
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    model: str = ""  # its file's name, if it is one
    unplanned: list[Unplanned] = field(default_factory=list)
    failure: str = ""  # of a program, which may have left layers out
    entries: list[error_texts.Entry] = field(default_factory=list)
    entries_of_warnings: list[error_texts.Entry] = field(default_factory=list)
    circumstances: Circumstances = field(default_factory=Circumstances)


def _of_program(program: Path, options: Options) -> Source:
    from course.explain.models import layers, script

    if options.first:
        raise Invalid("with PROGRAM, the program's own arguments follow -- in ARGS")
    options.refuse_typed_flags()
    collected = script.run(program, options.for_program, options.cards[0] or profiles.DEFAULT)
    findings, unplanned = layers.of(collected.nodes, program.name)
    graphs = (each for text in collected.texts for each in frontend_json.findings(text))
    findings += {each.identity: each for each in graphs}.values()
    source = Source(findings, [script.NOTE, script.OUTPUT_NOTE], program.name, unplanned)
    if collected.exit_code:
        source.failure = (
            f"{program.name} ended with exit code {collected.exit_code} on the CPU, so later "
            "layers are missing; its output is above"
        )
    return source


def _of_onnx(path: Path, options: Options) -> Source:
    if len(options.files) > 1:
        raise Invalid("an ONNX model goes with no other file")
    options.refuse_typed_flags(but=["sizes", "dtype"])
    symbolic_sizes, dtype = options.symbolic_sizes, options.float_type
    install.ensure(["onnx"])
    from course.explain.models import layers, onnx_file

    findings, unplanned = layers.of(onnx_file.nodes_of(path, symbolic_sizes, dtype), path.name)
    return Source(findings, [onnx_file.NOTE], path.name, unplanned)


def _of_texts(options: Options) -> Source:
    options.refuse_typed_flags(but=["x", "w"])
    reading = pasted.read(options.files, options.supplied)
    findings = list(reading.findings.values())
    if not any(each.source == xla_text.SOURCE for each in findings):
        options.refuse_typed_flags()
    return Source(
        findings,
        reading.notes,
        entries=list(reading.entries),
        entries_of_warnings=reading.entries_of_warnings,
        circumstances=reading.circumstances,
    )


def of(options: Options, program: Path | None) -> Source:
    if program:
        return _of_program(program, options)
    if models := [each for each in options.files if each.lower().endswith(".onnx")]:
        return _of_onnx(Path(models[0]), options)
    if options.files:
        return _of_texts(options)
    return Source([Finding("the command line", words=options.typed_words)])
