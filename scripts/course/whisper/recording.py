"""Reads a recording as Whisper wants it: one channel, at 16 kHz."""

from pathlib import Path

import numpy
from numpy.typing import NDArray

from course import paths
from course.tools import install
from course.verdict import Invalid

RATE, MOST_SECONDS = 16_000, 30

Samples = NDArray[numpy.float32]


def _decoded(file: Path) -> tuple[Samples, int]:
    """At most one sample past the limit, however long the file is."""
    import soundfile

    try:
        with soundfile.SoundFile(file) as sound:
            most = MOST_SECONDS * sound.samplerate + 1
            return sound.read(most, dtype="float32", always_2d=True), sound.samplerate
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"is damaged, or is none of WAV, FLAC, Ogg and MP3: {error.error_string}"
        ) from None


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
