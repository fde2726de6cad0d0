"""Installs what is missing, pinned, into a private environment under .venv/.

The environment sees the packages of the Python that it was made from, so nothing that is already
there is downloaded again, and nothing outside the course's folder is changed.
"""

import hashlib
import importlib
import importlib.util
import os
import platform
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path

from course import paths
from course.tools import driver, pins
from course.tools.pins import Host, Part
from course.verdict import CourseError

ENVIRONMENTS = paths.ROOT / ".venv"


def _host() -> Host:
    return Host(sys.version_info[:2], old_driver=(driver.cuda_version() or (13, 0)) < (13, 0))


def _inside() -> bool:
    return Path(sys.prefix).parent.resolve() == ENVIRONMENTS.resolve()


def _environment() -> Path:
    """One for each Python, so that PYTHON=... never meets another one's packages."""
    if _inside():
        return Path(sys.prefix)
    identity = hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:8]
    return ENVIRONMENTS / f"python{sys.version_info[0]}.{sys.version_info[1]}-{identity}"


def _site_packages(environment: Path) -> Path:
    return environment / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def _enter(environment: Path) -> None:
    """Starts this script again under the environment's Python, creating it first if need be."""
    link = _site_packages(environment) / "base-packages.pth"
    with paths.locked(environment):
        if not link.exists():
            venv.create(environment, symlinks=True)  # without pip, which Debian packages apart
            folders = site.getsitepackages()
            if site.ENABLE_USER_SITE:
                folders.insert(0, site.getusersitepackages())
            lines = (f"import site; site.addsitedir({folder!a})\n" for folder in folders)
            paths.write_text(link, "".join(lines))
    python = environment / "bin/python"
    sys.stdout.flush()
    os.execv(python, [str(python), *sys.argv])


def _succeeds(*command: str | Path, folder: Path | None = None) -> bool:
    return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


def _pip_from_debian() -> bool:
    """Debian and Ubuntu ship Python without pip. Downloading their package needs no root."""
    if not shutil.which("apt-get"):
        return False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _succeeds("apt-get", "download", "python3-pip-whl", folder=folder)
        for package in folder.glob("*.deb"):
            _succeeds("dpkg-deb", "-x", package, folder)
        return any(
            _succeeds(sys.executable, wheel / "pip", "install", "--no-index", wheel)
            for wheel in folder.rglob("pip-*.whl")
        )


def _find_pip() -> None:
    if importlib.util.find_spec("pip") or _succeeds(sys.executable, "-m", "ensurepip"):
        return
    if not _pip_from_debian():
        raise CourseError(
            "this Python has neither pip nor ensurepip, and apt could not fetch pip: install it, "
            "or name another Python with PYTHON=..."
        )


def _pip_install(part: Part, *flags: str) -> None:
    """pip's progress goes to standard error, and its complaints end up in the verdict too."""
    pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:"]
    command = [*pip, "--no-warn-script-location", *flags, *part.pip_flags, *part.wheels]
    done = subprocess.run(command, stdout=sys.stderr, stderr=subprocess.PIPE, errors="replace")
    sys.stderr.write(done.stderr)
    if done.returncode != 0:
        lines = done.stderr.splitlines()
        retries = [line for line in lines if "Retrying" in line]  # the only sign of a dead network
        errors = [line for line in lines if line.upper().startswith("ERROR")]
        reason = " ".join(line[:300] for line in [*retries[-1:], *(errors or lines)[-3:]])
        raise CourseError(
            f"pip could not install {part.title} for Python {platform.python_version()}: {reason}. "
            "Once that is mended, the same command carries on from here"
        )


def _install(part: Part, unfinished: Path) -> None:
    # pip writes INSTALLER last. Without it a package is half there, but pip would take it as whole.
    for record in _site_packages(unfinished.parent).glob("*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)
    paths.write_text(unfinished, part.title)
    _pip_install(part)
    unfinished.unlink()
    importlib.invalidate_caches()


def _announce(wanted: Sequence[Part], folder: Path) -> None:
    print(f"Set-up: installing into {paths.shown(folder)} (twice the download, on disk)")
    for part in wanted:
        brings = f", which brings cuDNN {part.brings_cudnn}" if part.brings_cudnn else ""
        print(f"  {part.title:<15} {part.megabytes:>5} MB   {' '.join(part.wheels)}{brings}")
    if any(part.brings_cudnn not in ("", pins.DEFAULT_CUDNN.rpartition(".")[0]) for part in wanted):
        print("  The transcripts are of cuDNN 9.19; docs/cards.md shows what works on the others.")
    sys.stdout.flush()


def ensure(needs: Sequence[str]) -> None:
    """Returns once everything in `needs` is there. It may restart the script on the way."""
    environment = _environment()
    if needs and not _inside() and environment.exists():
        _enter(environment)
    unfinished = environment / "unfinished"

    def missing(part: Part) -> bool:
        return not part.present() or (unfinished.exists() and unfinished.read_text() == part.title)

    if "nvcc" in needs and not shutil.which("g++"):
        raise CourseError("g++ is missing, and nvcc needs it: install g++ 11 or newer")
    wanted = [part for need in needs for part in pins.parts(need, _host()) if missing(part)]
    if any(part.brings_cudnn for part in wanted):
        wanted = [part for part in wanted if part.title != "cuDNN"]
    if not wanted:
        return
    if not _inside():
        _enter(environment)

    _announce(wanted, environment)
    with paths.locked(unfinished):
        _find_pip()
        # An interrupted part goes first, before another can take over its marker.
        for part in sorted(wanted, key=lambda part: not part.present()):
            if missing(part):
                _install(part, unfinished)


def try_for(needs: Sequence[str]) -> None:
    """For packages that only a small part of a goal uses: offline, the rest can still be done."""
    for need in needs:
        try:
            ensure([need])
        except CourseError as error:
            print(f"Going on without it: {error}")


def apart(parts: Sequence[Part], folders: Sequence[Path]) -> None:
    """Installs each in a folder of its own, where nothing looks unless it is told to."""
    missing = {
        folder: part for part, folder in zip(parts, folders, strict=True) if not folder.exists()
    }
    if missing:
        _announce(list(missing.values()), ENVIRONMENTS)
    for folder, part in missing.items():
        with paths.locked(folder):
            if not folder.exists():
                _find_pip()
                partial = folder.with_name(f"{folder.name}.partial")
                _pip_install(part, "--upgrade", f"--target={partial}")
                partial.rename(folder)


def cudnn_releases(minors: Sequence[int]) -> list[Path]:
    """The home of cuDNN 9.minor, for each."""
    folders = [ENVIRONMENTS / f"cudnn-{pins.CUDNN_RELEASES[each]}" for each in minors]
    apart([pins.cudnn_release(each) for each in minors], folders)
    return [folder / "nvidia" / "cudnn" for folder in folders]
