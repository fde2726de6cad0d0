"""What the lessons' prepare_*.py files share."""

import os
import re
import ssl
import urllib.error
import urllib.request


def taken(args: list[str], flag: str) -> tuple[list[str], list[str]]:
    """The value of each use of the flag, and the other words. A value runs up to the next flag."""
    values: list[list[str]] = []
    rest: list[str] = []
    current = rest
    for word in args:
        name, equals, value = word.partition("=")
        if name.lower() == flag:
            current = [value] if equals else []
            values.append(current)
            continue
        if re.fullmatch(r"--\w[\w-]*", name):  # a text may start with dashes too
            current = rest
        current.append(word)
    return [" ".join(words) for words in values], rest


def hub_answers() -> bool:
    """Asked first: installing may restart the command, and pip and the hub's client retry."""
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        return False
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    try:
        urllib.request.urlopen(urllib.request.Request(hub, method="HEAD"), timeout=3).close()
    except urllib.error.HTTPError:
        return True
    except (OSError, ValueError) as error:
        # The hub's client brings certificates of its own.
        return isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
    return True
