"""Messages advise in Python's words. On a command line, keywords are options."""

import re

_OPTIONS = "activations data format kernels layout max_bytes min_sqnr ranges signature target"
_KEYWORD = re.compile(
    rf"""(?<= )({_OPTIONS.replace(" ", "|")})=(?:(['"])([\w.-]+)\2|(?![^\s,.]))"""
)


def with_options(message: str) -> str:
    """`pass target='litert'` becomes `pass --target litert`."""

    def option(found: re.Match[str]) -> str:
        return f"--{found[1].replace('_', '-')} {found[3] or ''}".rstrip()

    return _KEYWORD.sub(option, message)
