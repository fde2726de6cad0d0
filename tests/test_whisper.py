"""Lesson 37: its weights and recordings, and its model beside that of `transformers`."""

import re
import runpy
import shutil
import subprocess

import numpy
import pytest
import torch
from torch.nn import functional

from course import lessons, paths
from course.operations import whisper
from course.running import dump
from course.verdict import CourseError, Invalid
from course.whisper import export, halves, recording
from support import needs_gpu, needs_package, passed, run

LESSON = "37-whisper-encoder"
HOOKS = runpy.run_path(str(paths.LESSONS / LESSON / "prepare_whisper.py"))
SENTENCE = "Thank you very much for your help."

needs_transformers = needs_package("transformers")
needs_soundfile = needs_package("soundfile")


def refusal(*args):
    outcome = run(LESSON, *map(str, args))
    assert outcome.word == "INVALID", outcome.text
    return outcome.verdict.detail


@pytest.fixture(scope="module")
def real_weights():
    if not any(word.startswith("--model") for word in HOOKS["prepare"]([])):
        pytest.skip("the real weights could not be fetched")
    values = HOOKS["EXPORT"].read_bytes().partition(b"\n")[2]
    return torch.frombuffer(bytearray(values), dtype=torch.float16)


# ---- Weights ----


@pytest.fixture(scope="module")
def hub_model():
    """With a tiny decoder. Its biases and norms are random too, so that a mix-up would show."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = transformers.WhisperConfig(decoder_layers=1, vocab_size=8, **tokens)
    model = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * (0.2 if parameter.dim() == 1 else 0.03))
    return model.half().float()


def test_the_cross_checks_model_is_that_of_transformers(hub_model):
    encoder, features = hub_model.model.encoder, torch.randn(1, 80, 3000)
    weights = export.flat_weights(encoder.state_dict())
    ours = whisper.whisper_encoder(features[:, :, None], weights)["encoded"]
    torch.testing.assert_close(ours, encoder(features).last_hidden_state, atol=2e-4, rtol=0)
    torch.testing.assert_close(export.hub_encoder(weights).state_dict(), encoder.state_dict())


def test_a_folder_is_exported_once_and_left_as_it_was(hub_model, tmp_path):
    folder = tmp_path / "my whisper"
    hub_model.save_pretrained(folder, max_shard_size="20MB")
    before = sorted(folder.iterdir())
    [flag] = HOOKS["prepare"](["--model", *str(folder).split()])
    file = paths.ROOT / flag.removeprefix("--model=")
    written = file.stat().st_mtime_ns
    assert HOOKS["prepare"]([f"--MODEL={folder}"]) == [flag]
    assert (file.stat().st_mtime_ns, sorted(folder.iterdir())) == (written, before)
    weights = export.flat_weights(hub_model.model.encoder.state_dict())
    assert file.read_bytes().partition(b"\n")[2] == weights.half().numpy().tobytes()
    file.unlink()


def test_weights_that_are_missing_or_cut_off_are_refused(hub_model, tmp_path):
    state = hub_model.state_dict()
    del state["model.encoder.layers.2.fc1.bias"]
    hub_model.save_pretrained(tmp_path, state_dict=state)
    assert "lack model.encoder.layers.2.fc1.bias" in refusal("--model", tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:100_000])
    assert "cannot load the weights" in refusal(f"--model={tmp_path}")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("{", "cannot read"),
        ('{"model_type": "gpt2"}', "is not 'whisper'"),
        ('{"model_type": "whisper", "d_model": 512}', "has d_model = 512"),
    ],
)
def test_another_model_is_refused(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(config)
    assert cause in refusal("--model", tmp_path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-2], "truncated or damaged"),
        (lambda data: data[:-1] + b"\1", "truncated or damaged"),
        (lambda data: data.replace(b" 1 ", b" 2 ", 1), "of version 1"),
        (lambda data: b"", "of version 1"),
    ],
)
def test_a_damaged_export_is_refused(tmp_path, spoil, cause):
    file = tmp_path / "encoder.bin"
    halves.write(file, "whisper-encoder", torch.zeros(8_209_920))
    file.write_bytes(spoil(file.read_bytes()))
    assert cause in refusal("--model", file)


def test_offline_it_takes_the_export_alone_or_goes_on_without(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script, file = HOOKS["prepare"].__globals__, tmp_path / "encoder.bin"
    monkeypatch.setitem(script, "EXPORT", file)
    monkeypatch.setitem(script, "REPOSITORY", "not/cached")
    assert HOOKS["prepare"]([]) == []
    file.touch()
    assert HOOKS["prepare"]([]) == [f"--model={file}"]


# ---- Recordings ----


def tone(file, seconds=1.0, rate=16_000, channels=1):
    """440 Hz, in the last channel alone."""
    import soundfile

    samples = numpy.zeros((int(seconds * rate), channels))
    samples[:, -1] = 0.5 * numpy.sin(2 * numpy.pi * 440 * numpy.arange(len(samples)) / rate)
    soundfile.write(file, samples, rate)
    return file


@needs_soundfile
@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.wav", 8_000, 1), ("a.flac", 96_000, 2), ("a.ogg", 48_000, 1), ("a.mp3", 44_100, 2)],
)
def test_a_recording_becomes_one_channel_at_16_khz(tmp_path, name, rate, channels):
    samples = recording.samples_of(tone(tmp_path / name, 1, rate, channels))
    assert samples.shape == (16_000,)
    assert numpy.abs(numpy.fft.rfft(samples)).argmax() == 440
    assert samples.std() == pytest.approx(0.5 / channels / 2**0.5, rel=0.05)


@needs_soundfile
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_a_recording_that_is_cut_off_is_refused(tmp_path, name):
    file = tone(tmp_path / name, 10)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.raises(Invalid, match="is damaged"):
        recording.samples_of(file)


@needs_soundfile
def test_a_recording_must_have_between_no_sound_and_30_seconds(tmp_path):
    (tmp_path / "empty.wav").touch()
    assert "is empty" in refusal("--audio", tmp_path / "empty.wav")
    assert "is not a file" in refusal("--audio", tmp_path / "absent.wav")
    assert "is none of WAV" in refusal("--audio", __file__)
    assert "holds no sound" in refusal("--audio", tone(tmp_path / "header.wav", 0))
    assert "longer than the 30 s" in refusal("--audio", tone(tmp_path / "long.wav", 30.01))
    assert len(recording.samples_of(tone(tmp_path / "full.wav", 30))) == 480_000


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--audio a.wav --random", "--audio does not go with --random"),
        ("--audio a.wav --seconds 3", "--audio does not go with --seconds"),
        ("--audio", "--audio takes one path"),
        ("--model absent", "absent is not a file"),
        ("--model absent --random", "--model does not go with --random"),
        ("--random --seconds 31", "--seconds"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    assert cause in refusal(*flags.split())


@pytest.fixture(scope="module")
def sentence(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    try:
        HOOKS["_fetched"]()
    except CourseError as error:
        pytest.skip(str(error))
    file = tmp_path_factory.mktemp("speech") / "a sentence.wav"
    speak = ["espeak-ng", "--stdout", SENTENCE]  # through a pipe, so it declares no length
    file.write_bytes(subprocess.check_output(speak))
    return file


@needs_soundfile
@needs_transformers
def test_it_hears_a_sentence_as_transformers_does(sentence):
    outcome = passed(LESSON, "--audio", sentence, "--steps-only")
    words, check, _verdict = outcome.lines[-3:]
    assert words == f'words: "{SENTENCE}"'
    assert check == "check that transformers alone hears the same words: ok"


@needs_soundfile
@needs_transformers
def test_other_words_fail(sentence, monkeypatch, tmp_path):
    from course.whisper.speech import Recognizer

    numpy.save(tmp_path / "y.npy", numpy.zeros((1, 1500, 384)))
    case = dump.Case("", {}, {}, [dump.Output("y", "final norm", [], "", "", "y.npy")])
    monkeypatch.setattr(dump, "load", lambda folder: dump.Dump(folder, "", "", "", [case], {}))
    monkeypatch.setattr(Recognizer, "encoded", lambda self, features: torch.ones(1))
    monkeypatch.setattr(Recognizer, "words", lambda self, encoded: str(bool(encoded.any())))
    with pytest.raises(CourseError, match='transformers alone hears "True"'):
        HOOKS["conclude"](["--audio", str(sentence)], tmp_path, print)


# ---- The checks, and shipping small ----


def test_rounding_alone_throws_some_tokens_far_and_keeps_the_median(real_weights, monkeypatch):
    """Why the budget of docs/tolerances/whisper.md is for the median."""
    silence, w = torch.full((1, 80, 3000), -1.5), whisper.named(real_weights.float())
    truth = whisper.forward(silence, w)
    for name in ("conv1d", "linear", "layer_norm", "scaled_dot_product_attention"):
        exact = getattr(functional, name)
        monkeypatch.setattr(functional, name, lambda *a, f=exact, **k: f(*a, **k).half().float())
    errors = ((whisper.forward(silence, w) - truth).square().mean(2) / truth.square().mean()).sqrt()
    assert errors.median() < 2**-11 * 35**0.5 < errors.max() / 3


def test_the_model_needs_only_the_library():
    _, *headers = lessons.sources_of(paths.LESSONS / LESSON / "encoder.h")
    assert all(header.is_relative_to(paths.ROOT / "common/cudnn") for header in headers)


def test_seeded_weights_pass_under_the_jit_configuration_with_three_of_cudnns_files():
    outcome = passed(LESSON, "--random", "--jit")
    assert "weights: seeded random numbers" in outcome.text
    assert set(re.findall(r"^\| lib(cudnn\w*|cublas\w*)", outcome.text, re.MULTILINE)) == {
        "cudnn",
        "cudnn_graph",
        "cudnn_engines_runtime_compiled",
    }
    assert "libcudnn_engines_precompiled" in passed(LESSON).text


@needs_gpu
def test_a_tuned_batch_passes_and_is_timed():
    outcome = passed(LESSON, "--batch", 3, "--seconds", 5, "--tune", "--search-ms", 200)
    assert "encoder, untuned: " in outcome.text
