"""Messages advise in Python's words. On a command line, keywords are options."""

import re

_OPTIONS = "activations data format kernels layout max_bytes min_sqnr ranges signature target"
_PHRASES = {
    r"data=tl\.stream\(frames\)": "--stream",
    r"data=tl\.stream\(frames, state=(.*)\)": r"--state INPUT=OUTPUT for each of \1",
    "check=False": "--no-check",
}
_KEYWORD = re.compile(
    rf"""(?<= )({_OPTIONS.replace(" ", "|")})=(?:(['"])([\w.-]+)\2|(?![^\s,.]))"""
)


def with_options(message: str) -> str:
    """`pass target='litert'` becomes `pass --target litert`."""

    def option(found: re.Match[str]) -> str:
        return f"--{found[1].replace('_', '-')} {found[3] or ''}".rstrip()

    for phrase, said in _PHRASES.items():
        message = re.sub(phrase, said, message)
    return _KEYWORD.sub(option, message)
