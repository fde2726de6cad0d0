"""Where a layer with its whole chain is refused, the longest part of it that plans."""

from course.explain.asking import NO_SEARCH, Answer, Asker
from course.graphs.form import listed

ACCEPTED = ("PASS", "PLANNED")
ONLY_PLANS = (NO_SEARCH, "--budget=0")


def _value(words: list[str], flag: str) -> list[str]:
    return words[words.index(flag) :][:2] if flag in words else []


def _rest(asker: Asker, words: list[str], output: list[int], steps: list[str]) -> str:
    chain = ["pointwise", "--x", listed(output), "--then", ",".join(steps)]
    answer = asker.typed(chain + _value(words, "--dtype") + _value(words, "--layout"), *ONLY_PLANS)
    if answer["verdict"] in ACCEPTED:
        return str(answer["command"])
    return f"a kernel of your own for {','.join(steps)}"


def update(answer: Answer, asker: Asker, words: list[str]) -> None:
    """`words` end with the chain. With a cut, the layer counts as planned."""
    if answer["verdict"] != "UNSUPPORTED" or "--then" not in words:
        return
    *bare, _, chain = words
    steps = chain.split(",")
    for kept in reversed(range(len(steps))):
        first = asker.typed(bare + ["--then", ",".join(steps[:kept])] * bool(kept), *ONLY_PLANS)
        if first["verdict"] in ACCEPTED:
            answer["cut"] = [first["command"], _rest(asker, words, first["output"], steps[kept:])]
            answer["nearby"] = [each for each in answer["nearby"] if each["change"] != "unfused"]
            answer["verdict"] = "PLANNED"
            answer["detail"] = f"it plans once it is cut before {steps[kept]}; nothing was checked"
            return
    if not answer["nearby"]:  # some forms are only for a layer with no chain
        answer["nearby"] = asker.typed(bare, "--budget=0")["nearby"]
