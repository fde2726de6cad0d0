"""The card, the releases and the missing file that a text names, and what follows from them."""

import itertools
import re
from dataclasses import dataclass, field

from course.explain import cards
from course.explain.cards import Card

Release = tuple[int, ...]

NUMBER = r"(\d{1,2})(?:\.|, )(\d{1,2})(?:\.|, )(\d{1,2})"
RELEASE = re.compile(
    rf"(?i)(?:cudnn(?:[ _]backend)?[ _]version\W{{1,5}}|nvidia-cudnn-cu1\d==|\bcudnn v?){NUMBER}"
)
MISMATCHES = (  # XLA's, and PyTorch's; each names the releases in its own order
    (re.compile(rf"runtime CuDNN library: {NUMBER} but source was compiled with: {NUMBER}"), 1),
    (re.compile(rf"compiled\s+against \({NUMBER}\) but found runtime version \({NUMBER}"), -1),
)
LIBRARY = r"lib(cud|cublas|nvrtc|nvJitLink|z\.)[\w-]*\.?so(?:\.(\d{1,2}))?(?:\.\d{1,3})*"
MISSING = re.compile(
    rf"(?P<one>{LIBRARY}): cannot open shared object"
    rf"|(?:Could not load (?:dynamic )?library|Unable to load any of)\W+(?P<other>{LIBRARY})"
)
RUNTIMES = re.compile(
    r"Multiple libcudart libraries found: (libcudart[\w.]+) and (libcudart[\w.]+)"
)
WHEELS = {  # CUDA 13's names have no suffix
    "libcudart": "nvidia-cuda-runtime",
    "libcublas": "nvidia-cublas",
    "libnvrtc": "nvidia-cuda-nvrtc",
    "libnvJitLink": "nvidia-nvjitlink",
}
MOST_MISSING = 20
CUDNN_WHEEL = "nvidia-cudnn-cu12"
OR_CUDA_13 = "(-cu13 for CUDA 13)"


def _dotted(numbers: Release) -> str:
    return ".".join(map(str, numbers))


def _way_to_install(file: str) -> str:
    name, _, version = file.partition(".so")
    major = version.lstrip(".").partition(".")[0]
    if name.startswith("libcudnn"):
        if major == "8":
            return f"it is cuDNN 8's, and 9 does not replace it: pip install '{CUDNN_WHEEL}==8.*'"
        return f"pip install '{CUDNN_WHEEL}==9.*' {OR_CUDA_13}"
    if name == "libcuda":
        return "it is the driver's: install that, or start the container with --gpus all"
    if name == "libz":
        return "install your distribution's zlib"
    wheel = next((each for start, each in WHEELS.items() if name.startswith(start)), None)
    if wheel is None:
        return "it comes with CUDA"
    return f"pip install {wheel}" + f"-cu{major}" * (major in ("11", "12"))


@dataclass
class Circumstances:
    card: Card | None = None
    release: Release | None = None  # of cuDNN
    remedies: dict[str, None] = field(default_factory=dict)

    def take(self, text: str) -> None:
        self.card = self.card or cards.named_in(text)
        for pattern, order in MISMATCHES:
            if match := pattern.search(text):
                numbers = tuple(map(int, match.groups()))
                self._take_mismatch(*(numbers[:3], numbers[3:])[::order])
        if not self.release and (match := RELEASE.search(text)):
            self.release = tuple(map(int, match.groups()))
        for match in itertools.islice(MISSING.finditer(text), MOST_MISSING):
            file = match["one"] or match["other"]
            self._add(
                f"{file} did not load; {_way_to_install(file)}. If it is installed, put its folder "
                "on LD_LIBRARY_PATH"
            )
        if match := RUNTIMES.search(text):
            self._add(
                f"{match[1]} and {match[2]} are both in reach, and NVIDIA's frontend takes only "
                "one: uninstall the CUDA runtime that your framework does not use, or take it off "
                "LD_LIBRARY_PATH"
            )

    def _take_mismatch(self, loaded: Release, needed: Release) -> None:
        self.release = loaded
        self._add(
            f"cuDNN {_dotted(loaded)} was loaded, and the program was built for {_dotted(needed)}: "
            f"pip install '{CUDNN_WHEEL}=={_dotted(needed)}.*' {OR_CUDA_13}, and take the other "
            "off LD_LIBRARY_PATH"
        )

    def _add(self, remedy: str) -> None:
        self.remedies[remedy] = None
