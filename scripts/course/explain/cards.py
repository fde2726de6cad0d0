"""The profile that stands for a card, as error texts and people name it."""

import re
from dataclasses import dataclass

from course.running import profiles
from course.running.profiles import Profile

MODELS = {  # by compute capability
    60: r"P100",
    61: r"GTX ?10\d0|P40?",
    70: r"V100S?|TITAN V",
    89: r"L4|L40S?|L20|RTX ?\d[05]00 Ada|RTX ?40[5-9]0",
    75: r"T4|RTX ?20[6-8]0|GTX ?16\d0|TITAN RTX|Quadro RTX \d000",
    80: r"A[18]00|A30",
    86: r"A10G?|A40|A16|A2|RTX ?30\d0|RTX ?A\d[05]00",
    90: r"G?H[128]00|H20",
    100: r"G?B[12]00",
    103: r"G?B300",
    120: r"RTX ?50[5-9]0|RTX PRO \d[05]00",
}
ANY_MODEL = "|".join(MODELS.values())
# A short name needs its maker's before it. Kernels' names, such as sm80_xmma, say nothing.
BY_MODEL = (
    re.compile(rf"(?:NVIDIA|Tesla|GeForce) ({ANY_MODEL})\b"),
    re.compile(rf"\b(?=Quadro|[GR]TX|G?[ABHV]\d00)({ANY_MODEL})\b"),
)
BY_CAPABILITY = re.compile(r"(?i)(?:compute|CUDA).capability\W{1,4}(?:sm_?)?(\d{1,2})\.?(\d)\b")


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # major·10 + minor

    @property
    def profile(self) -> Profile | None:
        """Its own, or else one of the same compute capability."""
        alike = [each for each in profiles.every() if each.architecture == 10 * self.capability]
        own = [each for each in alike if each.name == self.name.lower().replace(" ", "")]
        return next(iter(own + alike), None)


def _of_model(name: str) -> Card | None:
    fitting = (each for each, model in MODELS.items() if re.fullmatch(model, name, re.IGNORECASE))
    return next((Card(name, capability) for capability in fitting), None)


def of_capability(capability: int) -> Card:
    return Card(f"sm{capability}", capability)


def named_in(text: str) -> Card | None:
    for pattern in BY_MODEL:
        if match := pattern.search(text):
            return _of_model(match[1])
    if match := BY_CAPABILITY.search(text):
        return of_capability(int(match[1] + match[2]))
    return None


def profile_name(typed: str) -> str:
    """For --gpu, which also takes sm90, 9.0 and A10G. Anything else is a name or a path already."""
    if match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)a?", typed):
        card: Card | None = of_capability(int(match[1] + match[2]))
    else:
        card = _of_model(typed)
    return card.profile.name if card and card.profile else typed
