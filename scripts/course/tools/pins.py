"""Which wheels set-up installs. A Python or a driver that has no wheel of a pin gets another."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from course.tools import toolchain
from course.verdict import CourseError

OLDEST_PYTHON, NEWEST_PYTHON = (3, 10), (3, 15)
CUDNN_WHEELS = """
    9.8.0.87 9.9.0.52 9.10.2.21 9.11.1.4 9.12.0.46 9.13.1.26 9.14.0.64 9.15.1.9 9.16.0.29 9.17.1.4
    9.18.1.3 9.19.0.56 9.20.0.48 9.21.1.3 9.22.0.52 9.23.2.1 9.24.1.1 9.25.1.1 9.26.1.1 9.27.0.42
    9.28.1.4 9.29.0.40"""
CUDNN_RELEASES = {int(each.split(".")[1]): each for each in CUDNN_WHEELS.split()}  # by minor number
DEFAULT_CUDNN = CUDNN_RELEASES[19]
FIRST_FOR_CUDA_13 = 12


@dataclass(frozen=True)
class Host:
    python: tuple[int, int]
    old_driver: bool = False  # one for CUDA 12

    def pin(self, usual: str, oldest: str = "", newest: str = "") -> str:
        if self.python <= OLDEST_PYTHON:
            return oldest or usual
        return (newest or usual) if self.python >= NEWEST_PYTHON else usual


@dataclass(frozen=True)
class Part:
    title: str
    megabytes: int  # to download; about twice as much once installed
    wheels: tuple[str, ...]
    present: Callable[[], object] = bool  # none is, unless it has a way to tell
    pip_flags: tuple[str, ...] = ()
    brings_cudnn: str = ""  # the version that its wheels depend on


def _package(module: str, wheel: str, megabytes: int, *pip_flags: str, cudnn: str = "") -> Part:
    present = partial(importlib.util.find_spec, module)
    return Part(module, megabytes, (wheel,), present, pip_flags, cudnn)


def _pytorch(host: Host) -> Part:
    if host.python < NEWEST_PYTHON:
        if host.old_driver:
            return _package("torch", "torch==2.10.0", 4000, cudnn="9.10.2")
        return _package("torch", "torch==2.11.0", 2700, cudnn="9.19.0")
    if host.old_driver and not importlib.util.find_spec("torch"):
        raise CourseError(
            "PyPI has no PyTorch for both Python 3.15 and a CUDA 12 driver: name an older Python "
            "with PYTHON=..., or update the driver to release 580 or newer"
        )
    return _package("torch", "torch==2.16.0", 3000, cudnn="9.28.1")


def _nvcc(host: Host) -> Part:
    if host.old_driver and not toolchain.find_nvcc():
        raise CourseError(
            "this driver is for CUDA 12, whose wheels hold no nvcc: install the CUDA 12 "
            "toolkit and name it with NVCC=..., or update the driver to release 580 or newer"
        )
    wheels = (
        "nvidia-cuda-nvcc==13.0.88",
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-crt==13.0.88",
        "nvidia-cuda-cccl==13.0.85",
        "nvidia-cuda-runtime==13.0.96",
    )
    # All five must land in one folder, even if PyTorch already has one of them elsewhere.
    return Part("nvcc", 110, wheels, toolchain.find_nvcc, ("--ignore-installed", "--no-deps"))


def _cudnn(host: Host) -> Part:
    if host.old_driver:
        wheels = (f"nvidia-cudnn-cu12=={DEFAULT_CUDNN}", "nvidia-cuda-nvrtc-cu12==12.8.93")
    else:
        wheels = (f"nvidia-cudnn-cu13=={DEFAULT_CUDNN}", "nvidia-cuda-nvrtc==13.0.88")
    return Part("cuDNN", 1300 if host.old_driver else 900, wheels, toolchain.find_cudnn)


def cudnn_release(minor: int) -> Part:
    """Only to plan with. That runs no kernel, and so suits any driver."""
    version = CUDNN_RELEASES[minor]
    if minor < FIRST_FOR_CUDA_13:
        cudnn, megabytes = f"nvidia-cudnn-cu12=={version}", 1400
        others = ("nvidia-cublas-cu12==12.8.4.1", "nvidia-cuda-nvrtc-cu12==12.8.93")
    else:
        cudnn, megabytes = f"nvidia-cudnn-cu13=={version}", 1000
        others = ("nvidia-cublas==13.11.0.59", "nvidia-cuda-nvrtc==13.5.79")
    return Part(f"cuDNN 9.{minor}", megabytes, (cudnn, *others), pip_flags=("--no-deps",))


def frontend_release(version: str) -> Part:
    return Part("frontend", 30, (f"nvidia-cudnn-frontend=={version}",), pip_flags=("--no-deps",))


def parts(need: str, host: Host) -> list[Part]:
    """List pytorch before cudnn, since its wheel brings one along."""
    if need == "pytorch":
        numpy = f"numpy=={host.pin('2.4.6', oldest='2.2.6', newest='2.5.5')}"
        return [_package("numpy", numpy, 17), _package("tqdm", "tqdm==4.70.2", 1), _pytorch(host)]
    if need == "nvcc":
        return [_nvcc(host)]
    if need == "cudnn":
        return [_cudnn(host)]
    return {
        "charts": [
            _package("matplotlib", f"matplotlib=={host.pin('3.10.7', newest='3.11.2')}", 25)
        ],
        "pictures": [_package("PIL", f"pillow=={host.pin('13.0.0', oldest='12.3.0')}", 7)],
        "processes": [_package("psutil", "psutil==7.2.2", 1)],
        "torchvision": [_package("torchvision", "torchvision==0.26.0", 8, "--no-deps")],
        "hub": [_package("huggingface_hub", "huggingface_hub==2.8.0", 6)],
        "checkpoints": [
            _package("safetensors", "safetensors==0.8.0", 1),
            _package("timm", "timm==1.0.32", 3, "--no-deps"),  # only its list of labels is read
        ],
        "transformers": [
            _package("transformers", f"transformers=={host.pin('5.27.1', oldest='5.20.2')}", 15)
        ],
        "audio": [
            _package("soundfile", "soundfile==0.14.0", 2),  # its wheel holds libsndfile
            _package("soxr", "soxr==1.2.0", 1),
        ],
        "frontend": [_package("cudnn", "nvidia-cudnn-frontend==1.18.0", 2)],  # none for Python 3.15
        "onnx": [_package("onnx", f"onnx=={host.pin('1.24.0', oldest='1.23.2')}", 20)],
        "jax": [_package("jax", f"jax=={host.pin('0.10.2', '0.6.2', '0.12.2')}", 130)],
        "site": [
            _package("mkdocs", "mkdocs==1.6.1", 5),
            _package("material", f"mkdocs-material=={host.pin('9.8.3', oldest='9.7.7')}", 25),
        ],
        "tests": [
            _package("pytest", "pytest==9.2.0", 2),
            _package("xdist", "pytest-xdist==3.9.0", 1),
            _package("hypothesis", f"hypothesis=={host.pin('6.177.3', oldest='6.168.5')}", 2),
        ],
        "lint": [_package("ruff", "ruff==0.17.8", 12), _package("mypy", "mypy==2.5.0", 15)],
    }[need]
