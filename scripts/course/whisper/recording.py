"""Reads a recording as Whisper wants it: one channel, at 16 kHz."""

import re
from pathlib import Path

import numpy
from numpy.typing import NDArray

from course import paths
from course.tools import install
from course.verdict import Invalid

RATE, MOST_SECONDS = 16_000, 30
UNKNOWN_SIZE = 0x7FFF_0000  # a program that writes WAV to a pipe declares at least this many bytes

Samples = NDArray[numpy.float32]


def _is_cut_off(log: str) -> bool:
    """libsndfile reads what there is of a WAV or Ogg file, and notes the loss only in its log."""
    declared = re.search(r"^data : (\d+) \(should be", log, re.MULTILINE)
    if declared:
        return int(declared[1]) < UNKNOWN_SIZE
    return "lacks an end-of-stream bit" in log or "Junk after the last page" in log


def _decoded(file: Path) -> tuple[Samples, int]:
    """At most one sample past the limit, however long the file is."""
    import soundfile

    try:
        with soundfile.SoundFile(file) as sound:
            wanted = min(sound.frames, MOST_SECONDS * sound.samplerate + 1)
            samples = sound.read(wanted, dtype="float32", always_2d=True)
            # An MP3 file's length may be only an estimate.
            if _is_cut_off(sound.extra_info) or len(samples) < 0.9 * wanted:
                raise ValueError("is damaged: it holds less sound than it declares")
            return samples, sound.samplerate
    except soundfile.LibsndfileError:
        raise ValueError("is damaged, or is none of WAV, FLAC, Ogg and MP3") from None


def _usable(file: Path) -> tuple[Samples, int]:
    if not file.is_file():
        raise ValueError("is not a file")
    if file.stat().st_size == 0:
        raise ValueError("is empty")
    samples, rate = _decoded(file)
    if len(samples) == 0:
        raise ValueError("holds no sound")
    if len(samples) > MOST_SECONDS * rate:
        raise ValueError(f"is longer than the {MOST_SECONDS} s that Whisper takes at once; cut it")
    if not numpy.isfinite(samples).all():
        raise ValueError("is damaged: some samples are not finite")
    return samples, rate


def samples_of(file: Path) -> Samples:
    install.ensure(["audio"])
    import soxr

    try:
        samples, rate = _usable(file)
    except (ValueError, OSError) as error:
        raise Invalid(f"--audio: {paths.shown(file)} {error}") from None
    return numpy.asarray(soxr.resample(samples.mean(axis=1), rate, RATE))
