"""Other people's text, made safe for a terminal."""

import math
import re

# Control codes but tab and newline, the marks that reorder a line, and surrogates, which have no encoding.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return `text` with whatever a terminal would act on written as its JSON escape. JSON stays the same JSON."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int = 100) -> str:
    line = printable(" ".join(text.split(maxsplit=width))[: width + 1])
    return line if len(line) <= width else f"{line[: width - 1]}…"


def dollars(amount: float) -> str:
    """Return a cost in cents or, below a dollar, to three digits, since most calls cost less than a cent."""
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    whole, _, fraction = f"{amount:,.{decimals}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
