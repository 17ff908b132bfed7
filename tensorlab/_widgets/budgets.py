"""Sizes as people type them."""

import re

from tensorlab._core.errors import ArgumentError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
_SIZE = re.compile(r"(\d{1,3}(?:[,_ ]\d{3})+|\d{1,15}(?:\.\d+)?)\s*([kmg]i?)?(?:b|bytes)?", re.I)


def parse_bytes(text: str) -> int:
    if not (found := _SIZE.fullmatch(text.strip())):
        raise ArgumentError(f"{text!r} is no size: type one such as 300000, 300 kB or 256 KiB")
    return int(round(float(re.sub("[,_ ]", "", found[1])) * _UNITS[(found[2] or "").lower()], 3))
